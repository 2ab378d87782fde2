"""Training of the networks that segment a frame into objects and structure."""
