"""Kernel compilation, linear algebra, thread pools and small neural networks."""
