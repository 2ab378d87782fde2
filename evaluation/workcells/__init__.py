"""Simulated workcells: totes, shelves, steps and heaps."""
