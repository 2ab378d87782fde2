"""RViz markers of a scene's axes, cross-sections, joints, roles and object labels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.role_names import DEFAULT_ROLE
from bhg3d_ros.messages.codecs.colours import assign_part_colours, unpack_colours
from bhg3d_ros.messages.codecs.message_types import Message, MessageFactory

if TYPE_CHECKING:
    from bhg3d_ros.core.parts.part import Part
    from bhg3d_ros.scene.result import Scene, SceneObject

# The values of `type` and `action` in visualization_msgs/Marker.
LINE_STRIP = 4
LINE_LIST = 5
SPHERE_LIST = 7
TEXT_VIEW_FACING = 9
DELETE_ALL = 3

_AXIS_STRIDE = 3  # It divides the number of intervals between a part's axis samples.
_SECTION_COUNT = 3
_POINTS_PER_SECTION = 12
_JOINT_COLOUR = 0x8A8F98
_LABEL_COLOUR = 0xFFFFFF

# In metres.
_AXIS_WIDTH = 0.004
_SECTION_WIDTH = 0.001
_JOINT_DIAMETER = 0.008
_LINK_WIDTH = 0.002
_LABEL_HEIGHT = 0.015
_LABEL_MARGIN = 0.025
_ROLE_LABEL_HEIGHT = 0.01


@cache
def _unpack_colour(colour: int) -> tuple[float, ...]:
    return tuple(unpack_colours(colour).tolist())


@dataclass(frozen=True)
class MarkerFactory:
    """Creates markers that have the same `header`."""

    create_message: MessageFactory
    header: Message

    def create_points(self, points: Array) -> list[Message]:
        """Return a geometry_msgs/Point for each of (N, 3) `points`, in metres in the frame of `header`."""
        # tolist() returns Python floats. rclpy serializes a NumPy float32 incorrectly.
        return [self.create_message("geometry_msgs/Point", x=x, y=y, z=z) for x, y, z in points.tolist()]

    def create_marker(
        self, namespace: str, marker_id: int, marker_type: int, size: float, colour: int, **fields: Any
    ) -> Message:
        """Return an opaque Marker with a scale of `size` metres, a 0x00RRGGBB `colour`, and `fields`."""
        red, green, blue = _unpack_colour(colour)
        return self.create_message(
            "visualization_msgs/Marker",
            header=self.header,
            ns=namespace,
            id=int(marker_id),
            type=marker_type,
            scale=self.create_message("geometry_msgs/Vector3", x=size, y=size, z=size),
            color=self.create_message("std_msgs/ColorRGBA", r=red, g=green, b=blue, a=1.0),
            **fields,
        )

    def create_label(
        self, namespace: str, marker_id: int, height: float, position: Array, text: str
    ) -> Message:
        """Return a Marker that shows `text`, `height` metres high, at the (3,) `position`."""
        (point,) = self.create_points(position[None])
        pose = self.create_message("geometry_msgs/Pose", position=point)
        return self.create_marker(
            namespace, marker_id, TEXT_VIEW_FACING, height, _LABEL_COLOUR, pose=pose, text=text
        )

    def create_array(self, markers: Iterable[Message]) -> Message:
        """Return a MarkerArray that deletes all earlier markers, and then adds `markers`."""
        delete_all = self.create_message("visualization_msgs/Marker", header=self.header, action=DELETE_ALL)
        return self.create_message("visualization_msgs/MarkerArray", markers=[delete_all, *markers])


def encode_skeleton_markers(create_message: MessageFactory, header: Message, scene: Scene | None) -> Message:
    """Return a MarkerArray that replaces the previous one. A marker's id is its part's or its object's."""
    factory = MarkerFactory(create_message, header)
    markers: list[Message] = []
    if scene is not None:
        for scene_object in scene.objects:
            markers.extend(_create_part_markers(factory, scene_object))
            markers.extend(_create_joint_markers(factory, scene_object))
            markers.extend(_create_role_markers(factory, scene_object, scene.viewpoint))
            markers.append(_create_label_marker(factory, scene_object, scene))
    return factory.create_array(markers)


