"""Geometry of point clouds, planes, splines and swept solids."""
