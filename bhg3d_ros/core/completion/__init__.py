"""Generation of the hidden surface from fitted parts."""
