"""What vLLM's engine needs for a model with recurrent state: a scheduler, a worker, outputs."""
