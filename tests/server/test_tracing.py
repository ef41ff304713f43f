import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from structlog.testing import capture_logs

from reconciler.model.errors import UserError
from reconciler.server.tracing import TraceSettings, tracing
from tests.server.certificates import write_pair


@contextmanager
def collector(pair=None):
    received = []

    class Service(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            received.extend(request.resource_spans)
            return trace_service_pb2.ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Service(), server)
    if pair:
        credentials = grpc.ssl_server_credentials([(pair.key.read_bytes(), pair.cert.read_bytes())])
        port = server.add_secure_port("127.0.0.1:0", credentials)
    else:
        port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"localhost:{port}", received
    finally:
        server.stop(None).wait()


def strings(attributes):
    return {item.key: item.value.string_value for item in attributes}


@pytest.mark.parametrize("secure", [False, True])
def test_span_reaches_the_collector(tmp_path, secure):
    pair = write_pair(tmp_path, "localhost") if secure else None
    with (
        collector(pair) as (endpoint, received),
        tracing(TraceSettings(endpoint, pair and pair.cert, "mover", "ops")) as tracer,
    ):
        tracer.span("evict", 1.5, {"pod": "web-1"})
    [batch] = received
    [span] = batch.scope_spans[0].spans
    assert (span.name, strings(span.attributes)) == ("evict", {"pod": "web-1"})
    assert span.end_time_unix_nano - span.start_time_unix_nano == 1_500_000_000
    service = strings(batch.resource.attributes)
    assert (service["service.name"], service["service.namespace"]) == ("mover", "ops")


def test_sample_rate_decides_what_is_sent():
    with collector() as (endpoint, received):
        for rate in (0, 1):
            with tracing(TraceSettings(endpoint, sample_rate=rate)) as tracer:
                tracer.span(f"rate {rate}", 0, {})
    assert [span.name for batch in received for span in batch.scope_spans[0].spans] == ["rate 1"]


def test_bad_settings_are_an_error_or_a_warning(tmp_path):
    (tmp_path / "junk").write_text("junk")
    for settings, says in (
        (TraceSettings("127.0.0.1"), "must be HOST:PORT"),
        (TraceSettings("127.0.0.1:port"), "must be HOST:PORT"),
        (TraceSettings("127.0.0.1:1", tmp_path / "gone"), "No such file"),
        (TraceSettings("127.0.0.1:1", tmp_path / "junk"), "not a PEM certificate"),
    ):
        with pytest.raises(UserError, match=says), tracing(settings):
            pass
        with capture_logs() as logs, tracing(replace(settings, optional=True)) as tracer:
            tracer.span("evict", 0, {})
        assert says in logs[0]["why"]


def test_nothing_is_imported_without_a_collector():
    code = """
import sys
from reconciler.server.tracing import TraceSettings, tracing
with tracing(TraceSettings()) as tracer:
    tracer.span("evict", 1, {})
print([name for name in sys.modules if name.startswith(("opentelemetry", "grpc"))])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
