"""Start a server and judge it."""
