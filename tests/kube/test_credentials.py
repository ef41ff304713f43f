import base64
import json
import os
import subprocess
import sys
import tempfile

import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from structlog.testing import capture_logs

from reconciler.kube import credentials
from reconciler.kube.errors import ApiError
from reconciler.kube.prometheus import Prometheus

USER = {"token": "s3cret"}
PLUGIN = {"apiVersion": "client.authentication.k8s.io/v1", "command": "./absent"}


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def embedded(certificate, key):
    return {"client-certificate-data": encoded(certificate), "client-key-data": encoded(key)}


def reload(loop, client, server):
    """A 401 that lasts makes the client load its credentials again."""
    server.answer = lambda _: (401, {})
    with pytest.raises(ApiError, match="401"):
        loop.call(client.request, "GET", "/version")
    server.answer = lambda _: (200, {})
    return server.requests[-1]


@pytest.fixture
def in_pod(server, monkeypatch):
    (server.ca_file.parent / "token").write_text("of-the-pod")
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", server.ca_file.parent)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.port))


@pytest.mark.parametrize(
    "user",
    [
        USER,
        {"tokenFile": "ca.crt"},
        {"username": "a", "password": "s3cret"},
        {"exec": PLUGIN},
        {"auth-provider": {"name": "oidc", "config": {"id-token": "s3cret"}}},
    ],
)
def test_an_http_server_gets_no_credentials(loop, serve, user):
    server = serve("http")
    path = server.kubeconfig(user | {"as": "nobody"})
    loop.connect(path)
    assert (server.requests[0].authorization, server.requests[0].headers["Impersonate-User"]) == (
        None,
        "nobody",
    )
    server.answer = lambda _: (401, {})
    assert "sent only over https" in loop.refusal(path)


def test_an_intermediate_is_enough_as_authority_everywhere(loop, server, in_pod):
    loop.connect(server.kubeconfig(USER))
    commented = encoded(f"# Autorité\n{server.ca_file.read_text()}")
    loop.connect(
        server.kubeconfig(USER, **{"certificate-authority": None, "certificate-authority-data": commented})
    )
    client = loop.connect(None)
    server.answer = lambda _: (200, {"status": "success", "data": {"resultType": "vector", "result": []}})
    assert loop.call(loop.enter(Prometheus(client, server.url, None)).query, "up") == {}
    sent = [request.authorization for request in server.requests]
    assert sent == ["Bearer s3cret"] * 2 + ["Bearer of-the-pod"] * 2


def test_the_server_is_verified_unless_the_kubeconfig_says_otherwise(loop, serve):
    server = serve(names=["api.test"])
    assert "mismatch" in loop.refusal(server.kubeconfig(USER))
    assert "certificate verify failed" in loop.refusal(
        server.kubeconfig(USER, **{"certificate-authority": ""})
    )
    assert server.requests == []
    loop.connect(server.kubeconfig(USER, **{"tls-server-name": "api.test"}))
    loop.connect(server.kubeconfig(USER, **{"certificate-authority": "", "insecure-skip-tls-verify": True}))
    assert len(server.requests) == 2


def test_a_pod_reaches_an_ipv6_service_and_names_what_it_lacks(loop, server, in_pod, monkeypatch):
    server.ca_file.unlink()
    assert f"service account: cannot read {server.ca_file}" in loop.refusal(None)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    assert credentials.find_source(None, None).host == f"https://[::1]:{server.port}"
    monkeypatch.delenv("KUBERNETES_SERVICE_PORT")
    assert "KUBERNETES_SERVICE_PORT is not set" in loop.refusal(None)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has files in memory")
def test_an_embedded_key_needs_no_folder_to_write_in(loop, server, tmp_path, monkeypatch):
    path = server.kubeconfig(embedded(*server.issue("alice")))
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
        loop.connect(path)
    assert server.requests[0].client == "alice"
    assert not any("memfd:pem" in os.path.realpath(f"/dev/fd/{each}") for each in os.listdir("/dev/fd"))


def test_rotated_certificate_files_are_used_and_a_broken_pair_is_not(loop, server):
    def write(*pair):
        for name, text in zip(("tls.crt", "tls.key"), pair, strict=True):
            (server.ca_file.parent / name).write_text(text)

    write(*server.issue("old"))
    client = loop.connect(server.kubeconfig({"client-certificate": "tls.crt", "client-key": "tls.key"}))
    write(server.issue("new")[0], server.issue("other")[1])
    with capture_logs() as logs:
        assert reload(loop, client, server).client == "old"
    assert "KEY_VALUES_MISMATCH" in logs[0]["error"]
    write(*server.issue("new"))
    assert reload(loop, client, server).client == "new"


def test_an_encrypted_key_is_refused_without_a_prompt(loop, server):
    certificate, key = server.issue("alice")
    locked = serialization.load_pem_private_key(key.encode(), None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"s3cret"),
    )
    assert "key is encrypted" in loop.refusal(server.kubeconfig(embedded(certificate, locked.decode())))


def test_the_token_file_wins_and_the_inline_token_stands_in_until_it_is_read(loop, server):
    file = server.ca_file.parent / "token"
    client = loop.connect(server.kubeconfig({"token": "inline", "tokenFile": "token"}))
    assert server.requests[0].authorization == "Bearer inline"
    file.write_text("filed\n")
    assert reload(loop, client, server).authorization == "Bearer filed"
    file.unlink()
    assert reload(loop, client, server).authorization == "Bearer filed"


