"""The input of the role network: each part's shape and solid, its object, and its two main relatives.

Lengths are in the unit-area frame of `SampledSurface`, so no feature depends on the input's frame. The size
in metres is a feature only for an object on a support, since only a scene has a known unit.
"""

import math
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.geometry.spline import evaluate_polyline, fill_polyline_vertices
from bhg3d_ros.core.numerics.feature_schema import build_schema, prefix_names, write_features
from bhg3d_ros.core.numerics.jit import inlined, kernel, routine
from bhg3d_ros.core.numerics.linear_algebra import (
    compute_moments,
    cross,
    dot,
    get_row,
    norm,
    normalise_vector,
    remove_component,
    set_row,
    subtract,
)
from bhg3d_ros.core.parts.sample_shape import (
    CENTROID,
    DEVIATIONS,
    MAJOR,
    MIN_LENGTH,
    MINOR,
    SHAPE_FEATURE_NAMES,
    SUMMARY_FEATURE_COUNT,
    compute_local_position,
    compute_log_length,
    fill_principal_frame,
    write_shape_features,
)

_REFERENCE_SCALE = 0.1  # metres; the square root of a typical object's observed area
_CONTACT_NEIGHBOUR_COUNT = 5  # nearest samples that are tested for another part


class _SolidShape(NamedTuple):
    log_axis_length: float
    straightness: float
    log_max_half_width: float
    log_min_half_width: float
    radius_ratio: float  # The smallest radius over the largest.
    log_volume: float
    roundness: float
    is_hollow: float
    log_sigma: float
    axis_verticality: float


class _Context(NamedTuple):
    has_support: float
    log_scale: float
    log_sample_count: float
    log_part_count: float
    is_single_part: float
    neighbour_count: float
    larger_part_count: float
    similar_part_count: float  # Of other parts of a similar size, such as the legs of a toy.
    hollow_area_fraction: float  # Of the other parts.
    volume_fraction: float
    major_position: float  # In the object's principal frame, as are the next three.
    middle_position: float
    minor_position: float
    major_alignment: float


class _Relation(NamedTuple):
    """A part relative to another. A contact is the set of the part's samples that border the other."""

    is_present: float
    log_distance: float
    major_alignment: float
    axis_alignment: float
    major_to_axis_alignment: float
    minor_to_axis_alignment: float
    own_collinearity: float  # The cosine between the part's major axis and the line to the other.
    other_collinearity: float
    coplanarity: float  # Whether the part's plane contains the other's axis, as a mug's handle does.
    axial_position: float  # Along the other's axis, in axis lengths from its middle.
    log_radial_position: float  # From the other's axis, in its radii.
    major_position: float  # Along the other's major axis, in standard deviations.
    contact_fraction: float
    contact_position: float  # Along the part's major axis, in standard deviations.
    contact_spread: float  # It is large for a loop, which touches the other at both ends.
    other_contact_position: float
    contact_normal_cosine: float


_PART_NAMES = build_schema(prefix_names("solid", _SolidShape._fields), SHAPE_FEATURE_NAMES)
_SOLID_FEATURE_COUNT = len(_SolidShape._fields)
_PART_FEATURE_COUNT = len(_PART_NAMES)
_RELATIVE_NAMES = build_schema(_Relation._fields, _PART_NAMES[: _SOLID_FEATURE_COUNT + SUMMARY_FEATURE_COUNT])
ROLE_FEATURE_NAMES = build_schema(
    _PART_NAMES,
    prefix_names("object", SHAPE_FEATURE_NAMES),
    prefix_names("context", _Context._fields),
    prefix_names("largest", _RELATIVE_NAMES),
    prefix_names("adjacent", _RELATIVE_NAMES),
)
_FEATURE_COUNT = len(ROLE_FEATURE_NAMES)
_CONTEXT_OFFSET = _PART_FEATURE_COUNT + len(SHAPE_FEATURE_NAMES)
_RELATIVES_OFFSET = _CONTEXT_OFFSET + len(_Context._fields)
_RELATION_FEATURE_COUNT = len(_Relation._fields)
_RELATIVE_FEATURE_COUNT = len(_RELATIVE_NAMES)
_LOG_VOLUME = _PART_NAMES.index("solid_log_volume")
_IS_HOLLOW = _PART_NAMES.index("solid_is_hollow")
_LOG_HALF_WIDTH = _PART_NAMES.index("solid_log_max_half_width")
_LOG_MAJOR_DEVIATION = _PART_NAMES.index("log_major_deviation")
_LOG_MIDDLE_DEVIATION = _PART_NAMES.index("log_middle_deviation")

