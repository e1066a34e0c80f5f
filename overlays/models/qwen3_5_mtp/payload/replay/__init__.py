"""Replay given sequences through the head, and write its drafts as a trace for `patcher score`."""
