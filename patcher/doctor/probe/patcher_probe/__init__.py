"""What `patcher doctor` runs beside the cards. It observes, and patcher judges."""
