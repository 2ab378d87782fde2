"""From a request to a pick: the target, its grasps with their motions, and the structure to avoid."""
