"""The default, range and description of every parameter, in frozen dataclasses."""

from __future__ import annotations

import difflib
import numbers
import re
import reprlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import yaml

GRIPPER_PREFIX = "gripper."
"""Of the parameters that describe a gripper. They may share a file with those of `Config`."""

# Limits on a parameter file.
_MAX_FILE_BYTES = 2**20
_MAX_PARAMETER_COUNT = 100_000


class Parameter(NamedTuple):
    """One parameter: its dotted name, current value, description and permitted values."""

    name: str
    value: Any
    description: str
    limits: tuple[float, float] | None  # Inclusive, for a number or for each number of a tuple.
    choices: tuple[str, ...] | None  # For a string.


def declare_parameter(
    default: Any,
    description: str,
    limits: tuple[float, float] | None = None,
    choices: tuple[str, ...] | None = None,
) -> Any:
    """Return a field for a `ParameterGroup`. Give `limits` for numbers, and `choices` for a string."""
    return field(default=default, metadata={"description": description, "limits": limits, "choices": choices})


def validate_parameter(parameter: Parameter, default: Any) -> Any:
    """Return the value of `parameter` in the type of `default`. Raise ValueError if it is not permitted."""
    name, value, _, limits, choices = parameter
    if limits is None:
        permitted_values = choices or (True, False)
        if not isinstance(value, type(default)) or value not in permitted_values:
            raise _create_value_error(name, f"one of {', '.join(map(str, permitted_values))}", value)
        return value

    low, high = limits
    if isinstance(default, tuple):
        elements = tuple(value) if hasattr(value, "__iter__") else ()
        if len(elements) != len(default) or not all(_is_in_range(x, numbers.Real, limits) for x in elements):
            raise _create_value_error(name, f"{len(default)} numbers from {low} to {high}", value)
        return tuple(map(float, elements))

    is_integer = isinstance(default, int)
    if not _is_in_range(value, numbers.Integral if is_integer else numbers.Real, limits):
        type_name = "an integer" if is_integer else "a number"
        raise _create_value_error(name, f"{type_name} from {low} to {high}", value)
    return type(default)(value)


def _is_in_range(value: Any, number_type: type, limits: tuple[float, float]) -> bool:
    is_number = isinstance(value, number_type) and not isinstance(value, bool)
    return is_number and limits[0] <= value <= limits[1]


def _create_value_error(name: str, expected: str, value: Any) -> ValueError:
    return ValueError(f"{name} must be {expected}; got {reprlib.repr(value)}")


@dataclass(frozen=True)
class ParameterGroup:
    """The parameters under one prefix, validated on construction. `CropConfig` has the prefix "crop"."""

    def __post_init__(self) -> None:
        for declaration, parameter in zip(fields(self), self.iterate_parameters(), strict=True):
            object.__setattr__(self, declaration.name, validate_parameter(parameter, declaration.default))

    def iterate_parameters(self) -> Iterator[Parameter]:
        """Yield each parameter of the group, with its current value."""
        prefix = type(self).__name__.removesuffix("Config").lower()
        for declaration in fields(self):
            value = getattr(self, declaration.name)
            yield Parameter(f"{prefix}.{declaration.name}", value, **declaration.metadata)


