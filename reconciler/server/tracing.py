"""OpenTelemetry traces. The SDK and gRPC are large, and are imported only when there is a collector."""

import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import structlog

from reconciler import __version__
from reconciler.model.errors import UserError

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

log = structlog.get_logger()

# A dead collector may delay the exit by this long.
_FLUSH_SECONDS = 2


@dataclass(frozen=True)
class TraceSettings:
    """The collector that gets traces, and how they are labelled and sampled."""

    endpoint: str | None = None
    ca_file: Path | None = None
    service_name: str = "descheduler"
    service_namespace: str | None = None
    sample_rate: float = 1.0
    optional: bool = False  # Run without traces instead of raising UserError.


class Tracer:
    """A recorder of spans."""

    def __init__(self, provider: "TracerProvider | None" = None) -> None:
        self._tracer = provider.get_tracer("reconciler", __version__) if provider else None

    def span(self, name: str, seconds: float, attributes: Mapping[str, str | int | float | bool]) -> None:
        """Record a span that has just ended. Never waits: spans that cannot be sent are dropped."""
        if self._tracer is not None:
            end = time.time_ns()
            start = end - int(max(seconds, 0) * 1e9)
            self._tracer.start_span(name, attributes=attributes, start_time=start).end(end)


@contextmanager
def tracing(settings: TraceSettings) -> Iterator[Tracer]:
    provider = None
    if settings.endpoint:
        try:
            provider = _provider(settings.endpoint, settings)
        except UserError as error:
            if not settings.optional:
                raise
            log.warning("Running without traces", why=str(error))
    try:
        yield Tracer(provider)
    finally:
        if provider:
            # The SDK's shutdown takes no timeout, and retries every batch that is left.
            flush = Thread(target=provider.shutdown, daemon=True)
            flush.start()
            flush.join(_FLUSH_SECONDS)


def _check_endpoint(endpoint: str) -> None:
    try:
        url = urlsplit(endpoint if "://" in endpoint else f"//{endpoint}")
        usable = url.hostname and url.port and url.username is None and url.scheme in ("", "http", "https")
    except ValueError:
        usable = False
    if not usable:
        raise UserError("--otel-collector-endpoint must be HOST:PORT")


def _read_ca(path: Path) -> bytes:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
        return path.read_bytes()
    except ssl.SSLError:
        raise UserError(f"--otel-transport-ca-cert: {path} is not a PEM certificate") from None
    except OSError as error:
        raise UserError(f"--otel-transport-ca-cert: cannot read {path}: {error.strerror}") from None


def _provider(endpoint: str, settings: TraceSettings) -> "TracerProvider":
    _check_endpoint(endpoint)
    ca = _read_ca(settings.ca_file) if settings.ca_file else None

    import grpc  # type: ignore[import-untyped]
    from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.sdk.trace.sampling import TraceIdRatioBased

    service = {"service.name": settings.service_name, "service.version": __version__}
    if settings.service_namespace:
        service["service.namespace"] = settings.service_namespace
    provider = TracerProvider(
        sampler=TraceIdRatioBased(settings.sample_rate),
        resource=Resource.create(service),
        shutdown_on_exit=False,
    )
    exporter = OTLPSpanExporter(
        endpoint, insecure=ca is None, credentials=grpc.ssl_channel_credentials(ca) if ca else None
    )
    provider.add_span_processor(BatchSpanProcessor(exporter))
    return provider