SOLID_COLUMN_COUNT = 16
# The columns of a row of `solids`. Each of the first three is the start of a position on the axis.
_START, _MIDDLE, _END = 0, 3, 6
_MIN_RADIUS, _MEAN_RADIUS, _MAX_RADIUS, _ASPECT, _EXPONENT, _WALL, _SIGMA = range(9, SOLID_COLUMN_COUNT)
# The columns of the sums over a contact.
_COUNT, _POSITION, _SQUARED_POSITION, _OTHER_POSITION, _NORMAL_COSINE = range(5)


class RoleEvidence(NamedTuple):
    """The arguments of `compute_role_features`: M samples of one object, in P parts."""

    points: Array  # (M, 3)
    normals: Array  # (M, 3)
    neighbours: Array  # (M, K) sample indices, nearest first
    sample_parts: Array  # (M,) each sample's part index
    solids: Array  # (P, 16) from `summarise_solid`
    support: Array  # (4,) the support plane's unit normal and offset; zeros if there is none
    scale: float  # metres per unit length; unused without a support


@kernel
def summarise_solid(
    control_points: Array, basis: Array, radii: Array, scalars: tuple[float, float, float, float], row: Array
) -> None:
    """Write a `Solid` to `row` (16,). `scalars` are its aspect, exponent and wall, and its fit's sigma."""
    vertices = np.empty((len(basis), 3))
    fill_polyline_vertices(basis, control_points, vertices)
    for index in range(3):
        write_features(row, 3 * index, evaluate_polyline(vertices, 0.5 * index))
    write_features(row, _MIN_RADIUS, (radii.min(), radii.mean(), radii.max()))
    write_features(row, _ASPECT, scalars)


@kernel
def compute_role_features(
    points: Array,
    normals: Array,
    neighbours: Array,
    sample_parts: Array,
    solids: Array,
    support: Array,
    scale: float,
) -> Array:
    """Return ROLE_FEATURE_NAMES (P, C) for the fields of a `RoleEvidence`."""
    part_count = len(solids)
    sample_area = 1.0 / len(points)
    features = np.zeros((part_count, _FEATURE_COUNT), np.float32)
    frames = np.zeros((part_count + 1, 5, 3))  # The last is the object's.
    object_centroid, _ = compute_moments(points, True)
    fill_principal_frame(points, normals, object_centroid, frames[-1])
    object_features = np.zeros(_CONTEXT_OFFSET - _PART_FEATURE_COUNT, np.float32)
    write_shape_features(points, normals, frames[-1], sample_area, support, object_features)

    sample_counts = np.zeros(part_count, np.int64)
    part_points = np.empty_like(points)
    part_normals = np.empty_like(points)
    for part in range(part_count):
        count = 0
        for i in range(len(points)):
            set_row(part_points, count, get_row(points, i))
            set_row(part_normals, count, get_row(normals, i))
            count += sample_parts[i] == part
        sample_counts[part] = count
        row = features[part]
        write_features(row, 0, _describe_solid(solids[part], support))
        for k in range(len(object_features)):
            row[_PART_FEATURE_COUNT + k] = object_features[k]
        if count:  # Boundary refinement can leave a segment of a finer level without samples.
            fill_principal_frame(part_points[:count], part_normals[:count], object_centroid, frames[part])
            shape_row = row[_SOLID_FEATURE_COUNT:]
            write_shape_features(
                part_points[:count], part_normals[:count], frames[part], sample_area, support, shape_row
            )

    contacts = _accumulate_contacts(points, normals, neighbours, sample_parts, frames)
    for part in range(part_count):
        context = _describe_context(part, features, frames, contacts, sample_counts, support, scale)
        write_features(features[part], _CONTEXT_OFFSET, context)
        for index, other in enumerate(_select_relatives(part, frames, contacts, sample_counts)):
            if other >= 0:
                row = features[part, _RELATIVES_OFFSET + index * _RELATIVE_FEATURE_COUNT :]
                relation = _describe_relation(
                    part, other, features, frames, solids, contacts[part, other], sample_counts[part]
                )
                write_features(row, 0, relation)
                for k in range(_RELATIVE_FEATURE_COUNT - _RELATION_FEATURE_COUNT):
                    row[_RELATION_FEATURE_COUNT + k] = features[other, k]
    return features


