"""Health and metrics over HTTPS, on upstream's port and paths."""

import ipaddress
import os
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import anyio
from aiohttp import web
from aiohttp.typedefs import Handler

from reconciler.model.errors import UserError
from reconciler.server.metrics import Metrics
from reconciler.server.tls import TlsSettings, generate_certificate, server_context

# A check returns None when all is well, and otherwise the reason.
Check = Callable[[], str | None]


@dataclass(frozen=True)
class Serving:
    """The settings of the server for health and metrics."""

    address: str = "0.0.0.0"
    port: int = 10258  # With 0, nothing is served.
    metrics: bool = True
    share_port: bool = False
    tls: TlsSettings = field(default_factory=TlsSettings)


@asynccontextmanager
async def serve(serving: Serving, metrics: Metrics, alive: Check, ready: Check) -> AsyncIterator[None]:
    if serving.port == 0:
        yield
        return
    try:
        context = server_context(serving.tls)
    except UserError as error:
        raise UserError(f"cannot serve HTTPS: {error}") from None

    app = web.Application()
    for path in ("/healthz", "/healthz/Descheduler", "/livez"):
        app.router.add_get(path, _probe(alive))
    app.router.add_get("/readyz", _probe(ready))
    if serving.metrics:
        app.router.add_get("/metrics", _scrape(metrics))

    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)

    async def accept(listener: socket.socket) -> None:
        if not serving.tls.default:
            await generate_certificate(context, serving.tls)
        await web.SockSite(runner, listener, ssl_context=context).start()

    with _listen(serving) as listener:
        try:
            await runner.setup()
            # The caller does not wait for a new certificate. Early clients do, in the socket's queue.
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(accept, listener)
                yield
                tasks.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                await runner.cleanup()


def _listen(serving: Serving) -> socket.socket:
    address = ipaddress.ip_address(serving.address)
    # As in Go, 0.0.0.0 and :: both mean every address of both families.
    both = address.is_unspecified and socket.has_dualstack_ipv6()
    try:
        return socket.create_server(
            ("" if address.is_unspecified else serving.address, serving.port),
            family=socket.AF_INET6
            if both or (address.version == 6 and not address.is_unspecified)
            else socket.AF_INET,
            dualstack_ipv6=both,
            reuse_port=serving.share_port,
        )
    except OSError as error:
        raise UserError(
            f"cannot listen on {serving.address} port {serving.port}: {os.strerror(error.errno or 0)}. "
            "Change --bind-address or --secure-port; --secure-port=0 serves nothing."
        ) from None


def _probe(check: Check) -> Handler:
    async def answer(_: web.Request) -> web.Response:
        reason = check()
        return web.Response(text="ok") if reason is None else web.Response(status=503, text=reason)

    return answer


def _scrape(metrics: Metrics) -> Handler:
    # The port is open to anyone: however many ask, only one thread competes with the decisions.
    turn = anyio.Lock()

    async def answer(_: web.Request) -> web.Response:
        async with turn:
            body = await metrics.render()
        response = web.Response(
            body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        )
        response.enable_compression()
        return response

    return answer
