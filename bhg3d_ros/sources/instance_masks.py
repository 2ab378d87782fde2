"""Reads a detector's instance mask from a PNG or NPY file."""

from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap

from bhg3d_ros.array_types import Array
from bhg3d_ros.limits import MAX_FILE_BYTES, MAX_POINTS, check_limit
from bhg3d_ros.messages.codecs.png import decode_label_png


def read_mask_file(path: Path) -> Array:
    """Return the values in `path`. Raises OSError or ValueError, which names the file and the cause."""
    extension = path.suffix[1:].lower()
    if extension not in ("png", "npy"):
        raise ValueError(f"{path}: expected an instance mask ending in .png or .npy")
    try:
        check_limit(path.stat().st_size, MAX_FILE_BYTES, "bytes")
        if extension == "png":
            return decode_label_png(path.read_bytes())
        values = open_memmap(path, "r")  # Unlike loading, this allocates nothing for a corrupt header.
        check_limit(values.size, MAX_POINTS, "values")
        return np.array(values)
    except OSError:
        raise
    except Exception as error:  # On a corrupt header, NumPy raises exceptions of several types.
        raise ValueError(f"{path}: cannot be read as an instance mask: {error}") from error
