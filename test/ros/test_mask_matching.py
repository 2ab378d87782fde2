"""The pairing of frames and masks, on a simulated clock. Times and stamps are in milliseconds here."""

from typing import NamedTuple

import numpy as np
import pytest

from bhg3d_ros.ros.decomposition.mask_matching import MaskMatcher, MatchLimits

SHAPE = (2, 3)
TIMEOUT = 250
FRAME_STAMPS = range(0, 4000, 40)


class Release(NamedTuple):
    stamp: int
    delay: int
    has_mask: bool


def simulate_stream(mask_stamps, mask_delay, frame_stamps=FRAME_STAMPS, stamp_offset=0, mask_shape=SHAPE):
    """Return the matcher and its releases. A frame arrives at its stamp, and a mask `mask_delay` later."""
    releases = []

    def on_release(stamp, mask):
        assert mask is None or (mask == stamp).all()
        releases.append(Release(stamp, now - stamp, mask is not None))

    matcher = MaskMatcher(on_release, lambda: MatchLimits(TIMEOUT / 1e3, 0.005))
    for now in range(-100, frame_stamps[-1] + 1000):
        if now in frame_stamps:
            matcher.add_frame(now, now * 10**6, SHAPE, now / 1e3)
        stamp = now - mask_delay
        if stamp in mask_stamps:
            matcher.add_mask(np.full(mask_shape, stamp), (stamp + stamp_offset) * 10**6, now / 1e3)
        matcher.expire_frames(now / 1e3)
    stamps = [release.stamp for release in releases]
    assert stamps == sorted(set(stamps))
    assert stamps[-1] == frame_stamps[-1]
    assert len(releases) + matcher.skipped_count == len(frame_stamps)
    assert max(release.delay for release in releases) <= TIMEOUT + 1
    return matcher, releases


def get_masked_stamps(releases):
    return [release.stamp for release in releases if release.has_mask]


def test_frames_are_not_delayed_without_masks():
    assert simulate_stream((), 0)[1] == [(stamp, 0, False) for stamp in FRAME_STAMPS]


@pytest.mark.parametrize("delay", [-90, 0, 30, 110, 240])
def test_every_frame_gets_its_mask_once_masks_flow(delay):
    matcher, releases = simulate_stream(FRAME_STAMPS, delay, stamp_offset=3)
    first_index = delay // 40 + 2 if delay >= 0 else 0  # Frames wait from the second mask.
    assert releases[first_index:] == [(stamp, max(delay, 0), True) for stamp in FRAME_STAMPS[first_index:]]
    assert matcher.problem == ""


def test_only_masked_frames_are_released_if_detector_skips_frames():
    mask_stamps = FRAME_STAMPS[::5]
    _, releases = simulate_stream(mask_stamps, 150)
    steady_releases = [release for release in releases if mask_stamps[2] <= release.stamp <= mask_stamps[-1]]
    assert steady_releases == [(stamp, 150, True) for stamp in mask_stamps[2:]]


def test_masks_are_used_if_their_period_exceeds_timeout():
    mask_stamps = FRAME_STAMPS[::15]
    _, releases = simulate_stream(mask_stamps, 100)
    assert get_masked_stamps(releases) == list(mask_stamps[2:])
    assert np.diff([release.stamp + release.delay for release in releases]).max() <= TIMEOUT + 40


def test_isolated_masks_delay_no_frame():
    matcher, releases = simulate_stream(FRAME_STAMPS[10::40], 100)
    assert releases == [(stamp, 0, False) for stamp in FRAME_STAMPS]
    assert "too rarely" in matcher.problem


def test_slow_camera_waits_for_each_mask():
    stamps = range(0, 12000, 3000)
    assert get_masked_stamps(simulate_stream(stamps, 100, stamps)[1]) == list(stamps[1:])


def test_frames_are_not_delayed_after_masks_stop():
    _, releases = simulate_stream(FRAME_STAMPS[:26], 60)
    later_releases = [release for release in releases if release.stamp > 1000]
    assert later_releases[0].stamp + later_releases[0].delay <= 1060 + TIMEOUT + 40
    assert {release.delay for release in later_releases[1:]} == {0}


@pytest.mark.parametrize(
    ("options", "expected_problem"),
    [
        ({"mask_delay": 400}, "a mask came 0.400 s after its frame, and mask_timeout is 0.25 s"),
        (
            {"mask_delay": 60, "stamp_offset": 15},
            "the nearest differs by 0.015 s, and mask_tolerance is 0.005 s",
        ),
        ({"mask_delay": 60, "mask_shape": (3, 2)}, "the mask is 2x3, but the frame is 3x2"),
        ({"mask_delay": -60, "mask_shape": (3, 2)}, "the mask is 2x3, but the frame is 3x2"),
    ],
)
def test_unusable_masks_delay_no_frame_and_are_explained(options, expected_problem):
    matcher, releases = simulate_stream(FRAME_STAMPS, **options)
    assert releases == [(stamp, 0, False) for stamp in FRAME_STAMPS]
    assert expected_problem in matcher.problem


def test_frames_from_before_a_time_reset_are_not_released():
    releases = []
    matcher = MaskMatcher(lambda item, _: releases.append(item), lambda: MatchLimits(1.0, 0.0))
    matcher.expect_masks()
    matcher.add_frame("old", 900, SHAPE, 0.0)
    matcher.add_frame("new", 100, SHAPE, 0.1)
    for stamp in (900, 100):
        matcher.add_mask(np.ones(SHAPE), stamp, 0.2)
    assert releases == ["new"]
