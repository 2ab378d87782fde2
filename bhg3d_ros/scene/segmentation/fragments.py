"""Fragments: the object cells within one tile that the detail network links with confidence."""

from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.components import find_root
from bhg3d_ros.core.numerics.jit import inlined, kernel
from bhg3d_ros.core.numerics.sparse_network import ACTIVATION_SCALE
from bhg3d_ros.core.numerics.tile_grid import MAX_DEPTH, find_position, get_coordinates
from bhg3d_ros.core.sensing.range_image import RangeImage
from bhg3d_ros.core.sensing.ray_binning import Binning
from bhg3d_ros.core.sensing.steepness import MAX_SURFACE_SLOPE, measure_steepness
from bhg3d_ros.scene.segmentation import group_statistics as column
from bhg3d_ros.scene.segmentation.network_layout import (
    CELL_IS_OBJECT,
    CELL_JOINS_DOWN,
    CELL_JOINS_RIGHT,
    DESCRIPTOR_SIZE,
    EMBEDDING_LOG_RADIUS,
    EMBEDDING_SIZE,
    EMBEDDING_UNIT,
    TILE_SIZE,
)
from bhg3d_ros.scene.segmentation.prediction import CellPrediction
from bhg3d_ros.scene.segmentation.range_features import CellFeatures

# A few flying pixels spoil a fit, so a cell on a ramp needs more confidence than others.
_MIN_RAMP_SLOPE = 2.0
_MIN_RAMP_LOG_ODDS = 2.0
_MIN_LINK_LOG_ODDS = 2.0
_MAX_LOG_ODDS = 6.0  # Greater confidence does not count in a mean.
_MASK_EDGE_WIDTH = 2  # cells on each side of an instance mask's edge, where the mask may be wrong
_MEASURED_CHANNEL = CellFeatures._fields.index("is_measured")
_HEIGHT_CHANNEL = CellFeatures._fields.index("coarse_height")
_RIGHT_STEP_CHANNEL = CellFeatures._fields.index("coarse_right_step")
_DOWN_STEP_CHANNEL = CellFeatures._fields.index("coarse_down_step")
_MAX_CONTACT_STEP = 0.7  # in those two channels: five cell widths
_MIN_OCCLUSION_STEP = 1.3  # likewise: twelve cell widths
_MAX_OCCLUSION_LOG_ODDS = 0.0  # of a link across such a step
_MAX_LOW_HEIGHT = 0.25  # in the height channel: three cell widths
_TILE_AREA = TILE_SIZE**2


class Borders(NamedTuple):
    """The E pairs of adjacent fragments."""

    fragments: Array
    """(E, 2)."""
    link_counts: Array
    """(E,) the pairs of adjacent cells."""
    log_odds_sums: Array
    """(E,) over those links."""
    contact_counts: Array
    """(E,) the links whose two cells have about the same range."""
    crosses_mask_edge: Array
    """(E,) whether the two have different values in the instance mask."""


class Fragments(NamedTuple):
    """The F fragments of a frame, and their M measured cells."""

    cells: Array
    """(M,) flat cell indices."""
    cell_fragments: Array
    """(M,)."""
    statistics: Array
    """(F, COLUMN_COUNT), as in `group_statistics`."""
    borders: Borders


def find_fragments(prediction: CellPrediction, binning: Binning, cell_detections: Array | None) -> Fragments:
    """Return the fragments of `prediction`. None spans two values of `cell_detections` (C,).

    An empty cell can belong to a fragment, which connects the cells of a sparse cloud.
    """
    detections = np.empty(0, np.int32) if cell_detections is None else cell_detections
    labels, position_cells, fragment_count = _label_positions(prediction, detections, binning.range_image)
    statistics = np.zeros((fragment_count, column.COLUMN_COUNT))
    cells, cell_fragments = _accumulate_statistics(
        prediction, binning.cell_means, detections, labels, position_cells, statistics
    )
    return Fragments(
        cells, cell_fragments, statistics, _find_borders(prediction, detections, labels, position_cells)
    )