def _create_part_markers(factory: MarkerFactory, scene_object: SceneObject) -> Iterator[Message]:
    parts = scene_object.decomposition.parts
    colours = assign_part_colours(part.id for part in parts)
    for part in parts:
        colour = colours[part.id]
        axis = factory.create_points(part.axis[::_AXIS_STRIDE])
        yield factory.create_marker("axes", part.id, LINE_STRIP, _AXIS_WIDTH, colour, points=axis)
        outlines = _create_section_outlines(factory, part)
        yield factory.create_marker("sections", part.id, LINE_STRIP, _SECTION_WIDTH, colour, points=outlines)


def _create_section_outlines(factory: MarkerFactory, part: Part) -> list[Message]:
    """Return one strip around evenly spaced cross-sections of `part`.

    rclpy converts each point separately, at both ends of the topic, and a strip has half as many as a list.
    """
    strip: list[Message] = []
    sample_indices = [index * (len(part.axis) - 1) // (_SECTION_COUNT - 1) for index in range(_SECTION_COUNT)]
    for outline in part.sample_section(sample_indices, _POINTS_PER_SECTION):
        ring = factory.create_points(outline)
        strip += (*ring, ring[0])
    return strip


def _create_joint_markers(factory: MarkerFactory, scene_object: SceneObject) -> list[Message]:
    """Return a marker with a sphere at each joint, and one with a line from each anchor to its joint."""
    joints = scene_object.decomposition.joints
    if not joints:
        return []
    centres = factory.create_points(np.array([joint.position for joint in joints]))
    links = np.array([(anchor, joint.position) for joint in joints for anchor in joint.anchors])
    endpoints = factory.create_points(links.reshape(-1, 3))
    object_id = scene_object.id
    return [
        factory.create_marker(
            "joints", object_id, SPHERE_LIST, _JOINT_DIAMETER, _JOINT_COLOUR, points=centres
        ),
        factory.create_marker("links", object_id, LINE_LIST, _LINK_WIDTH, _JOINT_COLOUR, points=endpoints),
    ]


def format_role_label(part: Part) -> str:
    """Return the role of `part` and its probability, as in "handle 0.97"."""
    return f"{part.role} {part.role_probability:.2f}"


def _create_role_markers(
    factory: MarkerFactory, scene_object: SceneObject, viewpoint: Array
) -> Iterator[Message]:
    """Yield a label for each part that is not a body, outside its surface towards `viewpoint` (3,)."""
    for part in scene_object.decomposition.parts:
        if part.role != DEFAULT_ROLE:
            centre = part.axis[len(part.axis) // 2]
            direction = (viewpoint - centre) / np.linalg.norm(viewpoint - centre)
            position = centre + direction * (part.radii.max() + _LABEL_MARGIN)
            yield factory.create_label(
                "roles", part.id, _ROLE_LABEL_HEIGHT, position, format_role_label(part)
            )


def _create_label_marker(factory: MarkerFactory, scene_object: SceneObject, scene: Scene) -> Message:
    """Return the object's id, posterior and detection as text: above it, or else towards the camera."""
    points = scene_object.decomposition.points
    points = points[:: len(points) // 256 + 1]
    centre = points.mean(axis=0)
    direction = scene_object.support.normal if scene_object.support else scene.viewpoint - centre
    direction = direction / np.linalg.norm(direction)
    distance = ((points - centre) @ direction).max() + _LABEL_MARGIN
    text = f"{scene_object.id}: p={scene_object.decomposition.hypothesis.posterior:.2f}"
    if scene_object.detection is not None:
        text += f" mask={scene_object.detection}"
    return factory.create_label("labels", scene_object.id, _LABEL_HEIGHT, centre + direction * distance, text)
