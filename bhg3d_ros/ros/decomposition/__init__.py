"""The components of decomposition_node."""
