"""The controller's life as a process: start, signals, and an orderly end."""

import signal
from contextlib import AsyncExitStack
from functools import partial

import anyio
import structlog

from reconciler import __version__
from reconciler.controller.controller import Controller
from reconciler.controller.garbage import return_freed_memory, shorten_collections
from reconciler.controller.once import run_once
from reconciler.controller.options import RunOptions
from reconciler.controller.policy_file import PolicyFile
from reconciler.controller.readings import readings
from reconciler.kube.client import connect
from reconciler.server.https import serve
from reconciler.server.metrics import Metrics
from reconciler.server.tracing import Tracer, tracing

log = structlog.get_logger()


def run_controller(options: RunOptions) -> None:
    with tracing(options.tracing) as tracer:
        return_freed_memory()
        shorten_collections()
        anyio.run(_run, options, tracer)


async def _run(options: RunOptions, tracer: Tracer) -> None:
    """Run until the work ends or a signal comes. A task that dies ends the process."""
    policy_file, metrics = PolicyFile(options.policy_file), Metrics()
    log.info("Starting", version=__version__, once=options.engine.one_pass, dryRun=options.engine.dry_run)
    for warning in options.warnings:
        log.warning("Flag ignored", warning=warning)
    controller: Controller | None = None
    working = anyio.CancelScope()

    def unhealthy() -> str | None:
        return controller.unhealthy() if controller else None

    def unready() -> str | None:
        return controller.informers.unsynced_reason if controller else "connecting"

    async def stop_on_signal() -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            async for number in signals:
                log.info("Stopping", signal=signal.Signals(number).name)
                (working if controller else process.cancel_scope).cancel()

    async with anyio.create_task_group() as process, AsyncExitStack() as stack:
        process.start_soon(stop_on_signal)
        await stack.enter_async_context(serve(options.serving, metrics, unhealthy, unready))
        client = await stack.enter_async_context(connect(options.connection))
        controller = Controller(options, client, policy_file, metrics, tracer)
        metrics.observe(partial(readings, controller))
        if options.status_port:
            from reconciler.controller.status import status_page

            await stack.enter_async_context(status_page(options.status_port, controller))
        async with anyio.create_task_group() as tasks:
            try:
                with working:
                    await controller.load(tasks)
                    await (run_once(controller) if options.engine.one_pass else controller.run(tasks))
            finally:
                await controller.finish()
            tasks.cancel_scope.cancel()
        await stack.aclose()
        process.cancel_scope.cancel()
