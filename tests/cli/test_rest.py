import anyio

from reconciler.cli.live import rest


def test_pod_events_gather_only_while_idle_and_are_read_before_a_decision(monkeypatch):
    monkeypatch.setattr(rest, "LONGEST", 3600)
    idle, order = False, []
    pause = rest.Rest(lambda: idle)

    async def watch():
        await pause.take()
        order.append("read")

    async def play():
        nonlocal idle
        await watch()
        idle = True
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watch)
            await anyio.wait_all_tasks_blocked()
            assert pause.resting and order == ["read"]
            await pause.end()
            order.append("decide")

    anyio.run(play)
    assert order == ["read", "read", "decide"]
