"""Earlier names that users' programs import. Nothing in patcher does."""
