"""Over-segmentation and Bayesian hierarchical clustering."""
