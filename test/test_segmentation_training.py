"""Tiny seeded runs of the segmentation's training, on generated meshes."""

from itertools import islice

import numpy as np
import pytest
from test_training import measure_cross_entropy
from training_assets import create_assets

from bhg3d_ros.core.numerics.sparse_network import ACTIVATION_SCALE
from bhg3d_ros.core.numerics.tile_grid import MORTON_INDICES
from bhg3d_ros.scene.segmentation import network_layout
from bhg3d_ros.scene.segmentation.prediction import WEIGHTS_PATH, predict_context
from bhg3d_ros.scene.supports.planar_patches import find_patches
from bhg3d_ros.sources.simulation.container_generators import create_cuboid
from training.mlp_training import concatenate_samples
from training.object_pairs import train_pair_network
from training.segmentation.pair_samples import find_labelled_fragments, record_pair_samples
from training.segmentation.samples import SAMPLE_CONFIG, WINDOW_SHAPE, bin_labelled_cloud, create_sample
from training.workcells.assets import load_assets, save_assets
from training.workcells.labelled_clouds import generate_clouds
from training.workcells.labelled_scene import EMPTY, FIRST_OBJECT
from training.workcells.rasteriser import Camera, rasterise_faces


@pytest.fixture(scope="module")
def clouds(tmp_path_factory):
    rng = np.random.default_rng(0)
    path = tmp_path_factory.mktemp("assets") / "assets.npz"
    save_assets(create_assets(rng), path)
    return list(islice(generate_clouds(load_assets(path), [], rng), 30))


def test_rasterise_faces_gives_depth_of_nearest_face_and_clips_behind_camera():
    vertices, faces = create_cuboid((-1, 0.2, -3), (1, 0.5, 3))  # A floor that passes below the camera.
    camera = Camera(40, 30, 20.0)
    inverse_depth, face_indices, normals = rasterise_faces(vertices, faces, camera)
    rays = camera.compute_rays()
    expected = np.where(
        (rays[..., 1] > 0.2 / 3) & (abs(rays[..., 0]) < 5 * rays[..., 1]), rays[..., 1] / 0.2, 0
    )
    is_clear = abs(abs(rays[..., 0]) - 5 * rays[..., 1]) > 1e-6
    np.testing.assert_allclose(inverse_depth[is_clear], expected[is_clear], atol=1e-5)
    np.testing.assert_allclose(normals[face_indices[-1, 20]], (0, -1, 0), atol=1e-6)


def test_create_sample_aligns_features_with_labels(clouds):
    rng = np.random.default_rng(0)
    object_cell_count = 0
    for cloud in clouds:
        blocks, cells, labels, up = create_sample(cloud, rng)
        assert np.array_equal(cells[..., 0] > 0, labels != EMPTY)
        has_cell = (labels != EMPTY).reshape(len(blocks), 4, -1, 4).any(axis=(1, 3))
        assert np.array_equal(blocks[..., 0] > 0, has_cell)
        assert np.linalg.norm(up) == pytest.approx(1)
        object_cell_count += np.sum((labels >= FIRST_OBJECT) & (labels != EMPTY))
    assert object_cell_count > 1000 * len(clouds)


def test_train_pair_network_reduces_loss(clouds):
    examples = [find_labelled_fragments(cloud) for cloud in clouds]
    samples = concatenate_samples(record_pair_samples(example, None) for example in examples)
    short_loss, long_loss = (
        measure_cross_entropy(train_pair_network(examples, count), samples) for count in (5, 200)
    )
    assert long_loss < 0.7 * short_loss


def test_trainable_network_matches_product_and_reduces_loss(clouds):
    torch = pytest.importorskip("torch", reason="training the segmentation needs the extra `training`")
    from training.networks.optimiser import Optimiser
    from training.networks.trainable_network import evaluate_layers
    from training.segmentation.losses import compute_losses
    from training.segmentation.network_training import create_parameters

    parameters = create_parameters(0)
    samples = [create_sample(cloud, np.random.default_rng(0)) for cloud in clouds[:4]]
    batch = [torch.from_numpy(np.stack(field)) for field in zip(*samples, strict=True)]
    optimiser = Optimiser(parameters)
    totals = []
    for _ in range(30):
        total = compute_losses(parameters.split_convolutions(), batch).sum()
        optimiser.apply_gradients(*torch.autograd.grad(total, (parameters.weights, parameters.biases)), 0.002)
        totals.append(total.item())
    assert totals[-1] < 0.7 * totals[0]

    parameters.import_fixed_point(np.load(WEIGHTS_PATH))
    binning = next(
        item for item, labels in map(bin_labelled_cloud, clouds) if (labels.shape <= WINDOW_SHAPE).all()
    )
    patches = find_patches(binning)
    activations = predict_context(binning, patches, None, SAMPLE_CONFIG).activations
    is_measured = torch.from_numpy(binning.range_image.ranges > 0).float()[None, None]
    is_active = (
        torch.nn.functional.max_pool2d(is_measured, network_layout.CONTEXT_TILE_SIZE, ceil_mode=True) > 0
    )
    tiles = activations["blocks"].reshape(-1, 64, 16)[:, MORTON_INDICES] / ACTIVATION_SCALE
    image = np.zeros((*is_active.shape[2:], 8, 8, 16), np.float32)
    image[is_active[0, 0].numpy()] = tiles
    blocks = torch.from_numpy(image).permute(4, 0, 2, 1, 3).flatten(3, 4).flatten(1, 2)[None]
    (outputs,) = evaluate_layers(
        network_layout.CONTEXT_LAYERS,
        parameters.split_convolutions(),
        {"blocks": blocks},
        is_active,
        ["tile_outputs"],
    ).values()
    expected_sums = activations["tile_outputs"].sum(axis=0) / ACTIVATION_SCALE
    np.testing.assert_allclose(outputs.detach().sum((0, 2, 3)), expected_sums, atol=0.3 * len(tiles))
