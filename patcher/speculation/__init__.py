"""What smoke, sweep and score share about speculative decoding."""
