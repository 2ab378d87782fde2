"""A solid's surface as a coarse lattice of rings and spokes.

Node `ring * spoke_count + spoke` is the intersection of a ring and a spoke. Lengths are in the solid's unit.
"""

import math

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.swept_solid import (
    Solid,
    build_axis_polyline,
    compute_radius_statistics,
    compute_rib_and_normal,
    evaluate_ring,
    fill_section_points,
    get_section_point,
)
from bhg3d_ros.core.numerics.jit import inlined, kernel, routine
from bhg3d_ros.core.numerics.linear_algebra import (
    add_scaled,
    clamp,
    get_row,
    norm,
    normalise_vector,
    scale_vector,
    set_row,
    subtract,
)

# The columns of a table of rings.
RING_T = 0  # the parameter of the axis
RING_RADIAL_FRACTION = 1  # the distance from the axis: 1 on the side, 0 at the centre of a cap
RING_FACE = 2  # -1 on a vessel's inner face, else 1
RING_CAP_WEIGHT = 3  # 1 on a cap, 0 on the side, and 0.5 on the edge between them

_MAX_SIDE_INTERVAL_COUNT = 96  # between the rings of the side
_MAX_CAP_INTERVAL_COUNT = 24  # between the rings of one cap
_MAX_SPOKE_COUNT = 96
_SPOKE_COUNT_MULTIPLE = 8


@inlined
def _round_up_count(value: float, max_count: int) -> int:
    """Round `value` up into [1, `max_count`]. The bound is needed as a fit to outliers can have any size."""
    return math.ceil(clamp(value, 1.0, float(max_count)))


@kernel
def plan_rings(solid: Solid, node_spacing: float) -> tuple[Array, int]:
    """Return the rings (R, 4) and the spoke count of a lattice with nodes about `node_spacing` apart.

    The rings start at the centre of the cap t = 0 and follow the side. They end at the centre of the other
    cap or, in a vessel, return along the inner face.
    """
    min_radius, max_radius, _ = compute_radius_statistics(solid)
    major_axis_scale = max(1.0, solid.aspect)
    length = 0.0
    for k in range(1, len(solid.control_points)):
        length += norm(subtract(get_row(solid.control_points, k), get_row(solid.control_points, k - 1)))
    # A multiple of 12 intervals puts a ring on every knot.
    multiple = 12 if len(solid.radii) > 2 or len(solid.control_points) > 2 else 2
    side_length = math.hypot(length, max_radius - min_radius)
    side_count = multiple * _round_up_count(
        side_length / node_spacing / multiple, _MAX_SIDE_INTERVAL_COUNT // multiple
    )
    first_cap_count = _round_up_count(
        solid.radii[0] * major_axis_scale / node_spacing, _MAX_CAP_INTERVAL_COUNT
    )
    last_cap_count = _round_up_count(
        solid.radii[-1] * major_axis_scale / node_spacing, _MAX_CAP_INTERVAL_COUNT
    )
    rings = _create_rings(first_cap_count, side_count, last_cap_count, solid.wall > 0.0)
    spoke_group_count = 1 + _round_up_count(
        0.8 * max_radius * major_axis_scale / node_spacing, _MAX_SPOKE_COUNT // _SPOKE_COUNT_MULTIPLE - 1
    )
    return rings, _SPOKE_COUNT_MULTIPLE * spoke_group_count


@routine
def _create_rings(first_cap_count: int, side_count: int, last_cap_count: int, is_hollow: bool) -> Array:
    """Return the rings (R, 4) that divide each cap and the side into the given counts of intervals."""
    outer_ring_count = first_cap_count + side_count + 1  # without the last cap
    rings = np.empty((2 * outer_ring_count if is_hollow else outer_ring_count + last_cap_count, 4))
    for k in range(len(rings)):
        outer_index = min(k, 2 * outer_ring_count - 1 - k) if is_hollow else k
        side_index = outer_index - first_cap_count  # from 0 to `side_count` on the side
        radial_fraction = min(
            1.0 + side_index / first_cap_count, 1.0 - (side_index - side_count) / last_cap_count, 1.0
        )
        is_cap_edge = side_index == 0 or (side_index == side_count and not is_hollow)
        is_on_cap = side_index < 0 or side_index > side_count
        rings[k, RING_T] = 1.0 if side_index >= side_count else max(side_index / side_count, 0.0)
        rings[k, RING_RADIAL_FRACTION] = max(radial_fraction, 0.0)
        rings[k, RING_FACE] = -1.0 if is_hollow and k >= outer_ring_count else 1.0
        rings[k, RING_CAP_WEIGHT] = 0.5 if is_cap_edge else 1.0 * is_on_cap
    return rings


@kernel
def build_lattice(solid: Solid, rings: Array, spoke_count: int) -> tuple[Array, Array]:
    """Return the nodes and their outward normals, each (R * `spoke_count`, 3), for `rings` (R, 4)."""
    polyline = build_axis_polyline(solid)
    nodes = np.empty((len(rings) * spoke_count, 3))
    normals = np.empty((len(rings) * spoke_count, 3))
    section_points = np.empty((5, spoke_count))
    fill_section_points(solid, 0.0, section_points)
    for ring_index in range(len(rings)):
        t = rings[ring_index, RING_T]
        face = rings[ring_index, RING_FACE]
        cap_weight = rings[ring_index, RING_CAP_WEIGHT]
        ring = evaluate_ring(solid, polyline, t)
        for spoke in range(spoke_count):
            rib, side_normal = compute_rib_and_normal(ring, get_section_point(section_points, spoke))
            # A cap's normal is the tangent at t = 1, and its negative at t = 0.
            blended_normal = add_scaled(
                scale_vector(side_normal, 1.0 - cap_weight), ring.tangent, cap_weight * (2.0 * t - 1.0)
            )
            normal = scale_vector(normalise_vector(blended_normal), face)
            point = add_scaled(ring.centre, rib, rings[ring_index, RING_RADIAL_FRACTION])
            node = ring_index * spoke_count + spoke
            set_row(nodes, node, add_scaled(point, normal, 0.5 * solid.wall))
            set_row(normals, node, normal)
    return nodes, normals
