"""For every later release: one decorator each on its start-up, its request and its handler."""
