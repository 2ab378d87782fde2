"""The `~/supports` topic: a MarkerArray with the outline of each support, for RViz and for programs."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.plane import Plane, create_plane
from bhg3d_ros.messages.codecs.message_types import Message, MessageFactory
from bhg3d_ros.messages.poses_and_images import compute_plane_rotation, decode_pose, encode_pose
from bhg3d_ros.messages.skeleton_markers import LINE_STRIP, MarkerFactory
from bhg3d_ros.messages.tables import validate_field_range

if TYPE_CHECKING:
    from bhg3d_ros.scene.result import Scene

SUPPORT_COLOUR = 0x3FA7D6
_NAMESPACE = "supports"
_LINE_WIDTH = 0.003  # metres
_CONVEXITY_TOLERANCE = 1e-4  # metres that a corner may lie outside a side


def encode_support_markers(create_message: MessageFactory, header: Message, scene: Scene | None) -> Message:
    """Return a MarkerArray that replaces the previous one, with a closed LINE_STRIP for each support.

    A marker's id is the index in `scene.supports`. Its pose is on the support, with z along the normal, and
    its points are the outline in the frame of that pose. An unbounded support has no points.
    """
    factory = MarkerFactory(create_message, header)
    markers = []
    for index, support in enumerate(scene.supports if scene else ()):
        rotation = compute_plane_rotation(support)
        corners = (support.outline - support.point) @ rotation
        corners[:, 2] = 0.0
        points = factory.create_points(np.concatenate((corners, corners[:1])))
        pose = encode_pose(create_message, support.point, rotation)
        marker = factory.create_marker(
            _NAMESPACE, index, LINE_STRIP, _LINE_WIDTH, SUPPORT_COLOUR, pose=pose, points=points
        )
        markers.append(marker)
    return factory.create_array(markers)


def read_supports(message: Message) -> tuple[Plane, ...]:
    """Return the supports in the `~/supports` MarkerArray `message`, in the order of `Scene.supports`.

    Raises:
        ValueError: A pose is malformed, or an outline is not closed, convex and anticlockwise.
    """
    return tuple(_decode_support(marker) for marker in message.markers if marker.ns == _NAMESPACE)


def _decode_support(marker: Message) -> Plane:
    plane = create_plane((0, 0, 1), (0, 0, 0))
    if len(marker.points):
        strip = np.array([(point.x, point.y) for point in marker.points], np.float64)
        validate_field_range(f"a corner of support {marker.id}", strip)
        plane = plane._replace(bounds=_compute_bounds(strip, marker.id))
    return plane.transform(decode_pose(marker.pose))


def _compute_bounds(strip: Array, support_index: int) -> Array:
    """Return the (4, K) `Plane.bounds` of the closed line strip (K + 1, 2) in the xy plane."""
    edges = np.diff(strip, axis=0)
    lengths = np.linalg.norm(edges, axis=1)
    if len(edges) >= 3 and lengths.all() and (strip[0] == strip[-1]).all():
        normals = edges[:, ::-1] * (-1, 1) / lengths[:, None]
        offsets = -(normals * strip[:-1]).sum(axis=1)
        insets = strip @ normals.T + offsets
        if insets.min() > -_CONVEXITY_TOLERANCE and insets.max() > 0:
            # Side k of a Plane ends at corner k of its outline.
            return np.roll(np.vstack((*normals.T, np.zeros(len(edges)), offsets)), 1, axis=1)
    raise ValueError(
        f"the outline of support {support_index} must be a closed, convex, anticlockwise strip "
        f"of at least 3 distinct corners; got {len(strip)} points"
    )
