"""`instance_mask`, and each object's `detection` and `points`."""

import pickle

import numpy as np
import pytest
from scipy.spatial import KDTree
from three_object_scene import CAMERA_POSE, render_objects

from bhg3d_ros import Pipeline
from bhg3d_ros.core.sensing.detections import Detections, bin_detections
from bhg3d_ros.core.sensing.ray_binning import bin_rays, unpack_cell_index
from bhg3d_ros.sources.camera import orbit, render
from bhg3d_ros.sources.simulation.mesh_primitives import create_box_mesh


@pytest.fixture(scope="module")
def view():
    return render_objects()


def create_mask(view, values):
    """Return a mask in which the rendered object k has `values[k]`."""
    return np.append(values, np.zeros(1, values.dtype)).astype(values.dtype)[np.maximum(view.objects, -1)]


def get_detections_by_mesh(view, scene):
    meshes = [np.median(view.objects[scene.object_labels == item.id]) for item in scene.objects]
    return [scene.objects[meshes.index(mesh)].detection for mesh in range(3)]


def get_point_cells(binning):
    column_count = binning.range_image.ranges.shape[1]
    offsets = binning.packed_cell_indices[: len(binning.ranges)] - binning.packed_corner
    return np.array([unpack_cell_index(int(offset), column_count) for offset in offsets])


def create_wall(depth):
    x, y = np.mgrid[-0.1:0.1:120j, -0.1:0.1:120j]
    return depth * np.stack([x, y, np.ones_like(x)], axis=-1).reshape(-1, 3)


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("u1", (255, 1, 7)),
        ("i1", (-128, -1, 127)),
        (">u2", (256, 1, 65535)),
        ("i4", (-1, 1021, 2042)),
        ("i8", (-(2**63), 2**63 - 1, 2**32)),
        ("u8", (2**64 - 1, 1, 2**63)),
        ("f4", (3, -2, 2**30)),
        ("?", (1, 0, 1)),
    ],
)
def test_objects_carry_values_of_any_integer_type(view, dtype, values):
    scene = Pipeline().process(view.points, instance_mask=create_mask(view, np.array(values, dtype)))
    detections = get_detections_by_mesh(view, scene)
    assert detections == [value or None for value in values]
    assert {type(value) for value in detections} <= {int, type(None)}


def test_mask_may_be_flat_strided_read_only_or_masked(view):
    mask = create_mask(view, np.array([4, 5, 6]))
    strided_mask = np.repeat(mask.ravel(), 2)[::2]
    strided_mask.flags.writeable = False
    scene = Pipeline().process(view.points.reshape(-1, 3), instance_mask=strided_mask)
    assert {item.detection for item in scene.objects} == {4, 5, 6}
    scene = Pipeline().process(view.points, instance_mask=np.ma.masked_equal(np.asfortranarray(mask), 5))
    assert get_detections_by_mesh(view, scene) == [4, None, 6]


def test_objects_have_no_detection_without_mask_or_with_zeros(view):
    for mask in (None, np.zeros(view.objects.shape, np.uint8)):
        scene = Pipeline().process(view.points, instance_mask=mask)
        assert [item.detection for item in scene.objects] == [None] * 3


def test_majority_needs_over_half_of_cells():
    detections = Detections(np.array([0, 1, 1, 2, 0], np.int32), np.array([-5, 9]))
    assert detections.find_majority_value(np.array([0, 1, 2])) == -5
    assert detections.find_majority_value(np.array([0, 1, 2, 3])) is None
    assert detections.find_majority_value(np.array([0, 3, 4])) is None


def test_cell_takes_value_of_nearest_surface():
    near_wall = create_wall(0.5)
    binning = bin_rays(np.vstack([near_wall, create_wall(0.8)]))
    is_measured = binning.range_image.ranges.ravel() > 0
    cell_indices, values = bin_detections(binning, np.repeat([7, 3], len(near_wall)))
    assert cell_indices.dtype == np.int32
    assert values.tolist() == [7]
    assert np.array_equal(cell_indices, is_measured)
    assert not bin_detections(binning, np.repeat([0, 3], len(near_wall))).cell_indices.any()


def test_thousands_of_shuffled_values_reach_their_cells():
    binning = bin_rays(np.random.default_rng(0).permutation(create_wall(0.5)))
    cells = get_point_cells(binning)
    cell_indices, values = bin_detections(binning, -1000 * cells)
    assert len(values) > 2000
    assert np.array_equal(values[cell_indices[cells] - 1], -1000 * cells)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.zeros((3, 2), int), r"less their last axis, \(2, 3\); got \(3, 2\)"),
        (np.zeros((2, 3, 1), int), r"got \(2, 3, 1\)"),
        (1, r"got \(\)"),
        ([[1, 2, 3], [1]], r"an array of shape \(2, 3\)"),
        (np.full((2, 3), 0.5), "integers.*got 0.5"),
        (np.full((2, 3), np.nan), "got nan"),
        (np.full((2, 3), np.inf, np.float16), "got inf"),
        (np.full((2, 3), 1e30), r"got 1e\+30"),
        (np.full((2, 3), "mug"), "integers or bools; got <U3"),
    ],
)
def test_malformed_mask_raises(mask, message):
    with pytest.raises(ValueError, match=f"instance_mask must .*{message}"):
        Pipeline().process(np.ones((2, 3, 3)), instance_mask=mask)


@pytest.mark.parametrize("column_count", [3, 4], ids=["contiguous", "strided"])
def test_points_are_labelled_input_points_and_keep_no_caller_array(view, column_count):
    points = np.zeros((*view.objects.shape, column_count), np.float32)[..., :3]
    points[:] = view.points
    mask = create_mask(view, np.array([4, 5, 6]))
    scene = Pipeline().process(points, sensor_pose=CAMERA_POSE, instance_mask=mask)
    points[:] = 0
    mask[:] = 0
    for result in (scene, pickle.loads(pickle.dumps(scene))):
        assert get_detections_by_mesh(view, result) == [4, 5, 6]
        for item in result.objects:
            expected = (
                view.points[result.object_labels == item.id] @ CAMERA_POSE[:3, :3].T + CAMERA_POSE[:3, 3]
            )
            np.testing.assert_allclose(item.points, expected, atol=1e-6)


def test_points_are_denser_than_cells_beyond_one_metre():
    box = create_box_mesh((0.15, 0.15, 0.1)).transform_mesh((0, 0, 0.05))
    points = render([box], orbit(1.1, 70, 0), np.random.default_rng(0)).points
    (item,) = Pipeline().process(points).objects
    distances, _ = KDTree(item.points).query(item.points, 2)
    assert np.median(distances[:, 1]) < 0.003
