"""The model of one object: its neighbour graph, segments, merge tree, fitted parts and completion."""
