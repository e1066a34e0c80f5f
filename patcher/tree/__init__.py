"""Read a root: its files, its Python packages, and what they can do. Nothing here writes."""
