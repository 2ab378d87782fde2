"""The model's input for one object: evenly spaced samples with normals, scaled to unit surface area."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.geometry.components import measure_component_sizes
from bhg3d_ros.core.geometry.nearest_neighbours import find_nearest_neighbours
from bhg3d_ros.core.geometry.normals import fit_local_planes, orient_outward, orient_towards_viewpoint
from bhg3d_ros.core.geometry.plane import Plane
from bhg3d_ros.core.geometry.subsampling import draw_candidates, subsample_candidates
from bhg3d_ros.core.numerics.jit import kernel
from bhg3d_ros.core.numerics.linear_algebra import get_row, scale_vector, select_by_rank, set_row, to_vector

MIN_POINT_COUNT = 8
"""The number of distinct points that a shape needs."""
_CANDIDATES_PER_SAMPLE = 8  # input points that are considered for each requested sample
_PLANE_FIT_POINT_COUNT = 16  # the minimum size of the neighbourhood from which a normal is estimated
_AREA_NEIGHBOUR_RANK = 10  # The distance to this neighbour measures the area per sample.
_MAX_LINK_LENGTH = 2.2  # in sample spacings, between neighbours in one connected component
_MIN_RELATIVE_SIZE = 1e-13  # of a shape, to its largest coordinate; anything smaller is rounding error


@dataclass(frozen=True)
class SampledSurface:
    """M samples of N input points, in normalised coordinates: (input - `centre`) / `scale`.

    The order is random, so the first few samples of any subset are an unbiased sample of that subset.
    """

    points: Array  # (M, 3)
    normals: Array  # (M, 3) unit; outward for a whole shape, else towards the camera that saw each
    neighbours: Array  # (M, K) sample indices, nearest first, starting with the sample itself
    sample_indices: Array  # (N,) the sample that represents each input point
    centre: Array  # (3,) in the input's frame and unit
    scale: float  # the square root of the surface area, in the input's unit
    viewpoint: Array | None  # (3,) in normalised coordinates; None for a whole shape
    support: Plane  # in normalised coordinates; its direction is zero, as in NO_PLANE, if there is none

    @property
    def spacing(self) -> float:
        """The typical distance between neighbouring samples, in normalised coordinates."""
        return 1.0 / math.sqrt(len(self.points))

    @cached_property
    def input_transform(self) -> Array:
        """(4, 4) the similarity transform from normalised coordinates to the input's."""
        x, y, z = self.centre.tolist()
        scale = self.scale
        return np.array(
            ((scale, 0.0, 0.0, x), (0.0, scale, 0.0, y), (0.0, 0.0, scale, z), (0.0, 0.0, 0.0, 1.0))
        )

    @cached_property
    def component_sizes(self) -> Array:
        """(M,) the number of samples in each sample's connected component of close neighbours."""
        neighbours = np.ascontiguousarray(self.neighbours)
        return measure_component_sizes(self.points, neighbours, _MAX_LINK_LENGTH * self.spacing)

    @property
    def viewpoint_vector(self) -> Vector:
        """`viewpoint` as a tuple for kernels; zero for a whole shape."""
        return (0.0, 0.0, 0.0) if self.viewpoint is None else to_vector(self.viewpoint)

    def compute_rays(self) -> Array:
        """Return (M, 3) vectors from the camera to `points`; zero for a whole shape.

        The ray to a sample that faces away, which another view contributed, is reversed.
        """
        if self.viewpoint is None:
            return np.zeros_like(self.points)
        rays = self.points - self.viewpoint
        return np.where(np.einsum("ij,ij->i", rays, self.normals)[:, None] > 0, -rays, rays)

    @property
    def has_support(self) -> bool:
        """Whether a support plane is known."""
        return any(self.support.direction)


