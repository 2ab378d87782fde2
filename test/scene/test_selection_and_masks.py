"""`objects.select`, and a crop box and masks in their own frames."""

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from three_object_scene import CAMERA_POSE, CAN_BASE, create_can, create_mug, render_objects

from benchmarks.tracking import find_majority_ids
from bhg3d_ros import Config, Pipeline
from bhg3d_ros.scene.workspace import Box
from bhg3d_ros.sources.simulation.mesh_primitives import create_box_mesh

MUG_INDEX = 0
CAN_INDEX = 1
BOX_INDEX = 2
CAN_TOP = (0.2, -0.15, 0.1)
BOX_TOP = (-0.05, 0.22, 0.12)


def get_detection_flags(scene, rendering):
    """Return whether the mug, the can and the box of `rendering` are objects of `scene`."""
    return [object_id > 0 for object_id in find_majority_ids(scene.object_labels, rendering, 3)]


@pytest.mark.parametrize(
    ("rule", "expected_index"), [("nearest", CAN_INDEX), ("central", MUG_INDEX), ("clicked", BOX_INDEX)]
)
def test_select_keeps_one_object_and_makes_others_obstacles(rule, expected_index):
    rendering = render_objects()
    pipeline = Pipeline(Config().updated({"objects.select": rule}))
    pipeline.click(BOX_TOP)
    scene = pipeline.process(rendering.points, sensor_pose=CAMERA_POSE)
    expected_ids = [int(index == expected_index) for index in range(3)]
    assert find_majority_ids(scene.object_labels, rendering, 3) == expected_ids
    obstacle_distances, _ = KDTree(scene.obstacles).query([CAN_TOP, BOX_TOP])
    assert (obstacle_distances < 0.015).tolist() == [expected_index != CAN_INDEX, expected_index != BOX_INDEX]


def test_clicked_object_is_tracked_and_not_replaced_by_another():
    pipeline = Pipeline(Config().updated({"objects.select": "clicked"}))
    assert pipeline.process(render_objects().points, sensor_pose=CAMERA_POSE).objects == ()
    pipeline.click(CAN_TOP)
    mug = create_mug()
    for frame_index in range(6):
        rendering = render_objects([mug, create_can((0.2, 0.03 * frame_index - 0.15, 0))])
        (selected_object,) = pipeline.process(rendering.points, sensor_pose=CAMERA_POSE).objects
        assert selected_object.id == 1
    cube = create_box_mesh((0.07, 0.07, 0.07)).transform_mesh((0.2, 0, 0.035))
    assert pipeline.process(render_objects([mug, cube]).points, sensor_pose=CAMERA_POSE).objects == ()


def test_process_applies_crop_box_and_masks_at_their_poses():
    rendering = render_objects()
    box_pose = np.eye(4)
    box_pose[:3, :3] = Rotation.from_rotvec((0, np.pi / 2, 0)).as_matrix()
    box_pose[:3, 3] = CAN_BASE
    can_box = Box((-0.12, -0.05, -0.05), (-0.001, 0.05, 0.05), box_pose)
    config = Config().updated(
        {"crop.use_box": True, "crop.box_min": can_box.low, "crop.box_max": can_box.high}
    )
    cropped_scene = Pipeline(config).process(rendering.points, sensor_pose=CAMERA_POSE, box_pose=box_pose)
    masked_scene = Pipeline().process(rendering.points, sensor_pose=CAMERA_POSE, masks=[can_box])
    assert get_detection_flags(cropped_scene, rendering) == [False, True, False]
    assert get_detection_flags(masked_scene, rendering) == [True, False, True]
    assert not can_box.contains_points(masked_scene.obstacles).any()


def test_process_rejects_mask_without_volume():
    with pytest.raises(ValueError, match="a mask needs three lowest values below"):
        Pipeline().process(render_objects().points, masks=[Box((0, 0, 0), (1, 1, 0))])
