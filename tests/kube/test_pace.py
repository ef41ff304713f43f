"""When a list from the server's cache is given up for one in pages."""

import pytest

from reconciler.kube.listing import Pace


def given_up_at(seconds_needed, slow_start=0):
    """In the first `slow_start` seconds, a tenth as much is read."""
    pace, left = Pace(0), seconds_needed * 10
    for now in range(1, 200):
        left -= 1 if now <= slow_start else 10
        if left <= 0:
            return None
        if pace.is_too_slow(left, now):
            return now
    raise AssertionError("It never ended")


@pytest.mark.parametrize(
    ("needed", "slow_start", "at"), [(20, 0, None), (50, 7, None), (70, 0, 14), (200, 5, 14)]
)
def test_a_list_is_given_up_early_only_if_it_cannot_end_within_a_minute(needed, slow_start, at):
    assert given_up_at(needed, slow_start) == at
