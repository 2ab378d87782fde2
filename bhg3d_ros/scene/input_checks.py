"""Rejects clouds that cannot be a sensor's view in metres. Coordinates have the sensor at the origin."""

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.plane import Plane, create_plane
from bhg3d_ros.core.sensing.occlusion import sample_occlusion
from bhg3d_ros.core.sensing.ray_binning import Binning

_FAILED_PIXEL_DEPTH = 65.535  # metres: the maximum of a 16-bit depth image
_MAX_SENSOR_RANGE = 20.0  # metres: no depth camera has all of its points beyond this
_MAX_COORDINATE = 1e6  # larger values mark missing points, in any unit
_SAMPLE_COUNT = 2048
_MIN_SAMPLE_COUNT = 32
_DENSE_SAMPLE_COUNT = 32768
_SUSPECT_OCCLUSION = 0.002  # occluded fraction above which a cloud is examined, even if it has objects
_MAX_ORIGIN_OFFSET = 0.1  # metres: more than lies between the lenses of one camera
_PLANE_TRIAL_COUNT = 64
_PLANE_TOLERANCE = 0.01  # metres
_MIN_PLANE_SPREAD = 0.03  # metres: the standard deviation across a plane's narrower direction
_MAX_INTERIOR_DEVIATION = 1.4  # standard deviations from a plane's centre; a rectangle's border is at 1.73
_MIN_OBJECT_HEIGHT = 0.015  # metres from a plane
_MAX_OBJECT_HEIGHT = 0.3
_VIEWPOINT_REMEDY = (
    "For points that are already in another frame, give the sensor's position: "
    "viewpoint=(x, y, z) in Python, --viewpoint X Y Z in the command, or sensor_frame in the node"
)


class ImplausibleCloudError(ValueError):
    """The points are not in metres, or were not seen from the stated position."""


