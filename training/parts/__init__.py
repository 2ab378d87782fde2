"""Training data for the networks that group segments into parts and select their solids."""
