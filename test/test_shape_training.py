"""Tiny seeded runs of the shape network's training, on generated meshes."""

from itertools import islice

import numpy as np
import pytest
from training_assets import create_assets

from bhg3d_ros.core.completion.isosurface import extract_surface
from bhg3d_ros.core.completion.shape_network import WEIGHTS_PATH, predict_shape
from bhg3d_ros.core.completion.voxel_features import MAX_DISTANCE, SURFACE_OFFSET, VoxelFeatures
from bhg3d_ros.core.completion.voxel_grid import GRID_SIZE, VoxelGrid
from bhg3d_ros.sources.simulation.mesh_primitives import create_box_mesh, create_ellipsoid, revolve_profile
from evaluation.completion_metrics import measure_mesh_distances
from training.networks.quantisation import FEATURE_STEP
from training.shapes.distance_field import compute_distance_field
from training.shapes.samples import DISTANCE_STEP, Sample, generate_samples

VOXELS = np.moveaxis(np.indices((GRID_SIZE,) * 3), 0, -1)
CENTRE = (11.3, 12.1, 10.8)
THIN_CUP = revolve_profile([(7.0, -6.0), (7.0, 6.0), (6.9, 6.0), (6.9, -5.9)])


@pytest.fixture(scope="module")
def samples():
    rng = np.random.default_rng(0)
    return list(islice(generate_samples(create_assets(rng), rng), 60))


def predict_sample(sample):
    voxels, context = (FEATURE_STEP * features.astype(np.int16) for features in sample[:2])
    return predict_shape(VoxelFeatures(voxels, context, None))


@pytest.mark.parametrize("radius", [3.0, 8.0, 14.0])
def test_compute_distance_field_matches_sphere_even_if_it_leaves_grid(radius):
    field = compute_distance_field(*create_ellipsoid((radius,) * 3).transform_mesh(CENTRE))
    expected = np.linalg.norm(VOXELS - CENTRE, axis=-1) - radius - SURFACE_OFFSET
    errors = field - expected.clip(-MAX_DISTANCE, MAX_DISTANCE)
    is_inner = ((VOXELS >= 2) & (VOXELS < GRID_SIZE - 2)).all(axis=-1)
    assert np.percentile(abs(errors[is_inner & (abs(expected) < 1)]), 95) < 0.2
    assert (field[expected < -2] == -MAX_DISTANCE).all()


@pytest.mark.parametrize("mesh", [THIN_CUP, create_box_mesh((14, 9, 0.1))], ids=["cup", "sheet"])
def test_extract_surface_recovers_wall_thinner_than_voxel(mesh):
    mesh = mesh.transform_mesh(CENTRE, (0.3, 0.5, 0))
    distances = compute_distance_field(*mesh)
    field = np.stack([distances, np.zeros_like(distances)], axis=-1).astype(np.float32)
    grid = VoxelGrid((0.0, 0.0, 0.0), np.eye(3), (1.0, 1.0, 1.0))
    nodes, quads = extract_surface(grid, field, np.zeros(distances.shape, np.int16))
    _, edge_counts = np.unique(
        np.sort(quads[:, [0, 1, 1, 3, 3, 2, 2, 0]].reshape(-1, 2)), axis=0, return_counts=True
    )
    assert len(nodes.points) > 250
    assert np.percentile(measure_mesh_distances(mesh, nodes.points), 95) < 0.3
    assert (edge_counts % 2 == 0).all()  # The surface is closed.


def test_generate_samples_gives_shapes_that_shipped_network_predicts(samples):
    predicted = np.array([predict_sample(sample)[..., 0] < 0 for sample in samples])
    expected = np.array([sample.distances < 0 for sample in samples])
    assert (predicted & expected).sum() > 0.5 * (predicted | expected).sum()


def test_trainable_shape_network_matches_product_and_reduces_loss(samples):
    pytest.importorskip("torch", reason="training the shape network needs the extra `training`")
    from training.shapes.losses import predict_fields
    from training.shapes.network_training import create_parameters, mirror_sample, train_network

    parameters = create_parameters(0)
    losses = [loss[0] for loss in train_network(parameters, samples, 40, 0.01, 0)]
    assert np.mean(losses[-5:]) < 0.9 * np.mean(losses[:5])

    parameters.import_fixed_point(np.load(WEIGHTS_PATH))
    batch = Sample(*map(np.stack, zip(samples[0], mirror_sample(samples[0]), strict=True)))
    distances = predict_fields(parameters.split_convolutions(), batch)[0].detach().numpy()
    np.testing.assert_allclose(distances[0], predict_sample(samples[0])[..., 0], atol=0.15)
    errors = distances.clip(-MAX_DISTANCE, MAX_DISTANCE) - DISTANCE_STEP * batch.distances
    assert abs(errors[1]).mean() < 2 * abs(errors[0]).mean()
