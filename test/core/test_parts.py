"""Recovered axes, radii and sections of generated solids."""

import numpy as np
import pytest
from generated_shapes import (
    PAPER_CONFIG,
    evaluate_bent_axis,
    evaluate_straight_axis,
    generate_shape,
    generate_whole_cloud,
    sample_mesh_cloud,
    sample_tube,
)
from scipy.spatial import KDTree

from bhg3d_ros import Config, Pipeline, decompose
from bhg3d_ros.sources.simulation.mesh_primitives import create_box_mesh, revolve_profile
from evaluation.recorded_frames import load_frame
from evaluation.shape_datasets import load_scan, sample_whole_shape
from training.parts.generated_shapes import generate_labelled_shape

TUBES = {
    "cylinder": (evaluate_straight_axis, lambda t: 0.03 + 0.0 * t),
    "cone": (evaluate_straight_axis, lambda t: 0.04 - 0.025 * t),
    "bent tube": (evaluate_bent_axis, lambda t: 0.015 + 0.0 * t),
}


def fit_single_part(points, normals=None, viewpoint=None):
    """Return the only part of the decomposition. Raise ValueError if there are several."""
    (part,) = decompose(points, normals, viewpoint).parts
    return part


def measure_squared_curvature(part):
    """Return the mean squared curvature of the axis of `part`, in units of its section's mean radius."""
    arc_length = np.linalg.norm(np.diff(part.axis, axis=0), axis=1).sum()
    squared_angle_sum = np.square(np.diff(part.frames[:, :, 0], axis=0)).sum()
    return squared_angle_sum * (len(part.axis) - 1) * part.radii.mean(axis=0).prod() / arc_length**2


@pytest.mark.parametrize(
    ("config", "tolerance"), [(Config(), 0.0005), (PAPER_CONFIG, 0.0015)], ids=["defaults", "paper"]
)
@pytest.mark.parametrize("tube_name", TUBES)
def test_decompose_recovers_axis_and_radii_of_tube(tube_name, config, tolerance):
    evaluate_axis, evaluate_radius = TUBES[tube_name]
    part = decompose(*sample_tube(evaluate_axis, evaluate_radius), config=config).tree[-1].part
    t = np.linspace(-0.2, 1.2, 3000)
    distances, nearest_indices = KDTree(evaluate_axis(t)).query(part.axis)
    footpoints = t[nearest_indices]
    assert distances.max() < 2 * tolerance
    assert np.ptp(footpoints) == pytest.approx(1.0, abs=0.1)
    assert part.radii == pytest.approx(np.tile(evaluate_radius(footpoints)[:, None], 2), abs=tolerance)
    assert part.spline(np.linspace(0, 1, len(part.axis))) == pytest.approx(part.axis)


def test_decompose_recovers_axis_and_radius_from_noisy_third_of_cylinder():
    points, _ = sample_tube(evaluate_straight_axis, lambda t: 0.035 + 0.0 * t, 6000, arc=np.radians(120))
    noisy_points = points + np.random.default_rng(0).normal(0, 0.0005, points.shape)
    part = fit_single_part(noisy_points, viewpoint=(0.5, 0, 0.1))
    assert np.abs(part.axis[:, :2]).max() < 0.001
    assert part.radii == pytest.approx(0.035, abs=0.001)


def test_decompose_fits_box_with_rectangular_section_along_longest_edge():
    part = fit_single_part(*sample_mesh_cloud(create_box_mesh((0.06, 0.2, 0.1))))
    assert np.abs(part.axis[-1] - part.axis[0]) == pytest.approx((0, 0.2, 0), abs=0.002)
    assert np.sort(part.radii) == pytest.approx(np.tile((0.03, 0.05), (len(part.radii), 1)), abs=0.001)
    assert part.exponent > 8
    assert not part.hollow


def test_decompose_selects_circular_section_and_constant_radius_for_cylinder():
    part = fit_single_part(*sample_mesh_cloud(revolve_profile([(0.03, 0.0), (0.03, 0.1)])))
    assert part.exponent == 2.0
    assert np.ptp(part.radii) < 1e-5


