"""Figures and the interactive viewer."""
