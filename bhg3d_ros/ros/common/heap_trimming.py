"""Returns free heap memory to the operating system."""

import ctypes

TRIM_PERIOD = 5.0
"""Seconds between trims. The frame after a trim has to map its pages again, so trims must be infrequent."""


def trim_heap() -> None:
    """Call `malloc_trim`, if the C library has it.

    glibc itself shrinks a heap only from its top, so a burst of large clouds would stay resident.
    """
    malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    if malloc_trim:
        malloc_trim(0)
