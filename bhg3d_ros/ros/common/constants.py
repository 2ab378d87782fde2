"""Constants that both the nodes and the launch files use. This module imports nothing."""

UNUSED = "unused"
"""The namespace to which the launch files remap the inputs that they do not feed."""
