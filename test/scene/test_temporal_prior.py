"""The previous frame's objects count as evidence only for the fragments that they showed."""

import numpy as np
import pytest

from bhg3d_ros.scene.segmentation import group_statistics as column
from bhg3d_ros.scene.segmentation.temporal_prior import TemporalPrior

CENTROIDS = np.array([(0.0, 0.0, 0.5), (0.05, 0.0, 0.7), (0.3, 0.0, 0.5)])
CELL_COUNTS = np.array([2000, 200, 0])


def compute_pair_log_odds(previous_clouds):
    statistics = np.zeros((len(CENTROIDS), column.COLUMN_COUNT))
    statistics[:, column.COUNT] = CELL_COUNTS
    statistics[:, column.POINT : column.POINT + 3] = CENTROIDS * CELL_COUNTS[:, None]
    prior = TemporalPrior(statistics, previous_clouds, np.eye(4))
    return prior.compute_log_odds(np.array([(0, 1)]), np.arange(len(CENTROIDS)))[0]


@pytest.mark.filterwarnings("error")
def test_fragment_that_was_mostly_hidden_is_not_tied_to_its_previous_object():
    joined = compute_pair_log_odds([np.repeat(CENTROIDS[:2], (2000, 200), axis=0)])
    emerging = compute_pair_log_odds([np.repeat(CENTROIDS[:2], (2000, 20), axis=0)])
    separate = compute_pair_log_odds([np.tile(CENTROIDS[0], (2000, 1)), np.tile(CENTROIDS[1], (200, 1))])
    assert joined > 2
    assert 0 <= emerging < joined / 3
    assert separate < -joined
