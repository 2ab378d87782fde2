"""PointCloud2 encoders of a scene's observed surfaces, generated surfaces and obstacles.

Each returns an empty cloud if `scene` is None, which clears a display.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.messages.codecs.colours import assign_part_colours, compute_probability_colours
from bhg3d_ros.messages.codecs.message_types import Message, MessageFactory
from bhg3d_ros.messages.codecs.point_cloud import NORMAL_FIELDS, XYZ_FIELDS, concatenate_records, encode_cloud

if TYPE_CHECKING:
    from bhg3d_ros.scene.result import Scene, SceneObject

SEGMENTS_DTYPE = np.dtype(
    [*((name, "f4") for name in (*XYZ_FIELDS, "rgb", *NORMAL_FIELDS)), ("object", "i4"), ("part", "i4")]
)
COMPLETION_DTYPE = np.dtype([*SEGMENTS_DTYPE.descr, ("probability", "f4")])
SHAPE_DTYPE = np.dtype([*COMPLETION_DTYPE.descr, ("observed", "u1")], align=True)
OBSTACLES_DTYPE = np.dtype([(name, "f4") for name in XYZ_FIELDS])


def encode_segments_cloud(create_message: MessageFactory, header: Message, scene: Scene | None) -> Message:
    """Return the observed points of every object, coloured by part."""
    objects = scene.objects if scene else ()
    record_arrays = [_create_observed_records(scene_object, SEGMENTS_DTYPE) for scene_object in objects]
    return encode_cloud(create_message, header, concatenate_records(record_arrays, SEGMENTS_DTYPE))


def encode_completion_cloud(create_message: MessageFactory, header: Message, scene: Scene | None) -> Message:
    """Return the generated points of every object, coloured by probability."""
    objects = scene.objects if scene else ()
    record_arrays = [_create_generated_records(scene_object, COMPLETION_DTYPE) for scene_object in objects]
    return encode_cloud(create_message, header, concatenate_records(record_arrays, COMPLETION_DTYPE))


def encode_shape_cloud(create_message: MessageFactory, header: Message, scene: Scene | None) -> Message:
    """Return the observed and the generated points of every object. Observed points have probability 1."""
    objects = scene.objects if scene else ()
    record_arrays = []
    for scene_object in objects:
        observed_records = _create_observed_records(scene_object, SHAPE_DTYPE)
        observed_records["probability"] = 1
        observed_records["observed"] = 1
        record_arrays += [observed_records, _create_generated_records(scene_object, SHAPE_DTYPE)]
    return encode_cloud(create_message, header, concatenate_records(record_arrays, SHAPE_DTYPE))


def encode_obstacles_cloud(create_message: MessageFactory, header: Message, scene: Scene | None) -> Message:
    """Return the points of `scene.obstacles`."""
    points = np.ascontiguousarray(scene.obstacles if scene else np.empty((0, 3)), np.float32)
    return encode_cloud(create_message, header, points.reshape(-1).view(OBSTACLES_DTYPE))


def _create_observed_records(scene_object: SceneObject, dtype: np.dtype[Any]) -> Array:
    decomposition = scene_object.decomposition
    labels = decomposition.labels
    records = _create_records(dtype, decomposition.points, decomposition.normals, scene_object.id, labels)
    colours_by_id = assign_part_colours(part.id for part in decomposition.parts)
    part_colours = np.array(list(colours_by_id.values()), np.uint32)
    records["rgb"] = part_colours[np.searchsorted(list(colours_by_id), labels)].view(np.float32)
    return records


def _create_generated_records(scene_object: SceneObject, dtype: np.dtype[Any]) -> Array:
    completion = scene_object.completion
    records = _create_records(dtype, completion.points, completion.normals, scene_object.id, completion.part)
    records["probability"] = completion.probability
    records["rgb"] = compute_probability_colours(completion.probability).view(np.float32)
    return records


def _create_records(
    dtype: np.dtype[Any], points: Array, normals: Array, object_id: int, part_ids: Array
) -> Array:
    """Return (N,) records of (N, 3) `points` and `normals` and (N,) `part_ids`. Other fields are zero."""
    records = np.zeros(len(points), dtype)
    for name, values in zip((*XYZ_FIELDS, *NORMAL_FIELDS), (*points.T, *normals.T), strict=True):
        records[name] = values
    records["object"] = object_id
    records["part"] = part_ids
    return records
