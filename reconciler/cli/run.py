"""The `run` command, and `descheduler`, which is the same with upstream's defaults."""

import gc
import mimetypes
import os
import sys
from importlib import import_module
from typing import Any

import click

from reconciler.cli.flags import GoCommand, run_options


@click.command(cls=GoCommand)
@run_options
def run(**flags: Any) -> None:
    """Run the controller: watch the cluster, and evict as soon as the policy calls for it."""
    _start(flags, upstream_defaults=False)


@click.command(cls=GoCommand)
@run_options
def descheduler(**flags: Any) -> None:
    """Evict the pods that the policy calls for. Without --descheduling-interval, make one pass."""
    _start(flags, upstream_defaults=True)


def _start(flags: dict[str, Any], upstream_defaults: bool) -> None:
    gc.disable()  # One collection after the imports is quicker than many during them.
    _import_structlog_alone()
    _import_aiohttp_alone()
    from reconciler.cli.logs import configure_logs
    from reconciler.cli.options import run_options_from
    from reconciler.controller.process import run_controller

    gc.enable()
    options = run_options_from(flags, upstream_defaults=upstream_defaults)
    configure_logs(flags)
    run_controller(options)


def _import_structlog_alone() -> None:
    """Import structlog without rich and greenlet. They take 8 MiB, for features that we do not use."""
    hidden = [name for name in ("rich", "greenlet") if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        import_module("structlog")
    finally:
        for name in hidden:
            del sys.modules[name]


def _import_aiohttp_alone() -> None:
    """Import aiohttp without the system's certificates and file types, which it reads and we never use."""
    mimetypes.knownfiles.clear()
    given = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    try:
        import_module("aiohttp")
    finally:
        if given is None:
            del os.environ["SSL_CERT_FILE"]
        else:
            os.environ["SSL_CERT_FILE"] = given
