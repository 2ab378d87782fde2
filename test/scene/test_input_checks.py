"""Errors for implausible clouds, and warnings for usable clouds that may be wrong."""

import numpy as np
import pytest
from simulated_frames import (
    CAMERA_POSE,
    assert_objects_found,
    create_objects,
    create_slab,
    render_frame,
    transform_to_world,
)

from bhg3d_ros import Config, Pipeline, decompose
from bhg3d_ros.scene.input_checks import ImplausibleCloudError
from bhg3d_ros.scene.warm_up_cloud import create_warm_up_cloud
from bhg3d_ros.sources.camera import orbit
from evaluation.recorded_frames import load_frame


@pytest.fixture(scope="module")
def labelled_frame():
    return render_frame(create_objects("mug", "can", "box"))


@pytest.mark.parametrize("scale", [100, 1000])
def test_process_refuses_points_that_are_not_in_metres(labelled_frame, scale):
    with pytest.raises(ImplausibleCloudError, match=r"millimetres.*Scale them to metres"):
        Pipeline().process(labelled_frame[0] * scale)


@pytest.mark.parametrize("shape", [(480, 848, 3), (-1, 3)], ids=["ordered", "unordered"])
@pytest.mark.parametrize("origin", [(0, 0, 0), (0.5, 0, 0), (0.5, 0, -0.02), (0.5, 0.2, -0.75)])
def test_process_needs_viewpoint_for_points_in_robot_frame(labelled_frame, origin, shape):
    points, true_labels = labelled_frame
    robot_points = np.nan_to_num(transform_to_world(points) - origin).reshape(shape)
    with pytest.raises(ImplausibleCloudError, match=r"cannot be at the origin.*viewpoint.*sensor_frame"):
        Pipeline().process(robot_points)
    viewpoint = CAMERA_POSE[:3, 3] - origin
    scene = Pipeline().process(robot_points, viewpoint=viewpoint)
    assert_objects_found(scene, true_labels.reshape(shape[:-1]))
    assert scene.warnings == ()
    np.testing.assert_allclose(scene.viewpoint, viewpoint)
    np.testing.assert_allclose(
        (*scene.support.normal, scene.support.offset), (0, 0, 1, origin[2]), atol=0.003
    )


def test_process_locates_sensor_of_ordered_cloud(labelled_frame):
    with pytest.raises(
        ImplausibleCloudError, match=r"at \(0.000, 0.000, 1.000\).*meet at \(0.460, 0.000, 0.386\)"
    ):
        Pipeline().process(transform_to_world(labelled_frame[0]), viewpoint=(0, 0, 1))


def test_process_accepts_offset_between_lenses_of_one_camera(labelled_frame):
    points, true_labels = labelled_frame
    assert_objects_found(Pipeline().process(points + np.array([0.015, 0, 0])), true_labels, min_iou=0.8)


@pytest.mark.parametrize("azimuth", [0, 7, 30])
def test_process_accepts_cropped_box_with_grazing_side(azimuth):
    points, true_labels = render_frame(
        [create_slab((-0.04, -0.1, 0), (0.04, 0.1, 0.3))], pose=orbit(0.6, 40, azimuth)
    )
    assert Pipeline().process(points[true_labels == 0]).warnings == ()


def test_process_applies_sensor_pose_to_viewpoint(labelled_frame):
    offset = np.array([0.3, -0.2, 0.1])
    scene = Pipeline().process(labelled_frame[0] + offset, sensor_pose=CAMERA_POSE, viewpoint=offset)
    np.testing.assert_allclose(scene.viewpoint, transform_to_world(offset))


@pytest.mark.parametrize("viewpoint", [(0, 0), (0, 0, np.nan), "left"])
def test_process_refuses_invalid_viewpoint(viewpoint):
    with pytest.raises(ValueError, match="viewpoint must be"):
        Pipeline().process(np.ones((9, 3)), viewpoint=viewpoint)


def test_refused_cloud_leaves_ids_unchanged(labelled_frame):
    pipeline = Pipeline(Config().updated({"tracking.max_missed": 0}))
    expected_labels = pipeline.process(labelled_frame[0]).object_labels
    with pytest.raises(ImplausibleCloudError):
        pipeline.process(labelled_frame[0] * 1000)
    np.testing.assert_array_equal(pipeline.process(labelled_frame[0]).object_labels, expected_labels)


def test_process_treats_masked_points_as_holes(labelled_frame):
    points, true_labels = labelled_frame
    mask = np.zeros(points.shape, bool)
    mask[true_labels == 0, 2] = True
    scene = Pipeline().process(np.ma.masked_array(points, mask))
    assert len(scene.objects) == 2
    assert (scene.object_labels[true_labels == 0] == -1).all()


