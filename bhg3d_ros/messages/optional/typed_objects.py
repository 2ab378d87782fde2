"""A scene's objects as bhg3d_interfaces, as vision_msgs, and as TF frames."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.parts.bounding_boxes import compute_part_box
from bhg3d_ros.core.parts.part import Part
from bhg3d_ros.messages.codecs.message_types import Message, MessageFactory
from bhg3d_ros.messages.output_topics import OutputTopic
from bhg3d_ros.messages.poses_and_images import encode_point, encode_pose, encode_vector
from bhg3d_ros.scene.object_hulls import compute_object_box, find_role_parts, get_part_frame

if TYPE_CHECKING:
    from bhg3d_ros.scene.result import Scene, SceneObject


def encode_object(create_message: MessageFactory, scene: Scene, item: SceneObject) -> Message:
    """Return the bhg3d_interfaces/Object of `item`, one of the objects of `scene`."""
    centre, rotation, size = compute_object_box(item)
    support_index = scene.get_support_index(item)
    container_index = scene.get_container_index(item)
    return create_message(
        "bhg3d_interfaces/Object",
        id=item.id,
        pose=encode_pose(create_message, centre, rotation),
        size=encode_vector(create_message, size),
        support=-1 if support_index is None else support_index,
        container=-1 if container_index is None else container_index,
        detection=item.detection or 0,
        parts=[_encode_part(create_message, part) for part in item.decomposition.parts],
    )


def encode_object_array(
    create_message: MessageFactory, header: Message, scene: Scene | None
) -> Message | None:
    """Return a bhg3d_interfaces/ObjectArray of the objects of `scene`."""
    if scene is None:
        return None
    objects = [encode_object(create_message, scene, item) for item in scene.objects]
    return create_message("bhg3d_interfaces/ObjectArray", header=header, objects=objects)


def encode_detections(create_message: MessageFactory, header: Message, scene: Scene | None) -> Message | None:
    """Return a vision_msgs/Detection3DArray. A class is the value of the object's mask, or "object"."""
    if scene is None:
        return None
    detections = []
    for item in scene.objects:
        centre, rotation, size = compute_object_box(item)
        pose = encode_pose(create_message, centre, rotation)
        class_id = str(item.detection or "object")
        result = create_message(
            "vision_msgs/ObjectHypothesisWithPose",
            hypothesis=create_message("vision_msgs/ObjectHypothesis", class_id=class_id, score=1.0),
            pose=create_message("geometry_msgs/PoseWithCovariance", pose=pose),
        )
        box = create_message(
            "vision_msgs/BoundingBox3D", center=pose, size=encode_vector(create_message, size)
        )
        detections.append(
            create_message(
                "vision_msgs/Detection3D", header=header, results=[result], bbox=box, id=str(item.id)
            )
        )
    return create_message("vision_msgs/Detection3DArray", header=header, detections=detections)


def encode_part_frames(create_message: MessageFactory, header: Message, scene: Scene, prefix: str) -> Message:
    """Return a TFMessage with the frames `prefix`part_ID and `prefix`object_ID_ROLE."""
    transforms = []
    for item in scene.objects:
        roles = find_role_parts(item)
        for part in item.decomposition.parts:
            names = [f"part_{part.id}", *([f"object_{item.id}_{roles[part.id]}"] if part.id in roles else [])]
            transforms += [
                encode_transform(create_message, header, prefix + name, *get_part_frame(part))
                for name in names
            ]
    return create_message("tf2_msgs/TFMessage", transforms=transforms)


def encode_transform(
    create_message: MessageFactory, header: Message, child_frame: str, position: Array, rotation: Array
) -> Message:
    """Return the TransformStamped of `child_frame`, at `position` (3,) and `rotation` (3, 3) in `header`."""
    transform = create_message(
        "geometry_msgs/Transform",
        translation=encode_vector(create_message, position),
        rotation=encode_pose(create_message, position, rotation).orientation,
    )
    return create_message(
        "geometry_msgs/TransformStamped", header=header, child_frame_id=child_frame, transform=transform
    )


def _encode_part(create_message: MessageFactory, part: Part) -> Message:
    centre, rotation, size = compute_part_box(part)
    return create_message(
        "bhg3d_interfaces/Part",
        id=part.id,
        role=part.role,
        role_probability=part.role_probability,
        hollow=bool(part.hollow),
        pose=encode_pose(create_message, centre, rotation),
        size=encode_vector(create_message, size),
        axis=[encode_point(create_message, point) for point in part.axis],
        neighbours=list(part.neighbours),
    )


OPTIONAL_TOPICS = (
    OutputTopic("object_array", "bhg3d_interfaces/ObjectArray", encode_object_array),
    OutputTopic("detections", "vision_msgs/Detection3DArray", encode_detections),
)
"""Each is published where its package is installed."""
