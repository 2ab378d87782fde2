"""Random workcells with labels, and the depth sensors that see them."""
