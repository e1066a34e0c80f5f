"""Score a drafter from a trace of its drafts."""
