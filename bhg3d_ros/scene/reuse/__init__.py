"""Reuses the segmentation of an earlier frame for as long as only the camera moves."""