@dataclass(frozen=True)
class CropConfig(ParameterGroup):
    """The region in which objects are detected."""

    min_range: float = declare_parameter(
        0.1, "Nearest distance from the sensor that is used, in metres.", (0.0, 100.0)
    )
    max_range: float = declare_parameter(
        1.5, "Farthest distance at which objects are found, in metres.", (0.01, 100.0)
    )
    use_box: bool = declare_parameter(False, "Look for objects only between box_min and box_max.")
    box_min: tuple[float, float, float] = declare_parameter(
        (-1.0, -1.0, -1.0), "Lowest x, y, z of the box, in metres, in the box's frame.", (-1e3, 1e3)
    )
    box_max: tuple[float, float, float] = declare_parameter(
        (1.0, 1.0, 1.0), "Highest x, y, z of the box, in metres, in the box's frame.", (-1e3, 1e3)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_range >= self.max_range:
            raise ValueError(
                f"crop.min_range ({self.min_range}) must be less than crop.max_range ({self.max_range})"
            )
        if self.use_box and any(low >= high for low, high in zip(self.box_min, self.box_max, strict=True)):
            raise ValueError(f"crop.box_min {self.box_min} must be below crop.box_max {self.box_max}")


@dataclass(frozen=True)
class ObjectsConfig(ParameterGroup):
    """The segmentation and selection of objects."""

    select: str = declare_parameter(
        "all",
        "Which objects are processed. The others become obstacles.",
        choices=("all", "nearest", "central", "clicked"),
    )
    max_points: int = declare_parameter(
        1024, "Points that each object of a scene is thinned to.", (128, 16384)
    )
    min_height: float = declare_parameter(
        0.002,
        "Points lower than this above their support are in no object. In metres; it applies above 0.003.",
        (0.0005, 0.5),
    )
    max_size: float = declare_parameter(
        0.5, "Anything taller, or with a flat face wider, is furniture or a wall. In metres.", (0.05, 10.0)
    )
    gap: float = declare_parameter(
        0.08, "Surfaces that do not touch are never joined across more than this. In metres.", (0.001, 0.5)
    )


@dataclass(frozen=True)
class ModelConfig(ParameterGroup):
    """How one object is split into parts. Lengths are for the shape scaled to unit area."""

    level: int = declare_parameter(
        0, "Levels of the tree finer (above 0) or coarser (below 0) than the most probable one.", (-200, 200)
    )
    max_points: int = declare_parameter(4096, "Points that decompose() thins a shape to.", (128, 16384))
    threads: int = declare_parameter(2, "Maximum number of threads for a frame or a shape.", (1, 64))
    neighbours: int = declare_parameter(10, "Neighbours of each point in the graph of Eq. 1.", (6, 32))
    concave_alpha: float = declare_parameter(12.0, "Alpha of Eq. 1 on concave edges.", (0.0, 100.0))
    convex_alpha: float = declare_parameter(0.3, "Alpha of Eq. 1 on convex edges.", (0.0, 10.0))
    segments: int = declare_parameter(
        72, "Maximum number of segments from normalized cuts: the leaves of the tree.", (1, 200)
    )
    parts: str = declare_parameter(
        "general",
        "general: radius profile, superelliptic section, caps and hollow wall. "
        "round: round sections with a rib length linear along the axis.",
        choices=("general", "round"),
    )
    axis_fit: str = declare_parameter(
        "least_squares", "How a round part's axis is optimised.", choices=("least_squares", "annealing")
    )
    merge_odds: str = declare_parameter(
        "calibrated",
        "calibrated: evidence over the generated surface, and a fitted term added to the log-odds. "
        "printed: evidence over rib length, its logarithm multiplied by the cut value.",
        choices=("calibrated", "printed"),
    )
    effective_points: int = declare_parameter(
        16,
        "Independent points that a shape counts as in evidence and prior; 0 counts every point.",
        (0, 10**6),
    )
    refine_boundaries: bool = declare_parameter(True, "Move the boundaries between parts point by point.")
    concentration: float = declare_parameter(
        1.0, "Alpha of the Dirichlet process; more favours more parts.", (1e-30, 1e30)
    )
    mu0: float = declare_parameter(
        0.05, "Prior mean of the rib length's intercept; the slope's is 0.", (0.0, 10.0)
    )
    kappa0: float = declare_parameter(0.01, "Prior precision of slope and intercept, in points.", (1e-6, 1e6))
    sigma0: float = declare_parameter(0.01, "Prior spread of rib lengths about their line.", (1e-5, 10.0))
    nu0: float = declare_parameter(2.0, "Strength of the prior on that spread, in points.", (1e-2, 1e6))
    lambda1: float = declare_parameter(
        1.0, "Rate of the exponential prior on squared arc length.", (1e-6, 1e6)
    )
    lambda2: float = declare_parameter(
        0.1, "Rate of the exponential prior on squared total curvature.", (1e-6, 1e6)
    )


@dataclass(frozen=True)
class CompletionConfig(ParameterGroup):
    """The generated surface."""

    spacing: float = declare_parameter(
        0.003, "Maximum distance between generated points in a scene, in metres.", (0.001, 0.05)
    )
    min_probability: float = declare_parameter(
        0.2, "Generated points less probable than this are left out.", (0.0, 1.0)
    )


@dataclass(frozen=True)
class TrackingConfig(ParameterGroup):
    """The state that is kept between frames."""

    enabled: bool = declare_parameter(True, "Keep ids between frames, and start each fit from the last.")
    max_missed: int = declare_parameter(
        15, "Frames for which an object that is not seen keeps its id.", (0, 300)
    )
    max_step: float = declare_parameter(
        0.1, "Maximum motion of an object between frames, relative to the others, in metres.", (0.001, 10.0)
    )
    recluster_every: int = declare_parameter(
        15,
        "Maximum frames for which a segmentation is reused, or a fit while its view changes. 1: no reuse.",
        (1, 1000),
    )


@dataclass(frozen=True)
class Config:
    """All parameters. `Config().updated({"crop.max_range": 1.0})` changes them by dotted name."""

    crop: CropConfig = field(default_factory=CropConfig)
    objects: ObjectsConfig = field(default_factory=ObjectsConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    completion: CompletionConfig = field(default_factory=CompletionConfig)
    tracking: TrackingConfig = field(default_factory=TrackingConfig)

    def iterate_parameters(self) -> Iterator[Parameter]:
        """Yield every parameter, with its current value."""
        for group in fields(self):
            yield from getattr(self, group.name).iterate_parameters()

    def updated(self, values: Mapping[str, Any]) -> Config:
        """Return a copy with `values` set by dotted name. Raise ValueError for an invalid name or value."""
        known_names = [parameter.name for parameter in self.iterate_parameters()]
        values_by_group: dict[str, dict[str, Any]] = {}
        for name, value in values.items():
            if name not in known_names:
                nearest_name = difflib.get_close_matches(name, known_names, n=1, cutoff=0.0)[0]
                raise ValueError(f"unknown parameter {name!r}; the nearest is {nearest_name!r}")
            group_name, field_name = name.split(".")
            values_by_group.setdefault(group_name, {})[field_name] = value
        groups = {
            group_name: replace(getattr(self, group_name), **group_values)
            for group_name, group_values in values_by_group.items()
        }
        return replace(self, **groups)

    @classmethod
    def load(cls, path: str | Path) -> Config:
        """Read the ROS 2 parameter file at `path`. A node's own names and the gripper's are ignored."""
        try:
            values_by_key = read_parameter_file(Path(path))
            values = {key.partition("ros__parameters.")[2]: value for key, value in values_by_key.items()}
            if "" in values:
                raise ValueError("expected every parameter under a node name and 'ros__parameters'")
            names = [name for name in values if "." in name and not name.startswith(GRIPPER_PREFIX)]
            return cls().updated({name: values[name] for name in names})
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error


class _RosYamlLoader(yaml.SafeLoader):
    """A loader that parses 1e-3 as a float, as ROS does."""


_RosYamlLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), None
)


def read_parameter_file(path: Path) -> dict[str, Any]:
    """Return each leaf value of the YAML file at `path`, by dotted key. Raise ValueError if it is invalid."""
    with path.open("rb") as file:
        content = file.read(_MAX_FILE_BYTES + 1)
    if len(content) > _MAX_FILE_BYTES:
        raise ValueError(f"too many bytes: the limit is {_MAX_FILE_BYTES:,}")
    try:
        document = yaml.load(content, _RosYamlLoader)
        # With aliases, a few lines can expand to an unbounded number of leaves.
        leaves = list(islice(_iterate_leaves(document), _MAX_PARAMETER_COUNT + 1))
    except Exception as error:  # Deep nesting and invalid tags raise many different exception types.
        raise ValueError(f"invalid YAML: {error}") from error
    if len(leaves) > _MAX_PARAMETER_COUNT:
        raise ValueError(f"too many parameters: the limit is {_MAX_PARAMETER_COUNT:,}")
    return dict(leaves)


def _iterate_leaves(node: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    if isinstance(node, dict):
        for key, child in node.items():
            yield from _iterate_leaves(child, (*keys, str(key)))
    else:
        yield ".".join(keys), node
