"""The earlier name of `patcher.score`."""
