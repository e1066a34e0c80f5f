"""The earlier name of `patcher.score.trace`."""

from patcher.score.trace import Record

__all__ = ["Record"]