@kernel
def _label_positions(
    prediction: CellPrediction, detections: Array, range_image: RangeImage
) -> tuple[Array, Array, int]:
    """Return each position's fragment and flat cell index, both -1 off objects, and the fragment count."""
    outputs = prediction.cell_outputs
    row_count, column_count = range_image.ranges.shape
    ranges = range_image.ranges.reshape(-1)
    parents = np.empty(len(outputs), np.int32)
    cells = np.empty(len(outputs), np.int32)
    for position in range(len(outputs)):
        row, cell_column = get_coordinates(prediction.grid, position, MAX_DEPTH)
        cell = row * column_count + cell_column
        log_odds = outputs[position, CELL_IS_OBJECT] / ACTIVATION_SCALE
        is_object = log_odds > 0 and row < row_count and cell_column < column_count
        if is_object and ranges[cell] > 0:
            squared_slope, _ = measure_steepness(ranges, cell, column_count, range_image.cell_angle)
            max_slope = _MIN_RAMP_SLOPE if log_odds < _MIN_RAMP_LOG_ODDS else MAX_SURFACE_SLOPE
            is_object = squared_slope < max_slope**2
        parents[position] = position
        cells[position] = cell if is_object else -1
    for position in range(len(outputs)):
        if cells[position] < 0:
            continue
        for channel in (CELL_JOINS_RIGHT, CELL_JOINS_DOWN):
            neighbour = _find_linked_position(prediction, position, channel)
            if (
                neighbour // _TILE_AREA == position // _TILE_AREA
                and _get_link_log_odds(prediction, position, neighbour, channel) > _MIN_LINK_LOG_ODDS
                and cells[neighbour] >= 0
                and _is_same_detection(detections, cells[position], cells[neighbour])
            ):
                first = find_root(parents, position)
                second = find_root(parents, neighbour)
                parents[max(first, second)] = min(first, second)
    labels = np.empty(len(outputs), np.int32)
    count = 0
    for position in range(len(outputs)):
        if cells[position] < 0:
            labels[position] = -1
        elif parents[position] == position:
            labels[position] = count
            count += 1
        else:
            labels[position] = labels[parents[position]]
    return labels, cells, count


@inlined
def _find_linked_position(prediction: CellPrediction, position: int, channel: int) -> int:
    row, cell_column = get_coordinates(prediction.grid, position, MAX_DEPTH)
    is_down = channel == CELL_JOINS_DOWN
    return find_position(prediction.grid.indices, MAX_DEPTH, row + is_down, cell_column + 1 - is_down)


@inlined
def _get_depth_step(prediction: CellPrediction, position: int, channel: int) -> float:
    """Return the size of the step from `position` to the next measured cell along the link `channel`."""
    step_channel = _DOWN_STEP_CHANNEL if channel == CELL_JOINS_DOWN else _RIGHT_STEP_CHANNEL
    return float(abs(prediction.cell_features[position, step_channel]) / ACTIVATION_SCALE)


@inlined
def _get_link_log_odds(prediction: CellPrediction, position: int, neighbour: int, channel: int) -> float:
    """Return the network's log-odds, except that no link bridges a large step, nor a hole a small one."""
    step = _get_depth_step(prediction, position, channel)
    if step >= _MAX_CONTACT_STEP and prediction.cell_features[neighbour, _MEASURED_CHANNEL] == 0:
        return -_MIN_LINK_LOG_ODDS
    log_odds = float(prediction.cell_outputs[position, channel] / ACTIVATION_SCALE)
    return min(log_odds, _MAX_OCCLUSION_LOG_ODDS) if step > _MIN_OCCLUSION_STEP else log_odds


@inlined
def _is_same_detection(detections: Array, first_cell: int, second_cell: int) -> bool:
    return len(detections) == 0 or detections[first_cell] == detections[second_cell]


@kernel
def _accumulate_statistics(
    prediction: CellPrediction,
    cell_means: Array,
    detections: Array,
    labels: Array,
    position_cells: Array,
    statistics: Array,
) -> tuple[Array, Array]:
    """Add each measured cell to its row of `statistics`. Return those cells and their fragments."""
    column_count = cell_means.shape[1]
    means = cell_means.reshape(-1, 4)
    cells = np.empty(len(labels), np.int64)
    cell_fragments = np.empty(len(labels), np.int32)
    count = 0
    run_length = 0
    for position in range(len(labels)):
        if labels[position] < 0 or means[position_cells[position], 3] == 0:
            continue
        cell = position_cells[position]
        cells[count] = cell
        cell_fragments[count] = labels[position]
        count += 1
        sums = statistics[labels[position]]
        sums[column.COUNT] += 1
        log_odds = prediction.cell_outputs[position, CELL_IS_OBJECT] / ACTIVATION_SCALE
        sums[column.OBJECT_LOG_ODDS] += min(log_odds, _MAX_LOG_ODDS)
        height = prediction.cell_features[position, _HEIGHT_CHANNEL] / ACTIVATION_SCALE
        sums[column.HEIGHT] += height
        sums[column.LOW_COUNT] += abs(height) < _MAX_LOW_HEIGHT
        run_length += 1
        next_position = position + 1
        # The cells of one embedding position are consecutive, so a fragment adds it once, with their count.
        if (
            next_position % 4 == 0
            or labels[next_position] != labels[position]
            or means[position_cells[next_position], 3] == 0
        ):
            _add_embedding(prediction, position, run_length, sums)
            run_length = 0
        index = column.POINT_PRODUCTS
        for i in range(3):
            sums[column.POINT + i] += means[cell, i]
            for j in range(i, 3):
                sums[index] += np.float64(means[cell, i]) * means[cell, j]
                index += 1
        if len(detections) and _is_core_cell(detections, means, cell, column_count):
            sums[column.CORE_COUNT] += 1
            sums[column.CORE_DETECTION] += detections[cell]
    return cells[:count], cell_fragments[:count]


