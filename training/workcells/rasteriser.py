"""A z-buffer for pinhole cameras of any size and focal length."""

import math
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.jit import inlined, kernel
from bhg3d_ros.core.numerics.linear_algebra import (
    add_scaled,
    cross,
    dot,
    get_row,
    normalise_vector,
    set_row,
    subtract,
)

_NEAR_DEPTH = 0.02  # metres


class Camera(NamedTuple):
    """A pinhole camera whose principal point is the image's centre."""

    width: int
    height: int
    focal_length: float  # pixels

    def compute_rays(self) -> Array:
        """Return the float32 point (H, W, 3) of each pixel at a depth of 1."""
        rays = np.ones((self.height, self.width, 3), np.float32)
        rays[..., 0] = (np.arange(self.width) - (self.width - 1) / 2) / self.focal_length
        rays[..., 1] = (np.arange(self.height)[:, None] - (self.height - 1) / 2) / self.focal_length
        return rays


@kernel
def rasterise_faces(vertices: Array, faces: Array, camera: Camera) -> tuple[Array, Array, Array]:
    """Render `faces` (F, 3) of `vertices` (V, 3), which are in the optical frame.

    Returns:
        The inverse depth (H, W), which is 0 for no face; the face index (H, W), or -1; and each face's unit
        normal (F + 1, 3) towards the camera.
    """
    inverse_depth = np.zeros((camera.height, camera.width), np.float32)
    face_indices = np.full((camera.height, camera.width), -1, np.int32)
    normals = np.zeros((len(faces) + 1, 3), np.float32)
    polygon = np.empty((4, 3))
    for face in range(len(faces)):
        corner = get_row(vertices, faces[face, 0])
        first_edge = subtract(get_row(vertices, faces[face, 1]), corner)
        normal = cross(first_edge, subtract(get_row(vertices, faces[face, 2]), corner))
        distance = dot(normal, corner)
        if abs(distance) < 1e-14:
            continue
        # The inverse depth along the ray (x, y, 1) is the dot product with this vector.
        gradient = (normal[0] / distance, normal[1] / distance, normal[2] / distance)
        set_row(normals, face, normalise_vector((-gradient[0], -gradient[1], -gradient[2])))
        corner_count = _project_face(vertices, faces, face, camera, polygon)
        _fill_polygon(polygon, corner_count, gradient, camera, face, inverse_depth, face_indices)
    return inverse_depth, face_indices, normals


@inlined
def _project_face(vertices: Array, faces: Array, face: int, camera: Camera, polygon: Array) -> int:
    """Clip a face to the near plane, write its corners' pixel coordinates to `polygon`, and count them."""
    count = 0
    for i in range(3):
        start = get_row(vertices, faces[face, i])
        end = get_row(vertices, faces[face, (i + 1) % 3])
        if start[2] >= _NEAR_DEPTH:
            set_row(polygon, count, start)
            count += 1
        if (start[2] >= _NEAR_DEPTH) != (end[2] >= _NEAR_DEPTH):
            fraction = (_NEAR_DEPTH - start[2]) / (end[2] - start[2])
            set_row(polygon, count, add_scaled(start, subtract(end, start), fraction))
            count += 1
    for i in range(count):
        polygon[i, 0] = camera.focal_length * polygon[i, 0] / polygon[i, 2] + (camera.width - 1) / 2
        polygon[i, 1] = camera.focal_length * polygon[i, 1] / polygon[i, 2] + (camera.height - 1) / 2
    return count


@inlined
def _fill_polygon(
    polygon: Array,
    corner_count: int,
    gradient: tuple[float, float, float],
    camera: Camera,
    face: int,
    inverse_depth: Array,
    face_indices: Array,
) -> None:
    top = float(camera.height)
    bottom = -1.0
    for i in range(corner_count):
        top = min(top, polygon[i, 1])
        bottom = max(bottom, polygon[i, 1])
    slope = gradient[0] / camera.focal_length
    for row in range(max(math.ceil(top), 0), min(math.floor(bottom) + 1, camera.height)):
        left = float(camera.width)
        right = -1.0
        for i in range(corner_count):
            j = i + 1 if i + 1 < corner_count else 0
            if (polygon[i, 1] <= row) != (polygon[j, 1] <= row):
                fraction = (row - polygon[i, 1]) / (polygon[j, 1] - polygon[i, 1])
                x = polygon[i, 0] + fraction * (polygon[j, 0] - polygon[i, 0])
                left = min(left, x)
                right = max(right, x)
        offset = gradient[1] * (row - (camera.height - 1) / 2) / camera.focal_length + gradient[2]
        offset -= slope * (camera.width - 1) / 2
        for column in range(max(math.ceil(left), 0), min(math.floor(right) + 1, camera.width)):
            value = np.float32(offset + slope * column)
            if value > inverse_depth[np.uint64(row), np.uint64(column)]:
                inverse_depth[np.uint64(row), np.uint64(column)] = value
                face_indices[np.uint64(row), np.uint64(column)] = face
