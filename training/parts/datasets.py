"""The seeded data sets on which the part networks are trained and scored."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from bhg3d_ros.sources.household import OBJECT_KINDS
from evaluation.shape_datasets import load_princeton_shape
from training.mesh_augmentation import deform_shape
from training.parts.generated_shapes import SCANNED_VESSEL_KINDS, generate_labelled_shape
from training.parts.labelled_surfaces import LabelledSurface, sample_view_surface, sample_whole_surface
from training.parts.observed_objects import (
    ObservedObject,
    observe_random_pile,
    observe_random_scene,
    observe_random_stack,
)
from training.parts.shape_library import generate_library_shapes, load_princeton_shapes, load_scanned_shapes

SEED = 0
# A kind is repeated in proportion to how often it is drawn.
GENERATED_KINDS = (
    *OBJECT_KINDS,
    *SCANNED_VESSEL_KINDS,
    *("mug",) * 4,
    *("scanned_mug",) * 3,
    *("scanned_cup", "scanned_bowl", "box", "can", "bottle", "brick"),
)
_PRINCETON_SAMPLERS = (sample_whole_surface,) * 8 + (sample_view_surface,) * 4
_GENERATED_SAMPLERS = (sample_whole_surface, sample_whole_surface, sample_view_surface, sample_view_surface)
_SCAN_REPEAT_COUNT = 2  # in a library
_SCENES_PER_PILE = 8


def collect_shape_surfaces(
    princeton_paths: Sequence[Path], generated_kinds: Sequence[str] = GENERATED_KINDS * 9
) -> list[LabelledSurface]:
    """Return whole surfaces and views of the Princeton shapes, mostly deformed, and of generated shapes."""
    rng = np.random.default_rng(SEED)
    surfaces = []
    for path in tqdm(princeton_paths, "sampling Princeton shapes", disable=None):
        shape = load_princeton_shape(path)
        for index, sampler in enumerate(_PRINCETON_SAMPLERS):
            surfaces.append(sampler(shape if index == 0 else deform_shape(shape, rng), rng))
    for index, kind in enumerate(tqdm(generated_kinds, "sampling generated shapes", disable=None)):
        shape = generate_labelled_shape(kind, index, rng)
        surfaces += [sampler(shape, rng) for sampler in _GENERATED_SAMPLERS]
    return [surface for surface in surfaces if surface is not None]


def collect_scene_objects(
    princeton_paths: Sequence[Path],
    scan_directory: Path | None,
    is_held_out: bool = False,
    scene_count: int = 1100,
    generated_kinds: Sequence[str] = GENERATED_KINDS * 16,
) -> list[ObservedObject]:
    """Return the objects found in `scene_count` random scenes, and in some deep piles.

    `is_held_out` selects the held-out families of `scan_directory`, and other draws of all else.
    """
    rng = np.random.default_rng((SEED, is_held_out))
    library = generate_library_shapes(generated_kinds, rng) + load_princeton_shapes(princeton_paths, rng)
    if scan_directory is not None:
        library += _SCAN_REPEAT_COUNT * load_scanned_shapes(scan_directory, is_held_out)
    pile_rng = np.random.default_rng((SEED, is_held_out, 1))
    piles = tqdm(range(scene_count // _SCENES_PER_PILE), "observing piles", disable=None)
    scenes = tqdm(range(scene_count), "observing scenes", disable=None)
    objects = [item for _ in scenes for item in observe_random_scene(library, rng)]
    return objects + [item for _ in piles for item in observe_random_pile(library, pile_rng)]


def collect_stacked_objects(scene_count: int = 260) -> list[ObservedObject]:
    """Return the objects found in `scene_count` random stacks, which heaps seldom form."""
    rng = np.random.default_rng(SEED)
    library = generate_library_shapes(GENERATED_KINDS * 2, rng)
    scenes = tqdm(range(scene_count), "observing stacks", disable=None)
    return [item for _ in scenes for item in observe_random_stack(library, rng)]