def sample_surface(
    points: Array,
    normals: Array | None,
    viewpoint: Array | None,
    support: Plane,
    max_sample_count: int,
    neighbour_count: int,
    is_fused: bool = False,
) -> SampledSurface:
    """Subsample and normalise an object's points. Raise ValueError if too few of them are distinct.

    Args:
        points: (N, 3) finite, in any frame and unit.
        normals: (N, 3) or None. Those that are missing, zero or not finite are estimated.
        viewpoint: (3,) the sensor's position in the frame of `points`, or None for a whole shape.
        support: The support plane in the frame of `points`, or NO_PLANE.
        max_sample_count: The upper bound on the number of samples.
        neighbour_count: The number of neighbours to store for each sample, besides the sample itself.
        is_fused: Whether `normals` come from several views, and so need not face `viewpoint`.
    """
    points = np.require(points, np.float64, ["C", "W", "A", "E"])
    candidates, candidate_indices, centre, size = draw_candidates(
        points, _CANDIDATES_PER_SAMPLE * max_sample_count
    )
    if not size > _MIN_RELATIVE_SIZE * max(map(abs, centre)):
        raise ValueError(
            f"all {len(points)} points are equal; a shape needs {MIN_POINT_COUNT} distinct points"
        )
    selected_indices, samples, sample_indices, spacing = subsample_candidates(
        candidates, candidate_indices, max_sample_count, normals is None
    )
    if len(samples) < MIN_POINT_COUNT:
        raise ValueError(f"a shape needs {MIN_POINT_COUNT} distinct points; got {len(samples)}")
    if len(candidates) < len(points):
        sample_indices = find_nearest_neighbours(samples, (points - centre) / size, 1, spacing)[0][:, 0]

    search_count = max(neighbour_count + 1, _PLANE_FIT_POINT_COUNT if normals is None else 0)
    neighbours, squared_distances = find_nearest_neighbours(
        samples, samples, min(len(samples), search_count), spacing
    )
    scale = size * _scale_to_unit_area(samples, squared_distances)
    normalised_viewpoint = None if viewpoint is None else (viewpoint - centre) / scale
    input_normals = None if normals is None else normals[selected_indices]
    if not is_fused or input_normals is None:
        input_normals = _compute_oriented_normals(samples, input_normals, neighbours, normalised_viewpoint)
    return SampledSurface(
        points=samples,
        normals=input_normals,
        neighbours=neighbours[:, : neighbour_count + 1],
        sample_indices=sample_indices,
        centre=np.array(centre),
        scale=scale,
        viewpoint=normalised_viewpoint,
        support=support.normalise(centre, scale),
    )


@kernel
def _scale_to_unit_area(samples: Array, squared_distances: Array) -> float:
    """Divide `samples` (M, 3) in place by the square root of their surface area, and return that root.

    `squared_distances` (M, K) are those to each sample's nearest neighbours. This reorders one column.
    """
    rank = min(squared_distances.shape[1] - 1, _AREA_NEIGHBOUR_RANK)
    area_factor = len(samples) * math.pi / (rank + 0.5)
    scale = math.sqrt(area_factor * select_by_rank(squared_distances[:, rank], len(samples) // 2))
    for i in range(len(samples)):
        set_row(samples, i, scale_vector(get_row(samples, i), 1.0 / scale))
    return scale


def _estimate_normals(points: Array, neighbours: Array, is_whole_shape: bool) -> Array:
    """Return unit normals (M, 3): outward if `is_whole_shape`, else of arbitrary sign."""
    normals, heights = fit_local_planes(points, neighbours)
    if not is_whole_shape:
        return normals
    return orient_outward(points, normals, heights, neighbours, 1.0 / math.sqrt(len(points)))


def _compute_oriented_normals(
    points: Array, input_normals: Array | None, neighbours: Array, viewpoint: Array | None
) -> Array:
    """Return unit normals (M, 3) that face `viewpoint`, or outward if it is None."""
    is_whole_shape = viewpoint is None
    if input_normals is None:
        normals = _estimate_normals(points, neighbours, is_whole_shape)
    else:
        lengths = np.sqrt(np.einsum("ij,ij->i", input_normals, input_normals))[:, None]
        is_valid = np.isfinite(lengths) & (lengths > 0.0)
        if is_valid.all():
            normals = np.empty_like(points)
        else:
            normals = _estimate_normals(points, neighbours, is_whole_shape)
        np.divide(input_normals, lengths, out=normals, where=is_valid)
    if viewpoint is not None:
        orient_towards_viewpoint(normals, points, to_vector(viewpoint))
        return normals
    # By the divergence theorem this is proportional to the volume, and inward normals make it negative.
    flux = np.einsum("ij,ij->", normals, points - points.mean(axis=0))
    return -normals if flux < 0.0 else normals