@inlined
def _get_axis_point(solid: Array, offset: int) -> Vector:
    return solid[offset], solid[offset + 1], solid[offset + 2]


@inlined
def _compute_chord(solid: Array) -> Vector:
    return subtract(_get_axis_point(solid, _END), _get_axis_point(solid, _START))


@routine
def _describe_solid(solid: Array, support: Array) -> _SolidShape:
    middle = _get_axis_point(solid, _MIDDLE)
    length = norm(subtract(middle, _get_axis_point(solid, _START)))
    length += norm(subtract(_get_axis_point(solid, _END), middle))
    chord = _compute_chord(solid)
    log_max_half_width = compute_log_length(solid[_MEAN_RADIUS] * max(solid[_ASPECT], 1.0))
    log_min_half_width = compute_log_length(solid[_MEAN_RADIUS] * min(solid[_ASPECT], 1.0))
    return _SolidShape(
        log_axis_length=compute_log_length(length),
        straightness=(norm(chord) + MIN_LENGTH) / (length + MIN_LENGTH),
        log_max_half_width=log_max_half_width,
        log_min_half_width=log_min_half_width,
        radius_ratio=solid[_MIN_RADIUS] / (solid[_MAX_RADIUS] + MIN_LENGTH),
        log_volume=compute_log_length(length) + log_max_half_width + log_min_half_width,
        roundness=2.0 / solid[_EXPONENT],
        is_hollow=1.0 if solid[_WALL] > 0.0 else 0.0,
        log_sigma=compute_log_length(solid[_SIGMA]),
        axis_verticality=abs(dot(normalise_vector(chord), _get_axis_point(support, 0))),
    )


@inlined
def _compute_major_score(frame: Array, point: Vector) -> float:
    """Return the coordinate of `point` along the major axis of `frame`, in standard deviations."""
    return compute_local_position(frame, point)[0] / max(frame[DEVIATIONS, 0], MIN_LENGTH)


@routine
def _accumulate_contacts(
    points: Array, normals: Array, neighbours: Array, sample_parts: Array, frames: Array
) -> Array:
    """Return (P, P, 5) sums over the samples of the row's part that border the column's part."""
    part_count = len(frames) - 1
    contacts = np.zeros((part_count, part_count, 5))
    for i in range(len(points) if part_count > 1 else 0):
        part = sample_parts[i]
        for k in range(1, min(neighbours.shape[1], _CONTACT_NEIGHBOUR_COUNT + 1)):
            j = neighbours[i, k]
            other = sample_parts[j]
            if other != part:
                position = _compute_major_score(frames[part], get_row(points, i))
                sums = contacts[part, other]
                sums[_COUNT] += 1.0
                sums[_POSITION] += position
                sums[_SQUARED_POSITION] += position * position
                sums[_OTHER_POSITION] += _compute_major_score(frames[other], get_row(points, i))
                sums[_NORMAL_COSINE] += dot(get_row(normals, i), get_row(normals, j))
                break
    return contacts


@routine
def _select_relatives(part: int, frames: Array, contacts: Array, sample_counts: Array) -> tuple[int, int]:
    """Return the largest other part, and of the remaining ones that with most contact, else the nearest.

    An index is -1 if the object has too few parts.
    """
    largest = -1
    for other in range(len(sample_counts)):
        if other != part and (largest < 0 or sample_counts[other] > sample_counts[largest]):
            largest = other
    adjacent = -1
    max_affinity = -math.inf
    for other in range(len(sample_counts)):
        distance = norm(subtract(get_row(frames[part], CENTROID), get_row(frames[other], CENTROID)))
        affinity = contacts[part, other, _COUNT] - distance
        if other != part and other != largest and affinity > max_affinity:
            adjacent = other
            max_affinity = affinity
    return largest, adjacent


