"""Datasets, metrics and baselines, shared by training and benchmarks."""
