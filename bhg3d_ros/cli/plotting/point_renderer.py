"""A software renderer of points as shaded discs, with an orthographic camera and a depth buffer."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.ndimage import gaussian_filter

from bhg3d_ros.array_types import Array

_DEFAULT_IMAGE_SIZE = (1100, 880)  # pixels
_FILL_FRACTION = 0.88  # Of the image's width or height, that the points span.
_MAX_DISC_RADIUS = 12  # pixels
_LIGHT_DIRECTION = np.array([-0.3, -0.25, -0.92])  # Towards a light left of, above and behind the camera.
_AMBIENT_INTENSITY = 0.6
_DIFFUSE_INTENSITY = 0.4
_MAX_SHADOW_OPACITY = 0.25
_IMAGE_WIDTH_IN_BLUR_SIGMAS = 122


@dataclass(frozen=True)
class OrthographicView:
    """An orthographic camera. Lengths are in the unit of the points that it shows."""

    rotation: Array
    """(3, 3) whose rows are the camera's right, down and forward, in the frame of the points."""
    centre: Array
    """(3,) the point at the image's centre, in the camera's axes."""
    scale: float
    """Pixels per unit of length."""
    size: tuple[int, int]
    """The image's width and height, in pixels."""
    shadow_depth: float = 0.015
    """The depth difference that casts a full shadow."""

    @classmethod
    def fit_to_points(
        cls, points: Array, forward: Array, up: Array, size: tuple[int, int] = _DEFAULT_IMAGE_SIZE
    ) -> OrthographicView:
        """Return the view along (3,) `forward`, with (3,) `up` upright, whose image (N, 3) `points` fill."""
        forward = forward / np.linalg.norm(forward)
        right = np.cross(forward, up)
        right /= np.linalg.norm(right)
        rotation = np.array([right, np.cross(forward, right), forward])
        rotated_points = points @ rotation.T
        min_corner = rotated_points.min(axis=0)
        max_corner = rotated_points.max(axis=0)
        scale = _FILL_FRACTION * min(size / (max_corner - min_corner)[:2])
        return cls(rotation, (min_corner + max_corner) / 2, scale, size)

    def __call__(self, points: Array) -> Array:
        """Project (N, 3) `points` to (N, 3) columns, rows and depths, all in pixels."""
        return (points @ self.rotation.T - self.centre) * self.scale + np.array([*self.size, 0]) / 2

    def shade_colours(self, colours: Array, normals: Array) -> Array:
        """Return (N, 3) `colours` with two-sided Lambertian shading by (N, 3) unit `normals`."""
        light_direction = _LIGHT_DIRECTION @ self.rotation
        intensities = _AMBIENT_INTENSITY + _DIFFUSE_INTENSITY * np.abs(normals @ light_direction)
        return colours * intensities[:, None]


def render_points(view: OrthographicView, points: Array, colours: Array, radius: float) -> Array:
    """Return an (H, W, 4) RGBA image with a disc at each point, darkened next to nearer discs.

    Args:
        view: The camera.
        points: (N, 3) the centres of the discs.
        colours: (N, 3) red, green and blue from 0 to 1.
        radius: Of each disc, in the unit of `points`.
    """
    columns, rows, depths = view(points).T
    pixel_radius = int(np.clip(np.ceil(radius * view.scale), 1, _MAX_DISC_RADIUS))
    depth_order = np.argsort(depths)
    nearest_ranks = _rasterize_discs(columns[depth_order], rows[depth_order], pixel_radius, view.size)
    is_covered = nearest_ranks < len(points)
    point_indices = depth_order[np.where(is_covered, nearest_ranks, 0)]
    depth_image = depths[point_indices] / (view.scale * view.shadow_depth)
    blur_sigma = view.size[0] / _IMAGE_WIDTH_IN_BLUR_SIGMAS
    brightness = _compute_ambient_occlusion(depth_image, is_covered, blur_sigma)
    return np.dstack([colours[point_indices] * brightness[..., None], is_covered])


def _rasterize_discs(columns: Array, rows: Array, radius: int, image_size: tuple[int, int]) -> Array:
    """Return the (H, W) lowest index of the N discs that cover each pixel, or N. Lengths are in pixels."""
    width, height = image_size
    disc_indices = np.full((height, width), len(columns))
    centre_x, centre_y = np.rint([columns, rows]).astype(int)
    for offset_x, offset_y in product(range(-radius, radius + 1), repeat=2):
        if offset_x**2 + offset_y**2 <= radius * (radius + 0.5):
            x = centre_x + offset_x
            y = centre_y + offset_y
            inside_indices = np.flatnonzero((x >= 0) & (x < width) & (y >= 0) & (y < height))
            np.minimum.at(disc_indices, (y[inside_indices], x[inside_indices]), inside_indices)
    return disc_indices


def _compute_ambient_occlusion(depth_image: Array, is_covered: Array, blur_sigma: float) -> Array:
    """Return (H, W) brightness factors, which fall as `depth_image` exceeds its local mean by up to 1."""
    weights = np.maximum(gaussian_filter(1.0 * is_covered, blur_sigma), 1e-9)
    mean_depths = gaussian_filter(depth_image * is_covered, blur_sigma) / weights
    return 1 - _MAX_SHADOW_OPACITY * np.clip(depth_image - mean_depths, 0, 1)
