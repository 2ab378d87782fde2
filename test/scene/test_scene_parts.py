"""Parts and solids of objects on a support: upturned, flat, seen from above, stacked, fused and noisy."""

import numpy as np
import pytest
from simulated_frames import create_slab

from bhg3d_ros import Pipeline, World
from bhg3d_ros.sources.camera import orbit, render
from bhg3d_ros.sources.household import make_object
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh, revolve_profile
from training.parts.generated_shapes import generate_labelled_shape


def decompose_first_mesh(meshes, pose, seed=0):
    """Return the decomposition, in the world frame, of the object that covers most of `meshes[0]`."""
    rendering = render(meshes, pose, np.random.default_rng(seed))
    scene = Pipeline().process(rendering.points, sensor_pose=pose, up=(0, 0, 1))
    labels = scene.object_labels[rendering.objects == 0]
    object_id = np.bincount(labels[labels > 0]).argmax()
    return next(item.decomposition for item in scene.objects if item.id == object_id)


def get_main_part(decomposition):
    return max(decomposition.parts, key=lambda part: np.sum(decomposition.labels == part.id))


def measure_lowest_height(part):
    return min(part.sample_section(index, 24)[:, 2].min() for index in range(len(part.axis)))


@pytest.mark.parametrize("seed", range(6))
def test_pipeline_fits_upturned_bowl_as_dome(seed):
    bowl = make_object("bowl", np.random.default_rng(seed))
    bowl = bowl.transform_mesh((0, 0, bowl.vertices[:, 2].max()), (np.pi, 0, 0))
    (part,) = decompose_first_mesh([bowl], orbit(0.55, 30 + 10 * seed, 0), seed).parts
    radii = part.radii.mean(axis=1)[np.argsort(part.axis[:, 2])]
    assert abs(part.frames[12, 2, 0]) > 0.99
    assert radii.max() == pytest.approx(bowl.vertices[:, 0].max(), abs=0.006)
    assert (radii - np.minimum.accumulate(radii))[4:].max() < 0.002  # It has no waist.


@pytest.mark.parametrize("azimuth", [30, 60, 90])
@pytest.mark.parametrize("exponent", [2.0, 3.0])
def test_pipeline_fits_flat_section_to_flat_bottle(azimuth, exponent):
    bottle = revolve_profile([(0.045, 0), (0.045, 0.13), (0.02, 0.17), (0.02, 0.18)], 0.55, exponent)
    part = get_main_part(decompose_first_mesh([bottle], orbit(0.55, 35, azimuth, (0, 0, 0.08))))
    assert np.sort(np.median(part.radii, axis=0)) == pytest.approx((0.025, 0.045), abs=0.01)
    assert part.radii.min(axis=1).mean() < 0.7 * part.radii.max(axis=1).mean()


@pytest.mark.parametrize("height", [0.05, 0.1, 0.15])
def test_pipeline_extends_can_seen_from_above_to_support(height):
    can = revolve_profile([(0.035, 0), (0.035, height)])
    part = get_main_part(decompose_first_mesh([can], orbit(0.6, 88, 0)))
    assert measure_lowest_height(part) == pytest.approx(0, abs=0.008)


@pytest.mark.parametrize("elevation", [65, 85])
def test_pipeline_ends_box_on_pile_above_support(elevation):
    box = create_slab((-0.05, -0.035, 0.1), (0.05, 0.035, 0.13)).transform_mesh((0, 0, 0), (0, 0, 0.5))
    pile = [
        create_slab((-0.12, -0.11, 0), (0.11, -0.005, 0.1)),
        create_slab((-0.1, 0.005, 0), (0.12, 0.12, 0.09)),
    ]
    part = get_main_part(decompose_first_mesh([box, *pile], orbit(0.65, elevation, 0, (0, 0, 0.1))))
    assert measure_lowest_height(part) > 0.07


def test_pipeline_keeps_studded_bricks_whole():
    rng = np.random.default_rng(17)
    shapes = [generate_labelled_shape("brick", index, rng) for index in range(8)]
    decompositions = [decompose_first_mesh([Mesh(s.vertices, s.faces)], orbit(0.5, 45, 30)) for s in shapes]
    assert sum(len(decomposition.parts) == 1 for decomposition in decompositions) >= 6


@pytest.mark.parametrize(("kind", "part_count"), [("mug", 2), ("cup", 1), ("bowl", 1)])
def test_world_keeps_wall_seen_from_both_sides_as_one_hollow_part(kind, part_count):
    rng = np.random.default_rng(17)
    shape = generate_labelled_shape(f"scanned_{kind}", 0, rng)
    world = World()
    for azimuth in (60, 180, 300):
        pose = orbit(0.5, 45, azimuth)
        scene = world.integrate(render([Mesh(shape.vertices, shape.faces)], pose, rng).points, pose)
    (item,) = scene.objects
    assert len(item.decomposition.parts) == part_count
    assert get_main_part(item.decomposition).hollow
