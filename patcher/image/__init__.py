"""Read an image as a filesystem, add the patch to it, and drive Docker."""
