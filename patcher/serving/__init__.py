"""Judge a server, or what it has written."""
