"""From cells above the support to objects."""
