"""Objects whose parts have known roles, and the measures of named, grasped and false handles."""
