"""The meshes of cuboids, totes and shelves."""

import numpy as np
import pytest

from bhg3d_ros.sources.simulation.container_generators import (
    ToteShape,
    create_cuboid,
    create_shelf,
    create_tote,
)
from bhg3d_ros.sources.simulation.mesh_primitives import create_ray_caster

AXIS_DIRECTIONS = np.vstack([np.eye(3), -np.eye(3)])
TOTE_SHAPES = [
    ToteShape(),
    ToteShape(taper=0.03, lip_width=0.015),
    ToteShape(0.003, taper=0.04, corner_radius=0.04, fillet_radius=0.03),
    ToteShape(0.002, rib_depth=0.008),
    ToteShape(0.003, 0.02, 0.03, 0.01, 0.02, 0.006, 7),
    ToteShape(corner_radius=1.0, fillet_radius=1.0),
]


def compute_signed_volume(mesh):
    return np.linalg.det(mesh.vertices[mesh.faces]).sum() / 6


def cast_rays(mesh, origins, directions):
    """Return the distance to the first hit of each ray, and the cosine between the ray and that normal."""
    rays = np.hstack(np.broadcast_arrays(origins, directions)).astype(np.float32)
    hits = create_ray_caster([mesh]).cast_rays(rays)
    return hits["t_hit"].numpy(), np.sum(hits["primitive_normals"].numpy() * directions, axis=1)


def test_create_cuboid_has_outward_faces():
    assert compute_signed_volume(create_cuboid((1, 2, 3), (2, 4, 6))) == pytest.approx(6)


def test_create_tote_has_the_inner_size_and_wall_thickness():
    tote = create_tote((0.5, 0.3, 0.15))
    distances, _ = cast_rays(tote, (0.01, 0.02, 0.05), AXIS_DIRECTIONS)
    np.testing.assert_allclose(distances, [0.24, 0.13, np.inf, 0.26, 0.17, 0.05], atol=1e-6)
    assert compute_signed_volume(tote) == pytest.approx(0.516 * 0.316 * 0.158 - 0.5 * 0.3 * 0.15)


def test_create_tote_tapers_walls_and_adds_lip():
    tote = create_tote((0.5, 0.3, 0.15), ToteShape(taper=0.03, lip_width=0.015))
    distances, _ = cast_rays(tote, (0, 0.01, 0.075), AXIS_DIRECTIONS[:1])
    assert distances[0] == pytest.approx(0.265)
    np.testing.assert_allclose(tote.vertices.max(axis=0), (0.303, 0.203, 0.15))


@pytest.mark.parametrize("rib_count", [1, 4, 7])
def test_create_tote_has_rib_count_ribs_along_a_wall(rib_count):
    tote = create_tote((0.5, 0.3, 0.15), ToteShape(rib_depth=0.006, rib_count=rib_count))
    distances, _ = cast_rays(tote, np.linspace((-0.249, 0, 0.07), (0.249, 0, 0.07), 500), AXIS_DIRECTIONS[1])
    assert distances.max() == pytest.approx(0.156)
    assert np.count_nonzero(np.diff(distances > 0.153)) == 2 * rib_count


@pytest.mark.parametrize("shape", TOTE_SHAPES)
def test_create_tote_shows_only_outer_sides_of_faces(shape):
    rng = np.random.default_rng(0)
    directions = rng.standard_normal((20000, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    targets = rng.uniform((-0.25, -0.15, 0), (0.25, 0.15, 0.15), directions.shape)
    distances, cosines = cast_rays(create_tote((0.5, 0.3, 0.15), shape), targets - directions, directions)
    assert np.isfinite(distances).mean() > 0.9
    assert np.all(cosines[np.isfinite(distances)] < 0)


def test_create_shelf_has_bays_that_are_open_towards_x():
    shelf = create_shelf((0.3, 0.7, 0.32), 3, board_thickness=0.02)
    for level in range(3):
        distances, cosines = cast_rays(shelf, (0.01, 0.02, 0.1 + 0.32 * level), AXIS_DIRECTIONS)
        np.testing.assert_allclose(distances, [np.inf, 0.33, 0.2, 0.16, 0.37, 0.1], atol=1e-6)
        np.testing.assert_allclose(cosines[1:], -1, atol=1e-6)
    assert compute_signed_volume(shelf) == pytest.approx(0.32 * 0.74 * 0.98 - 3 * 0.3 * 0.7 * 0.3)


def test_container_generators_reject_invalid_dimensions():
    with pytest.raises(ValueError, match="size must be three lengths above 0"):
        create_tote((0.5, 0.3, 0))
    with pytest.raises(ValueError, match="level_count must be at least 1; got 0"):
        create_shelf((0.3, 0.7, 0.32), 0)
