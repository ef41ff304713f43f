from types import SimpleNamespace

import anyio
import orjson

from reconciler.cli.live import rest
from reconciler.kube import pacing
from reconciler.kube.resources import PODS
from reconciler.kube.watch import Watch, WatchState

EVENT = orjson.dumps({"type": "ADDED", "object": {"metadata": {"resourceVersion": "5"}}}) + b"\n"


class Stream:
    def __init__(self):
        self.arrived = EVENT

    async def read(self):
        return self.read_arrived() or await anyio.sleep_forever()

    def read_arrived(self):
        chunk, self.arrived = self.arrived, b""
        return chunk


def read_around_a_decision(idle, burst):
    """How many events are handled (before the controller wakes, when it may decide)."""
    pause, stream, handled = rest.Rest(lambda: idle), Stream(), []
    watch = Watch(None, PODS, SimpleNamespace(put=handled.append), None, None, pause=pause.take)
    watch.state = WatchState.SYNCED

    async def play():
        nonlocal idle
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watch._read, stream, "")
            await anyio.wait_all_tasks_blocked()
            assert pause.resting == idle
            stream.arrived, before, idle = EVENT * burst, len(handled), False
            await pause.end()
            assert not pause.resting
            tasks.cancel_scope.cancel()
            return before, len(handled)

    return anyio.run(play)


def test_all_that_gathered_is_read_before_a_decision(monkeypatch):
    monkeypatch.setattr(rest, "LONGEST", 3600)
    monkeypatch.setattr(pacing, "_TURN", -1)  # The watch gives way after each event.
    assert read_around_a_decision(idle=True, burst=50) == (1, 51)


def test_a_quiet_watch_does_not_hold_up_a_decision(monkeypatch):
    monkeypatch.setattr(rest, "LONGEST", 3600)
    assert read_around_a_decision(idle=True, burst=0) == (1, 1)


def test_a_busy_controller_takes_no_rest():
    assert read_around_a_decision(idle=False, burst=0) == (1, 1)
