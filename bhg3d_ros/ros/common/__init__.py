"""Components that several nodes use."""
