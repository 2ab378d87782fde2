"""Parallel-jaw grasps from parts."""
