import asyncio
import base64
from contextlib import asynccontextmanager

import pytest

from reconciler.kube.prometheus import Prometheus
from reconciler.kube.proxies import proxy_for
from reconciler.kube.usage import UsageError

pytestmark = pytest.mark.usefixtures("serve")  # It clears the environment's proxies.


@asynccontextmanager
async def tunnel(port, requests):
    """A CONNECT proxy that leads to one loopback port, whichever host is asked for."""

    async def copy(reader, writer):
        try:
            while chunk := await reader.read(65536):
                writer.write(chunk)
        finally:
            writer.close()

    async def handle(reader, writer):
        requests.append((await reader.readuntil(b"\r\n\r\n")).decode())
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer), return_exceptions=True)

    listener = await asyncio.start_server(handle, "127.0.0.1", 0)
    yield f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    listener.close()


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("", "localhost 127.0.0.2:6443 [::1]", "api.test 10.0.0.1"),
        ("a.test, * ,b.test", "api.test 10.0.0.1", ""),
        ("example.test", "example.test a.example.test:8443 EXAMPLE.test", "badexample.test"),
        (".svc,*.Example.test", "prometheus.svc:9090 a.b.example.test", "svc example.test"),
        ("api.test:443,*.b.test:6443", "api.test api.test:443 a.b.test:6443", "api.test:6443 a.b.test"),
        ("10.0.0.0/8,fd00::1/8", "10.96.0.1:443 [fd00::2]", "11.0.0.1 [fe00::1] 10.test"),
        ("10.0.0.1:443,[fd00::1]:443,fd00::2", "10.0.0.1 [fd00::1] [fd00:0::2]:1", "10.0.0.1:1 [fd00::1]:1"),
        (",:443,[]:443,.1,a/b,*test", "", "api.test api.test. 10.0.0.1"),
    ],
)
def test_no_proxy_is_read_as_in_go(monkeypatch, no_proxy, direct, proxied):
    monkeypatch.setenv("https_proxy", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", no_proxy)
    expected = dict.fromkeys(direct.split()) | dict.fromkeys(proxied.split(), "http://proxy.test:3128")
    assert {host: proxy_for(f"https://{host}") for host in expected} == expected


def test_upper_case_wins_and_each_scheme_has_its_variable(monkeypatch):
    settings = {
        "HTTPS_PROXY": "http://upper",
        "https_proxy": "http://lower",
        "NO_PROXY": "a",
        "no_proxy": "b",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    assert [proxy_for(url) for url in ("https://a", "https://b", "http://b")] == [None, "http://upper", None]


def test_the_kubeconfigs_proxy_wins_over_the_environments(loop, serve, monkeypatch):
    server, by_file, by_variable = serve(names=["api.test"]), [], []
    monkeypatch.setenv("HTTPS_PROXY", loop.enter(tunnel(server.port, by_variable)))
    loop.connect(server.kubeconfig({"token": "s3cret"}, server="https://api.test"))
    proxy = {"proxy-url": f"http://me:pw@{loop.enter(tunnel(server.port, by_file))}"}
    monkeypatch.setenv("NO_PROXY", "*")
    loop.connect(server.kubeconfig({"token": "s3cret"}, server="https://api.test:6443", **proxy))
    [first], [second] = by_variable, by_file
    assert first.startswith("CONNECT api.test:443 ")
    assert second.startswith("CONNECT api.test:6443 ")
    assert f"Proxy-Authorization: Basic {base64.b64encode(b'me:pw').decode()}" in second
    assert "s3cret" not in first + second
    assert [request.authorization for request in server.requests] == ["Bearer s3cret"] * 2


@pytest.mark.parametrize(
    ("proxy", "cause"),
    [
        ("socks5://me:s3cret@127.0.0.1:{port}", "names a socks5 proxy"),
        ("socks5h://me:s3cret@127.0.0.1:{port}", "names a socks5h proxy"),
        ("ftp://me:s3cret@127.0.0.1:{port}", "is not a valid"),
        ("http://me:s3cret/@127.0.0.1:{port}", "is not a valid"),
    ],
)
def test_a_proxy_that_cannot_be_used_is_refused_by_name(loop, server, monkeypatch, proxy, cause):
    proxy = proxy.format(port=server.port)
    assert f"proxy-url {cause}" in loop.refusal(server.kubeconfig({}, **{"proxy-url": proxy}))
    monkeypatch.setenv("HTTPS_PROXY", proxy)
    assert f"HTTPS_PROXY {cause}" in loop.refusal(server.kubeconfig({}, server="https://api.test"))
    client = loop.connect(server.kubeconfig({}))  # Loopback needs no proxy.
    with pytest.raises(UsageError, match=f"HTTPS_PROXY {cause}") as caught:
        loop.call(loop.enter(Prometheus(client, "https://prometheus.test", None)).query, "up")
    assert "s3cret" not in str(caught.value)
