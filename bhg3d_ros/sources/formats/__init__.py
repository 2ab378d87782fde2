"""Readers of cloud, mesh and depth image files."""
