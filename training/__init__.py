"""Trains the networks in bhg3d_ros/weights."""
