"""Stores the networks' inputs in one byte each."""

import numpy as np

from bhg3d_ros.array_types import Array

FEATURE_STEP = 8
"""A stored feature times this is the fixed-point one."""


def quantise_features(features: Array) -> Array:
    """Return the int8 form of the fixed-point `features`."""
    return ((features + FEATURE_STEP // 2) // FEATURE_STEP).astype(np.int8)
