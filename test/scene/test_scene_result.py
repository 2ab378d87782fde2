"""Results are immutable values: reading one has no effect on later frames, and they can be pickled."""

import copy
import pickle
from itertools import islice

import numpy as np
import pytest

from bhg3d_ros import Config, Pipeline, decompose, propose_grasps
from bhg3d_ros.sources.simulated import SimulatedSource


@pytest.fixture(scope="module")
def frames():
    return list(islice(SimulatedSource(orbit_rate=45.0), 12))


def read_decomposition(decomposition):
    parts = decomposition.parts
    return [
        decomposition.labels,
        decomposition.normals,
        *(array for part in parts for array in (part.axis, part.frames, part.radii)),
        *(joint.position for joint in decomposition.joints),
        decomposition.tree[-1].part.axis,
        decomposition.tree[0].part.axis,
    ]


def read_scene(scene):
    arrays = [scene.object_labels, scene.part_labels, scene.obstacles, scene.support.normal]
    for item in scene.objects:
        arrays += [
            item.completion.points,
            item.completion.probability,
            *read_decomposition(item.decomposition),
        ]
    return arrays + [grasp.pose for grasp in propose_grasps(scene)]


def assert_same_arrays(actual, expected):
    assert len(actual) == len(expected)
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array)


def overwrite_arrays(scene):
    arrays = read_scene(scene) + [item.decomposition.points for item in scene.objects]
    for array in (*arrays, scene.sensor_pose, scene.viewpoint):
        array[...] = 0


def process_frames(frames, visit_scene, pipeline=None):
    """Return the arrays of the last scene, having called `visit_scene` on each earlier one."""
    pipeline = pipeline or Pipeline()
    for frame in frames[:-1]:
        visit_scene(pipeline.process_frame(frame))
    return read_scene(pipeline.process_frame(frames[-1]))


@pytest.fixture(scope="module")
def expected_arrays(frames):
    return process_frames(frames, lambda scene: None)


@pytest.mark.parametrize(
    "visit_scene",
    [read_scene, overwrite_arrays, lambda scene: scene.objects[1].decomposition.hypotheses[3].parts],
    ids=["everything", "overwritten", "another level"],
)
def test_later_frames_do_not_depend_on_what_was_read(frames, expected_arrays, visit_scene):
    assert_same_arrays(process_frames(frames, visit_scene), expected_arrays)


def test_scene_read_after_later_frames_is_unchanged(frames):
    pipeline = Pipeline()
    scenes = [pipeline.process_frame(frame) for frame in frames[:5]]
    assert_same_arrays(read_scene(scenes[1]), process_frames(frames[:2], read_scene))


def test_reset_makes_pipeline_equal_to_new_one(frames, expected_arrays):
    pipeline = Pipeline()
    pipeline.process(frames[7].points[::2, ::2])
    pipeline.reset()
    assert_same_arrays(process_frames(frames, lambda scene: None, pipeline), expected_arrays)


def test_reset_clears_clicked_point(frames):
    pipeline = Pipeline(Config().updated({"objects.select": "clicked"}))
    pipeline.click(Pipeline().process_frame(frames[0]).objects[0].decomposition.points[0])
    assert len(pipeline.process_frame(frames[0]).objects) == 1
    pipeline.reset()
    assert pipeline.process_frame(frames[0]).objects == ()


@pytest.mark.parametrize("is_read_first", [False, True])
@pytest.mark.parametrize("duplicate", [lambda value: pickle.loads(pickle.dumps(value)), copy.deepcopy])
def test_scene_survives_pickling(frames, is_read_first, duplicate):
    pipeline = Pipeline()
    scene = [pipeline.process_frame(frame) for frame in frames[:2]][-1]
    if is_read_first:
        read_scene(scene)
    assert_same_arrays(read_scene(duplicate(scene)), read_scene(scene))


def test_decomposition_survives_pickling(frames):
    item = Pipeline().process_frame(frames[0]).objects[0]
    for decomposition in (item.decomposition, decompose(item.decomposition.points)):
        restored = pickle.loads(pickle.dumps(decomposition))
        assert_same_arrays(read_decomposition(restored), read_decomposition(decomposition))
        np.testing.assert_array_equal(restored.complete().points, decomposition.complete().points)


def test_results_refuse_assignment(frames):
    scene = Pipeline().process_frame(frames[0])
    item = scene.objects[0]
    for result, name in (
        (scene, "objects"),
        (item, "id"),
        (item.decomposition, "points"),
        (scene.support, "normal"),
    ):
        with pytest.raises(AttributeError):
            setattr(result, name, None)
