"""What runs beside vLLM's engine: the scheduler, its books of states, and the output processor."""
