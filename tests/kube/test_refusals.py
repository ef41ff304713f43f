"""When a refusal counts as a missing permission."""

from types import SimpleNamespace

import anyio
import pytest

from reconciler.controller.permissions import ASK_EVERY, Permissions
from reconciler.kube import refusals
from tests.guards.scene import enforcing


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


@pytest.mark.parametrize(("answers", "off"), [("NY", "10"), ("YNNY", "0000"), ("YNNNN", "00001")])
def test_a_method_that_was_allowed_is_turned_off_only_by_a_lasting_denial(monkeypatch, answers, off):
    sim, found = enforcing(moves={"steer": True}), ""

    async def request(*_, **__):
        return {"status": {"allowed": answer == "Y"}}

    permissions = Permissions(SimpleNamespace(request=request), sim.engine)
    for second, answer in enumerate(answers):
        monkeypatch.setattr(refusals, "time", SimpleNamespace(monotonic=lambda at=second: at))
        anyio.run(permissions.update)
        found += str(len(permissions.checks_off()))
        is_in_doubt = answer == "N" and not permissions.checks_off()
        sim.run(1 if is_in_doubt else ASK_EVERY)
    assert found == off
