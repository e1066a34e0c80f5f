"""The first minute on real hardware: whether the cards work, and what operations cost there."""
