import http.client
import socket
import ssl
import tempfile
from contextlib import contextmanager
from dataclasses import replace

import pytest
from anyio.from_thread import start_blocking_portal
from cryptography import x509
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption

from reconciler.model.errors import UserError
from reconciler.server.https import Serving, serve
from reconciler.server.metrics import Metrics
from reconciler.server.tls import CIPHER_SUITES, KeyPair, TlsSettings
from tests.server.certificates import write_pair


@contextmanager
def running(alive=lambda: None, ready=lambda: None, port=None, **settings):
    if port is None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
    server = serve(Serving("127.0.0.1", port, **settings), Metrics(), alive, ready)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(server):
        yield port


def client(newest=ssl.TLSVersion.TLSv1_3):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    context.maximum_version = newest
    return context


def get(port, path):
    connection = http.client.HTTPSConnection("127.0.0.1", port, context=client())
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def handshake(port, context=None, host=None):
    """The served certificate's common name, and the cipher."""
    with (context or client()).wrap_socket(
        socket.create_connection(("127.0.0.1", port)), server_hostname=host
    ) as tls:
        subject = x509.load_der_x509_certificate(tls.getpeercert(binary_form=True)).subject
        return subject.rfc4514_string().removeprefix("CN="), tls.cipher()[0]


def test_probes_give_the_reason():
    problems = {"ready": "listing pods"}
    with running(lambda: problems.get("alive"), lambda: problems.get("ready")) as port:
        assert get(port, "/healthz") == (200, "ok")
        assert get(port, "/readyz") == (503, "listing pods")
        problems = {"alive": "stuck"}
        assert get(port, "/readyz") == (200, "ok")
        for path in ("/healthz", "/healthz/Descheduler", "/livez"):
            assert get(port, path) == (503, "stuck")


def test_metrics_can_be_turned_off():
    with running() as port:
        assert "\ndescheduler_synced 0.0\n" in get(port, "/metrics")[1]
    with running(metrics=False) as port:
        assert get(port, "/metrics")[0] == 404


def test_port_zero_sets_nothing_up(tmp_path):
    missing = TlsSettings(KeyPair(tmp_path / "no.crt", tmp_path / "no.key"))
    with pytest.raises(UserError), running(tls=missing):
        pass
    with running(port=0, tls=missing):
        pass


def test_generated_certificate_needs_no_disk(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with running() as port:
        assert handshake(port)[0] == "descheduler"


def test_busy_port_is_an_error_unless_shared_and_is_free_afterwards():
    with running(share_port=True) as port:
        with pytest.raises(UserError, match=f"port {port}: Address already in use"), running(port=port):
            pass
        with running(port=port, share_port=True):
            assert get(port, "/healthz")[0] == 200
    with running(port=port):
        assert get(port, "/healthz")[0] == 200


def test_rotated_certificate_is_served_once_it_is_whole(tmp_path):
    pair, new = write_pair(tmp_path, "old"), write_pair(tmp_path, "new")
    with running(tls=TlsSettings(pair)) as port:
        assert handshake(port)[0] == "old"
        new.cert.replace(pair.cert)
        assert handshake(port)[0] == "old"
        new.key.replace(pair.key)
        assert handshake(port)[0] == "new"


def test_host_name_picks_the_certificate(tmp_path):
    named = (
        replace(write_pair(tmp_path, "wild"), names=("*.test",)),
        write_pair(tmp_path, "a.test"),
        write_pair(tmp_path, "b.test"),
        replace(write_pair(tmp_path, "spelt"), names=("b.test",)),
    )
    with running(tls=TlsSettings(named=named)) as port:
        served = [handshake(port, host=host)[0] for host in ("A.test", "b.test", "c.test", "other", None)]
    assert served == ["a.test", "spelt", "wild", "descheduler", "descheduler"]


def test_bad_certificate_names_the_file(tmp_path):
    one, two = write_pair(tmp_path, "one"), write_pair(tmp_path, "two")
    for pair, says in (
        (KeyPair(one.cert, tmp_path / "gone"), "gone: No such file"),
        (KeyPair(one.key, one.key), "one.key is not a PEM certificate"),
        (KeyPair(one.cert, two.key), "two.key is not the unencrypted PEM key of"),
        (write_pair(tmp_path, "locked", BestAvailableEncryption(b"x")), "locked.key is not the unencrypted"),
    ):
        with pytest.raises(UserError, match=says), running(tls=TlsSettings(pair)):
            pass


def test_every_cipher_suite_has_a_name_that_openssl_knows():
    context = client()
    for name in filter(None, CIPHER_SUITES.values()):
        context.set_ciphers(name)
        assert name in [cipher["name"] for cipher in context.get_ciphers()]


def test_version_cipher_and_curve_are_enforced():
    old, other_curve = client(ssl.TLSVersion.TLSv1_2), client()
    other_curve.set_ecdh_curve("prime256v1")
    with running(tls=TlsSettings(cipher_suites=("TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",))) as port:
        assert handshake(port, old)[1] == "ECDHE-RSA-AES128-GCM-SHA256"
    for settings, refused in (
        (TlsSettings(require_tls13=True), old),
        (TlsSettings(cipher_suites=("TLS_AES_128_GCM_SHA256",)), old),
        (TlsSettings(curve="X25519"), other_curve),
    ):
        with running(tls=settings) as port:
            assert get(port, "/healthz")[0] == 200
            with pytest.raises((ssl.SSLError, ConnectionError)):
                handshake(port, refused)
