"""Runs a node in a subprocess, streams clouds to it, and injects faults."""