def _sample_ranges(points: Array) -> Array:
    """Return (M,) distances from the origin of a uniform sample of (..., 3) points, without holes."""
    rows = points.reshape(-1, 3)
    sample = rows[:: len(rows) // _SAMPLE_COUNT | 1].astype(np.float64)
    magnitudes = np.abs(sample)
    is_failed = np.abs(magnitudes - _FAILED_PIXEL_DEPTH) < 1e-3
    is_measured = (magnitudes < _MAX_COORDINATE).all(axis=1) & sample.any(axis=1) & ~is_failed.any(axis=1)
    return np.asarray(np.linalg.norm(sample[is_measured], axis=1))


@np.errstate(invalid="ignore")  # A hole may be a signalling NaN.
def validate_cloud(
    points: Array, binning: Binning, has_objects: bool, max_range: float, viewpoint: Array
) -> None:
    """Raise ImplausibleCloudError if (..., 3) `points` contradict their unit or their origin.

    `viewpoint` (3,) has been subtracted from the caller's points. A cloud that has objects and no
    occluded points is accepted without the slower tests.
    """
    if not has_objects:
        _validate_unit(points, max_range)
    is_occluded = sample_occlusion(binning)[1]
    if has_objects and is_occluded.sum() <= _SUSPECT_OCCLUSION * len(is_occluded):
        return
    cause = _check_pixel_grid(points, viewpoint) or _check_dominant_plane(points, binning)
    if cause:
        position = _format_position(viewpoint) if viewpoint.any() else "the origin of the points"
        raise ImplausibleCloudError(f"the sensor cannot be at {position}: {cause}. {_VIEWPOINT_REMEDY}")


def _validate_unit(points: Array, max_range: float) -> None:
    ranges = _sample_ranges(points)
    if len(ranges) < _MIN_SAMPLE_COUNT:
        return
    near_range = np.quantile(ranges, 0.05)
    if near_range > max(_MAX_SENSOR_RANGE, max_range):
        raise ImplausibleCloudError(
            f"the points seem to be in millimetres or centimetres: 95% of them are over {near_range:.0f} "
            "from the sensor. Scale them to metres (millimetres by 0.001)"
        )


def _check_pixel_grid(points: Array, viewpoint: Array) -> str | None:
    """Return the cause if (H, W, 3) `points` are a pinhole camera's image, with its centre elsewhere."""
    if points.ndim != 3 or min(points.shape[:2]) < 8:
        return None
    pixel_indices = np.arange(0, points.size // 3, points.size // 3 // _SAMPLE_COUNT | 1)
    pixels = np.column_stack(np.divmod(pixel_indices, points.shape[1]))
    sample = points[pixels[:, 0], pixels[:, 1]].astype(np.float64)
    is_measured = sample.any(axis=1) & (np.abs(sample) < _MAX_SENSOR_RANGE).all(axis=1)
    if is_measured.sum() < _MIN_SAMPLE_COUNT:
        return None
    sample = sample[is_measured]
    pixels = pixels[is_measured]
    projection, error = _fit_projection(np.column_stack((sample, np.ones(len(sample)))), pixels)
    origin_error = _fit_projection(sample, pixels)[1]
    if not (error < 1.0 and origin_error > max(5 * error, 0.5)):
        return None
    *centre, weight = np.linalg.svd(projection)[2][-1]
    if not _MAX_ORIGIN_OFFSET * abs(weight) < np.linalg.norm(centre) < _MAX_SENSOR_RANGE * abs(weight):
        return None
    return f"the pixels' rays meet at {_format_position(viewpoint + np.divide(centre, weight))}"


def _fit_projection(coordinates: Array, pixels: Array) -> tuple[Array, float]:
    """Fit a (3, K) projection of (N, K) homogeneous `coordinates` by the direct linear transform.

    Also returns the RMS reprojection error against (N, 2) `pixels`, in pixels.
    """
    pixel_scale = pixels.std()
    targets = (pixels - pixels.mean(axis=0)) / pixel_scale
    zeros = np.zeros_like(coordinates)
    equations = np.block(
        [
            [coordinates, zeros, -targets[:, :1] * coordinates],
            [zeros, coordinates, -targets[:, 1:] * coordinates],
        ]
    )
    projection = np.linalg.eigh(np.einsum("ni,nj->ij", equations, equations))[1][:, 0].reshape(3, -1)
    projected = np.einsum("nk,ik->ni", coordinates, projection)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        residuals = projected[:, :2] / projected[:, 2:] - targets
        return projection, float(pixel_scale * np.sqrt(np.square(residuals).sum(axis=1).mean()))


def _check_dominant_plane(points: Array, binning: Binning) -> str | None:
    """Return the cause if the origin is in the largest plane, or on the side opposite to its objects."""
    indices, is_occluded = sample_occlusion(binning, _DENSE_SAMPLE_COUNT)
    if is_occluded.sum() < _MIN_SAMPLE_COUNT // 4:
        return None
    sample = points.reshape(-1, 3)[indices].astype(np.float64)
    plane = _fit_dominant_plane(sample[:: len(sample) // _SAMPLE_COUNT + 1])
    heights = plane.measure_heights(sample)
    is_inlier = np.abs(heights) < _PLANE_TOLERANCE
    if is_inlier.mean() < 0.25:
        return None
    variances, axes = np.linalg.eigh(np.cov(sample[is_inlier].T))
    if variances[1] < _MIN_PLANE_SPREAD**2:
        return None
    if plane.offset < _MAX_ORIGIN_OFFSET and is_occluded[is_inlier].mean() > 0.25:
        return f"it would see their largest plane edge-on, from {1e3 * plane.offset:.0f} mm away"
    is_in_front = (heights > _MIN_OBJECT_HEIGHT) & (heights < _MAX_OBJECT_HEIGHT)
    is_behind = (-heights > _MIN_OBJECT_HEIGHT) & (-heights < _MAX_OBJECT_HEIGHT)
    # A box's side that is seen at a grazing angle counts as occluded too, but only at the front's border.
    occluded_points = sample[is_occluded & is_behind]
    crossings = occluded_points * (-plane.offset / (occluded_points @ plane.normal))[:, None]
    deviations = (crossings - sample[is_inlier].mean(axis=0)) @ axes[:, 1:] / np.sqrt(variances[1:])
    occluded_count = np.count_nonzero(np.linalg.norm(deviations, axis=1) < _MAX_INTERIOR_DEVIATION)
    if is_behind.sum() > 2 * is_in_front.sum() and occluded_count > max(0.03 * is_behind.sum(), 8):
        return "it would see their largest plane from below, with the objects hidden behind it"
    return None


def _fit_dominant_plane(points: Array) -> Plane:
    """Return the RANSAC plane of (N, 3) `points`, with its normal towards the origin."""
    triples = points[np.random.default_rng(0).integers(len(points), size=(3, _PLANE_TRIAL_COUNT))]
    normals = np.cross(triples[1] - triples[0], triples[2] - triples[0])
    lengths = np.linalg.norm(normals, axis=1, keepdims=True)
    normals /= np.where(lengths > 0, lengths, np.nan)
    distances = np.einsum("ni,ti->tn", points, normals) - (normals * triples[0]).sum(axis=1, keepdims=True)
    is_inlier = np.abs(distances) < _PLANE_TOLERANCE
    best_index = is_inlier.sum(axis=1).argmax()
    normal = normals[best_index]
    point = triples[0, best_index]
    return create_plane(-normal if normal @ point > 0 else normal, point)


def _format_position(position: Array) -> str:
    return "({:.3f}, {:.3f}, {:.3f})".format(*(position.round(3) + 0.0))
