"""Run a vendor's tree without the card: the sandbox, the environment and the stand-ins."""
