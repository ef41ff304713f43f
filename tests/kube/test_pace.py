"""When a list from the server's cache is given up for one in pages."""

import pytest

from reconciler.kube.listing import Pace


def given_up_at(seconds_needed, slow):
    """In the `slow` seconds, a tenth as much is read."""
    pace, left = Pace(0), seconds_needed * 10
    for now in range(1, 200):
        left -= 1 if now in slow else 10
        if left <= 0:
            return None
        if pace.is_too_slow(left, now):
            return now
    raise AssertionError("It never ended")


@pytest.mark.parametrize(
    ("needed", "slow", "at"),
    [
        (20, (), None),
        (50, range(8), None),
        (35, range(20), None),
        (45, range(22, 36), None),
        (70, (), 28),
        (200, range(6), 28),
    ],
)
def test_a_list_is_given_up_early_only_if_it_cannot_end_within_a_minute(needed, slow, at):
    assert given_up_at(needed, slow) == at