@routine
def _describe_context(
    part: int,
    features: Array,
    frames: Array,
    contacts: Array,
    sample_counts: Array,
    support: Array,
    scale: float,
) -> _Context:
    part_count = len(sample_counts)
    sample_count = 0
    neighbour_count = 0.0
    larger_part_count = 0.0
    similarity_sum = 0.0
    hollow_sample_count = 0.0
    relative_volume_sum = 0.0
    for other in range(part_count):
        sample_count += sample_counts[other]
        relative_volume_sum += math.exp(features[other, _LOG_VOLUME] - features[part, _LOG_VOLUME])
        if other != part:
            neighbour_count += contacts[part, other, _COUNT] > 0.0
            larger_part_count += sample_counts[other] > sample_counts[part]
            hollow_sample_count += features[other, _IS_HOLLOW] * sample_counts[other]
            length_difference = features[other, _LOG_MAJOR_DEVIATION] - features[part, _LOG_MAJOR_DEVIATION]
            width_difference = features[other, _LOG_MIDDLE_DEVIATION] - features[part, _LOG_MIDDLE_DEVIATION]
            similarity_sum += math.exp(-8.0 * (length_difference**2 + width_difference**2))
    has_support = norm(_get_axis_point(support, 0)) > 0.0
    x, y, z = compute_local_position(frames[-1], get_row(frames[part], CENTROID))
    return _Context(
        has_support=1.0 if has_support else 0.0,
        log_scale=math.log(scale / _REFERENCE_SCALE) if has_support else 0.0,
        log_sample_count=math.log(sample_count),
        log_part_count=math.log(part_count),
        is_single_part=1.0 if part_count == 1 else 0.0,
        neighbour_count=neighbour_count,
        larger_part_count=math.log1p(larger_part_count),
        similar_part_count=math.log1p(similarity_sum),
        hollow_area_fraction=hollow_sample_count / sample_count,
        volume_fraction=1.0 / relative_volume_sum,
        major_position=x / frames[-1, DEVIATIONS, 0],
        middle_position=y / frames[-1, DEVIATIONS, 1],
        minor_position=z / frames[-1, DEVIATIONS, 2],
        major_alignment=abs(dot(get_row(frames[part], MAJOR), get_row(frames[-1], MAJOR))),
    )


@routine
def _describe_relation(
    part: int, other: int, features: Array, frames: Array, solids: Array, contact: Array, sample_count: int
) -> _Relation:
    """Describe `part`, of `sample_count` samples, relative to `other`. `contact` (5,) holds their sums."""
    centroid = get_row(frames[part], CENTROID)
    major = get_row(frames[part], MAJOR)
    minor = get_row(frames[part], MINOR)
    other_major = get_row(frames[other], MAJOR)
    separation = subtract(centroid, get_row(frames[other], CENTROID))
    other_chord = _compute_chord(solids[other])
    other_axis = normalise_vector(other_chord)
    axis_offset = subtract(centroid, _get_axis_point(solids[other], _MIDDLE))
    radial_offset = remove_component(axis_offset, other_axis)
    weight = 1.0 / max(contact[_COUNT], 1.0)
    contact_position = weight * contact[_POSITION]
    return _Relation(
        is_present=1.0,
        log_distance=compute_log_length(norm(separation)),
        major_alignment=abs(dot(major, other_major)),
        axis_alignment=abs(dot(normalise_vector(_compute_chord(solids[part])), other_axis)),
        major_to_axis_alignment=abs(dot(major, other_axis)),
        minor_to_axis_alignment=abs(dot(minor, other_axis)),
        own_collinearity=abs(dot(major, normalise_vector(separation))),
        other_collinearity=abs(dot(other_major, normalise_vector(separation))),
        coplanarity=abs(dot(major, normalise_vector(cross(other_axis, radial_offset)))),
        axial_position=math.log1p(abs(dot(axis_offset, other_axis)) / (norm(other_chord) + MIN_LENGTH)),
        log_radial_position=compute_log_length(norm(radial_offset)) - features[other, _LOG_HALF_WIDTH],
        major_position=math.log1p(abs(_compute_major_score(frames[other], centroid))),
        contact_fraction=math.sqrt(contact[_COUNT] / max(sample_count, 1)),
        contact_position=contact_position,
        contact_spread=math.sqrt(max(weight * contact[_SQUARED_POSITION] - contact_position**2, 0.0)),
        other_contact_position=abs(weight * contact[_OTHER_POSITION]),
        contact_normal_cosine=weight * contact[_NORMAL_COSINE],
    )