@pytest.mark.parametrize("hole_kind", ["masked", "zero"])
def test_decompose_ignores_holes(labelled_frame, hole_kind):
    points, true_labels = labelled_frame
    is_hole = true_labels[::2, ::2].reshape(-1) != 1
    rows = points[::2, ::2].reshape(-1, 3)
    masked_rows = np.ma.masked_array(rows, np.tile(is_hole[:, None], 3))
    labels = decompose(masked_rows if hole_kind == "masked" else masked_rows.filled(0)).labels
    assert (labels[is_hole] == -1).all()
    np.testing.assert_array_equal(labels[~is_hole], decompose(rows[~is_hole]).labels)


def test_decompose_labels_single_point_at_origin(labelled_frame):
    points, true_labels = labelled_frame
    rows = points[true_labels == 1]
    assert decompose(rows - rows[0]).labels[0] > 0


@pytest.mark.parametrize(
    ("settings", "expected_text"),
    [
        ({"crop.min_range": 1.2}, "most points are nearer than crop.min_range, 1.2 m"),
        ({"crop.max_range": 0.3}, "nearly all points are beyond crop.max_range, 0.3 m"),
        ({"crop.min_range": 0.55}, "object 1 is cut by crop.min_range"),
        ({"crop.max_range": 0.58}, "object 1 is cut by crop.max_range"),
        (
            {"crop.use_box": True, "crop.box_max": (1, 0.01, 1)},
            "object 1 is cut by crop.box_min and crop.box_max",
        ),
    ],
)
def test_warnings_name_setting_that_removes_points(settings, expected_text):
    points, _ = render_frame([create_slab((-0.05, -0.05, 0), (0.05, 0.05, 0.1))])
    assert Pipeline().process(points, sensor_pose=CAMERA_POSE).warnings == ()
    warnings = Pipeline(Config().updated(settings)).process(points, sensor_pose=CAMERA_POSE).warnings
    assert any(expected_text in warning for warning in warnings)


def test_crop_box_that_only_excludes_support_gives_no_warning(labelled_frame):
    config = Config().updated({"crop.use_box": True, "crop.box_min": (-1, -1, 0.005)})
    scene = Pipeline(config).process(labelled_frame[0], sensor_pose=CAMERA_POSE)
    assert len(scene.objects) == 3
    assert scene.warnings == ()


def test_warnings_name_range_taken_as_depth(labelled_frame):
    points = labelled_frame[0]
    curved_points = points * np.linalg.norm(points, axis=2, keepdims=True) / points[..., 2:]
    assert "the table is not flat" in Pipeline().process(curved_points).warnings[0]


def test_warnings_name_occluded_points():
    (warning,) = Pipeline().process(create_warm_up_cloud()).warnings
    assert "hidden from the sensor" in warning


def test_warnings_name_support_seen_from_below_along_its_shadows():
    pose = orbit(0.6, 50, 0)
    points = transform_to_world(render_frame(create_objects("mug", "can", "box"), pose=pose)[0], pose)
    (warning,) = Pipeline().process(points.reshape(-1, 3) + np.array([0.5, 0, 0.75])).warnings
    assert "seen from below" in warning


def test_empty_support_gives_no_warning():
    support = create_slab((-0.4, -0.4, -0.03), (0.4, 0.4, 0))
    floor = create_slab((-2, -2, -0.3), (2, 2, -0.2))
    assert Pipeline().process(render_frame([], [support, floor])[0]).warnings == ()


def test_real_frames_are_accepted_and_tabletops_give_no_warning(data):
    paths = sorted(data.glob("frames/*/*.npz"))[::4]
    assert paths
    for path in (path for path in paths if path.parent.name != "gpd"):
        warnings = Pipeline().process(load_frame(path)[0]).warnings
        assert not (warnings and path.parent.name in ("mosd", "ycbv", "uoc", "graspnet6dof")), path


@pytest.mark.parametrize(
    ("name", "expected_text"),
    [("cloud_in_robot_frame", "cannot be at the origin"), ("cloud_in_millimetres", "millimetres")],
)
def test_reported_clouds_are_refused(data, name, expected_text):
    with pytest.raises(ValueError, match=expected_text):
        Pipeline().process(np.load(data / "failing" / f"{name}.npz")["points"])


@pytest.mark.parametrize(
    ("name", "expected_text"), [("close_range_lost", "crop.min_range"), ("range_taken_as_depth", "not flat")]
)
def test_reported_frames_give_warning(data, name, expected_text):
    assert expected_text in Pipeline().process(load_frame(data / "failing" / f"{name}.npz")[0]).warnings[0]
