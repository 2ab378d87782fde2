"""The decomposition of one object: its entry point and its public result types."""
