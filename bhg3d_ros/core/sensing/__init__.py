"""Input frames, their range images, and queries for free, occupied and unknown space."""
