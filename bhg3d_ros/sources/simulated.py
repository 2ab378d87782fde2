"""A simulated camera that moves around generated objects on a table, in a tote or on a shelf."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.sensing.frame import Frame
from bhg3d_ros.sources.camera import MeshRenderer, orbit
from bhg3d_ros.sources.household import ObjectModel, make_object
from bhg3d_ros.sources.simulation.container_generators import (
    BOARD_THICKNESS,
    ToteShape,
    create_shelf,
    create_tote,
)
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh

_MIN_GAP = 0.04  # Metres between the bounding circles of neighbouring objects.
_CANDIDATE_COUNT = 256  # Positions tried for each object.
_WALL_GAP = 0.03  # Metres between an object and a wall.
_MIN_TOTE_SIZE = (0.4, 0.3, 0.14)  # Metres.
_MIN_BAY_SIZE = (0.3, 0.6, 0.3)  # Depth, width and distance between levels, in metres.


class _Layout(NamedTuple):
    """A workcell on the support plane z = 0, and the arguments of `orbit` for it. In metres and degrees."""

    models: list[ObjectModel]
    furniture: tuple[Mesh, ...]
    camera_distance: float
    camera_elevation: float
    target_height: float
    max_azimuth: float | None = None
    """The amplitude with which the camera oscillates about +x. If None, it circles."""


class SimulatedSource:
    """An infinite iterable of frames, rendered on demand and stamped `1 / rate` seconds apart.

    `objects` are names from `household.OBJECT_KINDS`. `seed` determines their dimensions and positions,
    and the sensor noise. `orbit_rate` is in degrees per second, and `rate` in frames per second.
    `workcell` is one of `WORKCELL_NAMES`. In front of a shelf, `orbit_rate` is the camera's peak rate.
    """

    def __init__(
        self,
        objects: Sequence[str] = ("mug", "hammer", "bottle", "box"),
        seed: int = 0,
        orbit_rate: float = 15.0,
        rate: float = 30.0,
        workcell: str = "table",
    ) -> None:
        if not rate > 0:
            raise ValueError(f"rate must be above 0 frames a second; got {rate}")
        if workcell not in WORKCELL_NAMES:
            raise ValueError(f"workcell must be one of {', '.join(WORKCELL_NAMES)}; got {workcell!r}")
        rng = np.random.default_rng(seed)
        self._layout = _LAYOUT_GENERATORS[workcell]([make_object(kind, rng) for kind in objects], rng)
        self.models = self._layout.models
        self.furniture = self._layout.furniture
        self.seed = seed
        self.orbit_rate = orbit_rate
        self.rate = rate

    def compute_camera_pose(self, stamp: float) -> Array:
        """Return the (4, 4) pose of the optical frame in the frame of `models`, at `stamp` in seconds."""
        layout = self._layout
        azimuth = self.orbit_rate * stamp
        if layout.max_azimuth is not None:
            azimuth = layout.max_azimuth * np.sin(azimuth / layout.max_azimuth)
        return orbit(layout.camera_distance, layout.camera_elevation, azimuth, (0, 0, layout.target_height))

    def __iter__(self) -> Iterator[Frame]:
        renderer = MeshRenderer([*self.models, *self.furniture])
        rng = np.random.default_rng(self.seed)
        for index in count():
            stamp = index / self.rate
            yield Frame(renderer.render(self.compute_camera_pose(stamp), rng).points, stamp)


def arrange_models(models: Sequence[ObjectModel], rng: np.random.Generator) -> list[ObjectModel]:
    """Return `models` rotated at random about z, and packed around the origin without touching."""
    centres = np.zeros((len(models), 3))
    radii = np.array([_compute_bounding_radius(model) for model in models])
    for index in range(1, len(models)):
        # Candidates are sorted by distance from the first model, so the first free one is the nearest.
        angles = rng.uniform(0, 2 * np.pi, _CANDIDATE_COUNT)
        distances = np.linspace(0, 2 * (radii + _MIN_GAP).sum(), _CANDIDATE_COUNT)
        directions = np.column_stack([np.cos(angles), np.sin(angles), np.zeros(_CANDIDATE_COUNT)])
        candidates = distances[:, None] * directions
        gaps = np.linalg.norm(candidates[:, None] - centres[:index], axis=2) - radii[:index] - radii[index]
        centres[index] = candidates[np.argmax(gaps.min(axis=1) > _MIN_GAP)]
    centres -= centres.sum(axis=0) / max(len(models), 1)
    rotations = rng.uniform(0, 2 * np.pi, (len(models), 1)) * (0, 0, 1)
    return [
        model.transform_mesh(centre, rotation)
        for model, centre, rotation in zip(models, centres, rotations, strict=True)
    ]


def arrange_row(models: Sequence[ObjectModel]) -> list[ObjectModel]:
    """Return `models`, as `make_object` gives them, side by side along y and centred on the origin."""
    widths = np.array([np.ptp(model.vertices[:, 1]) + _MIN_GAP for model in models])
    positions = np.cumsum(widths) - (widths + widths.sum()) / 2
    return [model.transform_mesh((0, y, 0)) for model, y in zip(models, positions, strict=True)]


def _create_table_layout(models: Sequence[ObjectModel], rng: np.random.Generator) -> _Layout:
    models = arrange_models(models, rng)
    radius = max(map(_compute_bounding_radius, models), default=0.0)
    return _Layout(models, (), max(0.5, 1.9 * radius), camera_elevation=45.0, target_height=0.02)


def _create_tote_layout(models: Sequence[ObjectModel], rng: np.random.Generator) -> _Layout:
    """Return a tote that is long and wide enough for `models`, with all of its rim in view."""
    models = arrange_models(models, rng)
    low, high = _compute_bounds(models)
    size = np.maximum(_MIN_TOTE_SIZE, (high - low + 2 * _WALL_GAP) * (1, 1, 0))
    floor_centre = np.array([0, 0, ToteShape().wall_thickness])
    models = [model.transform_mesh(floor_centre - (low + high) * (0.5, 0.5, 0)) for model in models]
    tote = create_tote(size).transform_mesh(floor_centre)
    distance = size[2] + 1.1 * float(np.hypot(*size[:2]))
    return _Layout(models, (tote,), distance, camera_elevation=75.0, target_height=0.08)


def _create_shelf_layout(models: Sequence[ObjectModel], _rng: np.random.Generator) -> _Layout:
    """Return a shelf that is open towards +x, with half of `models` on each of its two levels."""
    lower_count = (len(models) + 1) // 2
    rows = [arrange_row(models[:lower_count]), arrange_row(models[lower_count:])]
    low, high = _compute_bounds([*rows[0], *rows[1]])
    size = np.maximum(_MIN_BAY_SIZE, high - low + 2 * _WALL_GAP)
    _, width, spacing = size
    models = [
        model.transform_mesh((0, 0, BOARD_THICKNESS + level * spacing))
        for level, row in enumerate(rows)
        for model in row
    ]
    shelf = create_shelf(size, len(rows)).transform_mesh((0, 0, BOARD_THICKNESS))
    distance = max(2.8 * spacing, width)
    return _Layout(models, (shelf,), distance, camera_elevation=16.0, target_height=spacing, max_azimuth=15.0)


def _compute_bounds(models: Sequence[ObjectModel]) -> tuple[Array, Array]:
    """Return the (3,) corners of the axis-aligned box around `models` and the origin."""
    vertices = np.vstack([np.zeros(3), *(model.vertices for model in models)])
    return vertices.min(axis=0), vertices.max(axis=0)


def _compute_bounding_radius(model: ObjectModel) -> float:
    """Return the largest distance of a vertex from the z axis, in metres."""
    return float(np.linalg.norm(model.vertices[:, :2], axis=1).max())


_LAYOUT_GENERATORS = {
    "table": _create_table_layout,
    "tote": _create_tote_layout,
    "shelf": _create_shelf_layout,
}
WORKCELL_NAMES = tuple(_LAYOUT_GENERATORS)
