"""The decomposition node's interfaces for a robot: its links, MoveIt, and requests for grasps."""