def test_the_context_is_fixed_at_the_start(loop, server):
    client = loop.connect(server.kubeconfig({"token": "first"}))
    server.kubeconfig({"token": "second"})
    assert reload(loop, client, server).authorization == "Bearer first"


def test_a_path_prefix_a_password_and_no_compression_reach_the_server(loop, server):
    cluster = {"server": f"{server.url}/k8s/c-1/?x=1", "disable-compression": True}
    loop.connect(server.kubeconfig({"username": "a", "password": "b:c", "exec": None}, **cluster))
    [request] = server.requests
    assert (request.target, request.authorization) == ("/k8s/c-1/version", f"Basic {encoded('a:b:c')}")
    assert request.headers["Accept-Encoding"] == "identity"
    with_password = server.url.replace("//", "//a:s3cret@")
    assert "has a user in it" in loop.refusal(server.kubeconfig(USER, server=with_password))


def test_the_api_server_sees_all_that_is_impersonated(loop, kubeconfig, sandbox):
    extra = {"example.test/scopes": ["read", "write"], "100%": ["yes"]}
    user = {"as": "alice", "as-uid": "u-1", "as-groups": ["a", "b"], "as-user-extra": extra}
    client = loop.connect(kubeconfig(user | {"token": sandbox.token}, server=sandbox.url))
    review = loop.call(client.request, "POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body={})
    groups = ["a", "b", "system:authenticated"]
    assert review["status"]["userInfo"] == {
        "username": "alice",
        "uid": "u-1",
        "groups": groups,
        "extra": extra,
    }


def test_the_variables_files_are_merged_and_each_keeps_its_own_folder(loop, server, tmp_path, monkeypatch):
    files = {
        "empty": "",
        "comment": "# nothing\n",
        "first": "users: [{name: config, user: {tokenFile: token}}]\ncontexts: null\ncurrent-context: ''",
        "last": "current-context: other",
        "token": "of-the-first",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    paths = ["empty", "", "missing", "comment", "first", str(server.kubeconfig(USER)), "last"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setenv("KUBECONFIG", ":".join(paths))
    loop.connect(None)
    assert server.requests[0].authorization == "Bearer of-the-first"
    (tmp_path / "last").write_text("users: [s3cret")
    assert "kubeconfig last is not valid YAML" in loop.refusal(None)


@pytest.mark.parametrize("merged", [False, True])
@pytest.mark.parametrize(
    "write",
    [
        lambda config: json.dumps(config, indent="\t"),
        lambda config: f"---\n{yaml.safe_dump(config)}---\n",
        lambda config: yaml.safe_dump(config).replace("'", ""),
    ],
    ids=["tabs", "separators", "unquoted"],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_kubeconfig_is_read_as_kubectl_reads_it(loop, server, tmp_path, write, merged, encoding):
    path = server.kubeconfig({"username": "2024-01-01", "password": "12:30"})
    newline = "\n" if encoding == "utf-8" else "\r\n"
    path.write_text(write(yaml.safe_load(path.read_text())), encoding, newline=newline)
    (other := tmp_path / "other").write_text("kind: Config")
    loop.connect(f"{other}:{path}" if merged else path)
    assert server.requests[0].authorization == f"Basic {encoded('2024-01-01:12:30')}"


def test_the_flag_names_one_file_even_with_a_colon(loop, server):
    path = server.kubeconfig(USER)
    assert loop.connect(path.rename(path.with_name("arn:aws:eks"))).host == server.url


def test_merging_kubeconfigs_does_not_load_the_client_library(server, tmp_path):
    code = (
        "import sys; from reconciler.kube.client import find_source;"
        "print(find_source(sys.argv[1], None).host, 'kubernetes_asyncio' in sys.modules)"
    )
    (other := tmp_path / "other").write_text("kind: Config")
    files = f"{other}:{server.kubeconfig(USER)}"
    output = subprocess.check_output([sys.executable, "-c", code, files], text=True)
    assert output == f"{server.url} False\n"


@pytest.mark.parametrize(
    ("user", "cluster", "cause"),
    [
        ("s3cret", {}, 'user "config": Input should be a mapping'),
        ({"token": ["s3cret"]}, {}, 'user "config": token: Input should be a valid string'),
        ({"tokenFile": "absent"}, {}, "absent: No such file"),
        ({"tokenFile": os.devnull}, {}, "is empty"),
        ({"as-groups": ["a"]} | USER, {}, "need `as`"),
        ({"as-uid": "1"} | USER, {}, "need `as`"),
        ({"as": "a\nb"}, {}, "line break"),
        ({"client-key-data": "s3cret!"}, {}, "client-key-data: Value error"),
        ({"client-certificate": "ca.crt"}, {}, "neither client-key nor"),
        (embedded("s3cret", "s3cret"), {}, "not a usable PEM pair"),
        ({"auth-provider": {"name": "gcp"}}, {}, '"gcp" is not supported; use an exec plugin'),
        ({"auth-provider": {"name": "oidc"}, "exec": PLUGIN}, {}, "both exec and auth-provider"),
        (USER, {"insecure-skip-tls-verify": True}, "both a certificate authority and"),
        (USER, {"certificate-authority": os.devnull}, "not a list of PEM certificates"),
        (USER, {"server": "https://127.0.0.1:s3cret"}, "not a valid http or https URL"),
    ],
)
def test_a_bad_entry_is_refused_by_its_cause(loop, server, user, cluster, cause):
    assert cause in loop.refusal(server.kubeconfig(user, **cluster))
    assert server.requests == []
