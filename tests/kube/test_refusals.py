"""When a refusal counts as a missing permission."""

from types import SimpleNamespace

import pytest

from reconciler.kube import refusals


@pytest.mark.parametrize(
    ("events", "counts"),
    [
        ("RIRRRR", [True, False, False, False, True]),
        ("ARRRR", [False, False, False, True]),
        ("ARRRARRR", [False] * 6),
        ("ARRRIRRRR", [False] * 6 + [True]),
    ],
)
def test_after_the_first_answer_only_three_seconds_of_refusals_in_a_row_count(monkeypatch, events, counts):
    """Each event takes a second: allowed, refused or interrupted."""
    found, row = [], refusals.Refusals()
    for second, event in enumerate(events):
        monkeypatch.setattr(refusals, "time", SimpleNamespace(monotonic=lambda at=second: at))
        if event == "R":
            found.append(row.refused())
        elif event == "A":
            row.allowed()
        else:
            row.interrupted()
    assert found == counts
