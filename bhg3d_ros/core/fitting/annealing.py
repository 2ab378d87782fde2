"""Simulated annealing of a tube's axis, which is the paper's optimiser."""

import math

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.fitting.evidence import Priors
from bhg3d_ros.core.fitting.tube import Tube, evaluate_tube, update_footpoints
from bhg3d_ros.core.numerics.jit import inlined, routine
from bhg3d_ros.core.numerics.linear_algebra import add_scaled, get_row, set_row

_ROUND_COUNT = 6  # Each round updates the footpoints once.
_MOVES_PER_ROUND = 80
_RANDOM_SEED = 88172645463325252
_FINAL_TEMPERATURE = 0.01  # The temperature falls geometrically from 1 to this.
_MAX_MOVE_LENGTH = 4.0  # At temperature 1, in units of the tube's sigma.
_ACCEPTANCE_SCALE = 0.02  # At temperature 1, a loss of this many nats per point has probability 1 / e.


@routine
def anneal_axis(
    points: Array, normals: Array, basis: Array, tube: Tube, effective_count: float, priors: Priors
) -> Tube:
    """Maximise Eq. 3 over the control points of `tube`, alternating footpoint updates with annealing.

    `points` and `normals` are (N, 3), and represent `effective_count` points. `basis` (V, K) is the
    polyline basis of the axis. The random sequence is fixed, so the result is deterministic.
    """
    footpoints = np.empty(len(points))
    best = tube
    random_state = _RANDOM_SEED
    for round_index in range(_ROUND_COUNT):
        update_footpoints(points, basis, best.control, footpoints)
        current = evaluate_tube(points, normals, footpoints, basis, best.control, effective_count, priors)
        best = current
        for move_index in range(_MOVES_PER_ROUND):
            temperature = _FINAL_TEMPERATURE ** ((round_index + move_index / _MOVES_PER_ROUND) / _ROUND_COUNT)
            random_state, control_draw = _draw_uniform(random_state)
            random_state, normal_draw = _draw_uniform(random_state)
            random_state, length_draw = _draw_uniform(random_state)
            random_state, acceptance_draw = _draw_uniform(random_state)

            control_points = current.control.copy()
            k = int(control_draw * len(current.control))
            length = (2.0 * length_draw - 1.0) * _MAX_MOVE_LENGTH * current.sigma * math.sqrt(temperature)
            # Moving along a point's normal makes the result independent of the shape's orientation.
            direction = get_row(normals, int(normal_draw * len(normals)))
            set_row(control_points, k, add_scaled(get_row(control_points, k), direction, length))

            trial = evaluate_tube(points, normals, footpoints, basis, control_points, effective_count, priors)
            gain = trial.log_evidence - current.log_evidence
            if gain > _ACCEPTANCE_SCALE * effective_count * temperature * math.log(acceptance_draw):
                current = trial
            if current.log_evidence > best.log_evidence:
                best = current
    return best


@inlined
def _draw_uniform(state: int) -> tuple[int, float]:
    """Return the next state of a linear congruential generator, and a uniform sample from (0, 1)."""
    state = state * 6364136223846793005 + 1442695040888963407
    return state, (((state >> 33) & 0x3FFFFFFF) + 0.5) / 0x40000000
