"""One frame: from a cloud to the objects on its support."""
