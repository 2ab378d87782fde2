"""The fit of one part's model to its points.

Throughout this package, positions and lengths are in the unit-area frame: that of `SampledSurface.points`,
in which the observed surface has area 1. Normals and directions are unit vectors unless stated otherwise.
"""