@pytest.mark.parametrize("kind", ["cup", "bowl", "plate"])
@pytest.mark.parametrize("seed", range(3))
def test_decompose_fits_vessel_as_one_hollow_part_that_opens_upward(kind, seed):
    model, _ = generate_shape(kind, seed)
    cloud = generate_whole_cloud(kind, seed)
    part = fit_single_part(cloud.points, cloud.normals)
    assert part.hollow
    assert part.frames[0][2, 0] > 0.999
    assert part.radii.max() == pytest.approx(model.vertices[:, 0].max(), rel=0.05)
    assert part.sigma < 0.001


@pytest.mark.parametrize("seed", range(3))
def test_decompose_splits_mug_into_hollow_body_and_curved_handle(seed):
    model, _ = generate_shape("mug", seed)
    cloud = generate_whole_cloud("mug", seed)
    handle, body = sorted(decompose(cloud.points, cloud.normals).parts, key=lambda part: part.radii.mean())
    assert body.hollow
    assert body.radii.mean() == pytest.approx(model.radius, abs=0.001)
    assert not handle.hollow
    assert handle.frames[0][:, 0] @ handle.frames[-1][:, 0] < 0.0
    assert handle.neighbours == (body.id,)
    assert body.neighbours == (handle.id,)


@pytest.mark.parametrize(
    ("kind", "part_count"), [("mug", 2), ("cup", 1), ("bowl", 1), ("plate", 1), ("pan", 2)]
)
def test_decompose_keeps_uneven_wall_with_lip_and_foot_as_one_hollow_part(kind, part_count):
    rng = np.random.default_rng(17)
    correct_count = 0
    for index in range(6):
        cloud = sample_whole_shape(generate_labelled_shape(f"scanned_{kind}", index, rng), rng)
        parts = decompose(cloud.points, cloud.normals).parts
        correct_count += len(parts) == part_count and max(parts, key=lambda part: part.radii.max()).hollow
    assert correct_count >= 5


@pytest.mark.parametrize(("name", "part_count"), [("mug", 2), ("bowl", 1), ("plate", 1)])
def test_decompose_splits_scanned_vessel_into_hollow_body_and_handle(data, name, part_count):
    parts = decompose(*sample_mesh_cloud(load_scan(data / "meshes" / "ycb" / f"{name}.ply"), 4096)).parts
    assert len(parts) == part_count
    assert max(parts, key=lambda part: part.radii.max()).hollow


def test_decompose_fits_box_without_distant_speck():
    points, normals = sample_mesh_cloud(create_box_mesh((0.06, 0.2, 0.1)))
    speck = np.random.default_rng(0).normal((0, 0.16, 0), 0.003, (12, 3))
    root = (
        decompose(np.vstack([points, speck]), np.vstack([normals, np.tile((0, 1, 0), (12, 1))])).tree[-1].part
    )
    assert np.abs(root.axis[-1] - root.axis[0]) == pytest.approx((0, 0.2, 0), abs=0.002)


def test_part_frames_are_rotations_along_axis_and_section_lies_on_surface():
    points, normals = sample_tube(*TUBES["bent tube"], 20000)
    part = fit_single_part(points, normals)
    identities = np.tile(np.eye(3), (25, 1, 1))
    assert part.frames @ part.frames.transpose(0, 2, 1) == pytest.approx(identities, abs=1e-9)
    assert np.linalg.det(part.frames) == pytest.approx(1.0)
    edges = np.diff(part.axis, axis=0)
    lengths_along_tangents = np.einsum("ij,ij->i", edges, part.frames[1:, :, 0])
    assert lengths_along_tangents == pytest.approx(np.linalg.norm(edges, axis=1), rel=0.01)
    distances, _ = KDTree(points).query(part.sample_section(12, 30))
    assert distances.max() < 0.002


def test_bend_radius_exceeds_section_radius_for_parts_of_recorded_objects(data):
    squared_curvatures = []
    for path in sorted((data / "frames" / "uoc").glob("*.npz"))[:2]:
        for scene_object in Pipeline().process(load_frame(path)[0]).objects:
            squared_curvatures += map(measure_squared_curvature, scene_object.decomposition.parts)
    assert len(squared_curvatures) > 20
    assert max(squared_curvatures) < 1.0
