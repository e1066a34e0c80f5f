"""One module for each place where an image can be kept."""
