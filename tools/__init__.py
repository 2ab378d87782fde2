"""Maintenance commands. They are not installed."""
