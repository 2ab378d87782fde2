"""The structure of each kind of workcell, with its true supports and containers.

In metres and degrees, in a world frame with z up, whose table is the renderer's support at z = 0.
The front of a shelf or a platform faces +x.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.plane import Plane, create_plane
from bhg3d_ros.scene.supports.structure import Container
from bhg3d_ros.sources.camera import SUPPORT_HALF_WIDTH, orbit
from bhg3d_ros.sources.simulation.container_generators import (
    BOARD_THICKNESS,
    ToteShape,
    create_cuboid,
    create_shelf,
    create_tote,
)
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh

_HEAP_FRAME_WIDTH = 0.34
_SHELF_DEPTH = 0.3
_PLATFORM_SIZE = (0.3, 0.8)
_STEP_REGION_SIZE = (0.28, 0.6)
_QUARTER_TURN = np.array([(0, -1, 0), (1, 0, 0), (0, 0, 1)])


class ObjectRegion(NamedTuple):
    """An axis-aligned rectangle of a support, onto which objects are put."""

    centre: Array
    """(3,) on the support."""
    size: Array
    """(2,) along x and y."""
    object_count: int
    ceiling_height: float = np.inf
    """Above `centre`."""


class CameraRange(NamedTuple):
    """The intervals from which the arguments of `orbit` are sampled."""

    distance: tuple[float, float]
    elevation: tuple[float, float]
    azimuth: tuple[float, float]
    target_height: float

    def sample_pose(self, rng: np.random.Generator) -> Array:
        """Return a random (4, 4) pose, optical frame to world."""
        intervals = np.array([self.distance, self.elevation, self.azimuth])
        distance, elevation, azimuth = rng.uniform(*intervals.T)
        return orbit(distance, elevation, azimuth, (0, 0, self.target_height))


class Furniture(NamedTuple):
    """A workcell without its objects."""

    meshes: tuple[Mesh, ...]
    """Everything but the table."""
    supports: tuple[Plane, ...]
    """Lowest first, starting with the table."""
    containers: tuple[Container, ...]
    regions: tuple[ObjectRegion, ...]
    camera_range: CameraRange


def create_furniture(kind: str, rng: np.random.Generator) -> Furniture:
    """Return the structure of a workcell of `kind`, one of `WORKCELL_KINDS`, with random dimensions."""
    if kind not in _GENERATORS:
        raise ValueError(f"unknown kind of workcell {kind!r}; the kinds are {', '.join(WORKCELL_KINDS)}")
    return _GENERATORS[kind](rng)


def _create_heap_furniture(_: np.random.Generator) -> Furniture:
    region = ObjectRegion(np.zeros(3), np.full(2, _HEAP_FRAME_WIDTH), 8)
    return Furniture(
        (), (_create_table(),), (), (region,), CameraRange((0.55, 0.7), (35, 70), (0, 360), 0.03)
    )


def _create_tote_furniture(rng: np.random.Generator) -> Furniture:
    size = rng.uniform((0.4, 0.28, 0.1), (0.56, 0.38, 0.18))
    floor_centre = np.array([0, 0, ToteShape().wall_thickness])
    return Furniture(
        (create_tote(size).transform_mesh(floor_centre),),
        (_create_table(), _create_support(floor_centre, size[:2])),
        (_create_container(floor_centre, size),),
        (ObjectRegion(floor_centre, size[:2], 8),),
        CameraRange((0.6, 0.8), (65, 90), (0, 360), 0.03),
    )


def _create_shelf_furniture(rng: np.random.Generator) -> Furniture:
    width, spacing = rng.uniform((0.6, 0.28), (0.8, 0.34))
    bay_size = np.array([_SHELF_DEPTH, width, spacing - BOARD_THICKNESS])
    # The two levels, and the top.
    centres = [np.array([0, 0, BOARD_THICKNESS + level * spacing]) for level in range(3)]
    return Furniture(
        (create_shelf((_SHELF_DEPTH, width, spacing), 2).transform_mesh(centres[0]),),
        (_create_table(), *(_create_support(centre, bay_size[:2]) for centre in centres)),
        tuple(_create_container(centre, bay_size) for centre in centres[:2]),
        tuple(ObjectRegion(centre, bay_size[:2], 3, bay_size[2]) for centre in centres[:2]),
        CameraRange((0.75, 0.9), (10, 22), (-15, 15), spacing),
    )


def _create_steps_furniture(rng: np.random.Generator) -> Furniture:
    height = rng.uniform(0.06, 0.2)
    depth, width = _PLATFORM_SIZE
    table_centre = np.array([depth / 2, 0, 0])
    platform_centre = np.array([-depth / 2, 0, height])
    return Furniture(
        (create_cuboid((-depth, -width / 2, 0), (0, width / 2, height)),),
        (_create_table(), _create_support(platform_centre, _PLATFORM_SIZE)),
        (),
        tuple(
            ObjectRegion(centre, np.array(_STEP_REGION_SIZE), 3) for centre in (table_centre, platform_centre)
        ),
        CameraRange((0.65, 0.8), (30, 55), (-30, 30), height / 2),
    )


def _create_table() -> Plane:
    return _create_support(np.zeros(3), np.full(2, 2 * SUPPORT_HALF_WIDTH))


def _create_support(centre: Array, size: ArrayLike) -> Plane:
    """Return the horizontal rectangle around `centre` (3,), with the x and y lengths `size` (2,)."""
    inward_normals = np.array([(-1.0, 0, 0), (0, -1, 0), (1, 0, 0), (0, 1, 0)])
    offsets = np.tile(size, 2) / 2 - inward_normals @ centre
    return create_plane((0, 0, 1), centre, np.vstack([inward_normals.T, offsets]))


def _create_container(floor_centre: Array, size: Array) -> Container:
    """Return the interior above `floor_centre` (3,), with the lengths `size` (3,) along the world's axes."""
    pose = np.eye(4)
    pose[:3, 3] = floor_centre + size * (0, 0, 0.5)
    if size[1] > size[0]:
        pose[:3, :3] = _QUARTER_TURN
    return Container(pose, size @ abs(pose[:3, :3]))


_GENERATORS: dict[str, Callable[[np.random.Generator], Furniture]] = {
    "heap": _create_heap_furniture,
    "tote": _create_tote_furniture,
    "shelf": _create_shelf_furniture,
    "steps": _create_steps_furniture,
}
WORKCELL_KINDS = tuple(_GENERATORS)
