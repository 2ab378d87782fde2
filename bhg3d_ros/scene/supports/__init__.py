"""Planar patches, the support among them, and heights above it."""
