"""Training data for the network that gives each part its role."""
