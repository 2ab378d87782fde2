"""Training of the shape network, which completes objects."""