@inlined
def _add_embedding(prediction: CellPrediction, position: int, cell_count: int, sums: Array) -> None:
    row, cell_column = get_coordinates(prediction.grid, position & ~3, MAX_DEPTH)
    outputs = prediction.embeddings[position >> 2]
    squared_norm = 0.0
    for channel in range(EMBEDDING_SIZE):
        origin = row if channel == 0 else cell_column * (channel == 1)
        value = outputs[channel] / ACTIVATION_SCALE + origin / EMBEDDING_UNIT
        sums[column.EMBEDDING + channel] += cell_count * value
        squared_norm += value * value
    sums[column.SQUARED_EMBEDDING] += cell_count * squared_norm
    sums[column.LOG_RADIUS] += cell_count * outputs[EMBEDDING_LOG_RADIUS] / ACTIVATION_SCALE
    weight = cell_count / ACTIVATION_SCALE
    for channel in range(DESCRIPTOR_SIZE):
        sums[column.DESCRIPTOR + channel] += weight * prediction.descriptors[position >> 2, channel]


@inlined
def _is_core_cell(detections: Array, means: Array, cell: int, column_count: int) -> bool:
    """Return whether the measured cells at _MASK_EDGE_WIDTH around `cell` have its detection."""
    for row_offset in range(-1, 2):
        for column_offset in range(-1, 2):
            other = cell + _MASK_EDGE_WIDTH * (row_offset * column_count + column_offset)
            if means[other, 3] > 0 and detections[other] != detections[cell]:
                return False
    return True


@kernel
def _find_borders(
    prediction: CellPrediction, detections: Array, labels: Array, position_cells: Array
) -> Borders:
    capacity = 2 * len(labels)
    fragments = np.empty((capacity, 2), np.int32)
    link_counts = np.empty(capacity, np.float32)
    log_odds_sums = np.empty(capacity, np.float32)
    contact_counts = np.empty(capacity, np.float32)
    crosses_mask_edge = np.empty(capacity, np.bool_)
    count = 0
    tile_start = 0  # All links of a pair start in one tile, so only that tile's borders are searched.
    for position in range(len(labels)):
        tile_start = count if position % _TILE_AREA == 0 else tile_start
        if labels[position] < 0:
            continue
        for channel in (CELL_JOINS_RIGHT, CELL_JOINS_DOWN):
            neighbour = _find_linked_position(prediction, position, channel)
            if neighbour < 0 or labels[neighbour] < 0 or labels[neighbour] == labels[position]:
                continue
            first = min(labels[position], labels[neighbour])
            second = max(labels[position], labels[neighbour])
            border = count - 1
            while border >= tile_start and (fragments[border, 0] != first or fragments[border, 1] != second):
                border -= 1
            if border < tile_start:
                border = count
                count += 1
                fragments[border, 0] = first
                fragments[border, 1] = second
                link_counts[border] = 0
                log_odds_sums[border] = 0
                contact_counts[border] = 0
                crosses_mask_edge[border] = not _is_same_detection(
                    detections, position_cells[position], position_cells[neighbour]
                )
            log_odds = _get_link_log_odds(prediction, position, neighbour, channel)
            is_measured = prediction.cell_features[position, _MEASURED_CHANNEL] > 0
            contact_counts[border] += (
                is_measured and _get_depth_step(prediction, position, channel) < _MAX_CONTACT_STEP
            )
            link_counts[border] += 1
            log_odds_sums[border] += min(max(log_odds, -_MAX_LOG_ODDS), _MAX_LOG_ODDS)
    return Borders(
        fragments[:count],
        link_counts[:count],
        log_odds_sums[:count],
        contact_counts[:count],
        crosses_mask_edge[:count],
    )
