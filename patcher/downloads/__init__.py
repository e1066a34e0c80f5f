"""Fetch packages through the mirrors that the user has set up, and keep them between runs."""
