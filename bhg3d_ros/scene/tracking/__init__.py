"""Identity and warm starts from frame to frame."""
