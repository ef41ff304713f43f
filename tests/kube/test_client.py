import sys
import time

import pytest

from reconciler.kube import credentials
from reconciler.kube.errors import ApiError
from reconciler.sandbox import free_port
from reconciler.sandbox.certificates import Authority
from tests.support.wait import wait_until

NODES = "/api/v1/nodes"
SECRET = "s3cret-token"


def test_a_bad_connection_gets_one_message_without_the_credential(loop, kubeconfig, tmp_path):
    refusal = loop.refusal  # It fails if the message shows SECRET.

    def text(content):
        (tmp_path / "text").write_text(content)
        return tmp_path / "text"

    user = {"token": SECRET}
    assert "does not exist" in refusal(tmp_path / "missing")
    assert "cannot read" in refusal(tmp_path)
    assert "not valid YAML (line 2)" in refusal(text(f"users:\n- {{token: {SECRET}]"))
    for content in ("", "words", "[1]", f"users: [{{token: {SECRET}}}]\ncontexts: [{{token: {SECRET}}}]"):
        assert "does not hold clusters" in refusal(text(content))
    assert 'no context "prod"; its contexts are: config' in refusal(kubeconfig(user), "prod")
    assert "gives no server" in refusal(kubeconfig(user, server=""))
    assert "cannot reach" in refusal(kubeconfig(user, server=f"https://127.0.0.1:{free_port()}"))
    assert "HTTP 401" in refusal(kubeconfig(user))
    assert "line break" in refusal(kubeconfig({"token": f"{SECRET}\nmore"}))
    stranger = str(Authority(tmp_path).file)
    assert "certificate verify failed" in refusal(kubeconfig(user, **{"certificate-authority": stranger}))
    assert "certificates" in refusal(kubeconfig(user, **{"certificate-authority": str(text("words"))}))
    plugin = {"apiVersion": "v1", "command": str(tmp_path / "absent-plugin")}
    assert "absent-plugin" in refusal(kubeconfig({"exec": plugin}))
    assert "exec.env.0.name: Field required" in refusal(
        kubeconfig({"exec": plugin | {"env": [{"value": SECRET}]}})
    )


def test_credentials_come_from_the_flag_then_the_pod_then_the_first_file_of_the_variable(
    loop, kubeconfig, proxy, sandbox, account, tmp_path, monkeypatch
):
    def token_used(path=None, context=None):
        loop.connect(path, context)
        return proxy.requests[-1].authorization.removeprefix("Bearer ")

    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setenv("KUBECONFIG", f"{kubeconfig(name='first')}:{kubeconfig({'token': 'no'}, 'second')}")
    assert token_used() == sandbox.token

    (tmp_path / "token").write_text(account.token)
    (tmp_path / "ca.crt").write_bytes(sandbox.ca_file.read_bytes())
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", proxy.url.rpartition(":")[2])
    assert token_used() == account.token
    assert token_used(kubeconfig()) == sandbox.token
    assert token_used(context="first") == sandbox.token
    assert token_used(f"{tmp_path / 'missing'}:{kubeconfig()}") == sandbox.token


def test_a_401_rereads_the_token_file_and_retries_once(loop, kubeconfig, proxy, sandbox, account, tmp_path):
    (tmp_path / "token").write_text(account.token + "\n")
    path = kubeconfig({"tokenFile": "token"})
    before = path.read_bytes()
    client = loop.connect(path)
    (tmp_path / "token").write_text(sandbox.token + "\n")
    proxy.fail(401)
    assert loop.call(client.request, "GET", NODES)["kind"] == "NodeList"
    used = [request.authorization for request in proxy.seen(path=NODES)]
    assert used == [f"Bearer {account.token}", f"Bearer {sandbox.token}"]

    fault = proxy.fail(401, times=None)
    with pytest.raises(ApiError) as caught:
        loop.call(client.request, "GET", NODES)
    assert (caught.value.status, fault.hits) == (401, 2)
    assert path.read_bytes() == before


def test_an_expiring_plugin_token_is_renewed_without_a_401(
    loop, kubeconfig, proxy, sandbox, account, tmp_path
):
    token = tmp_path / "token"
    token.write_text(account.token)
    script = (
        "import json, sys, time;"
        "ends = time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime(time.time() + 1));"
        "status = {'token': open(sys.argv[1]).read(), 'expirationTimestamp': ends};"
        "print(json.dumps({'apiVersion': 'v1', 'kind': 'ExecCredential', 'status': status}))"
    )
    plugin = {"apiVersion": "v1", "command": sys.executable, "args": ["-c", script, str(token)]}
    client = loop.connect(kubeconfig({"exec": plugin}))
    token.write_text(sandbox.token)

    def renewed():
        loop.call(client.request, "GET", "/version")
        return proxy.requests[-1].authorization == f"Bearer {sandbox.token}"

    wait_until(renewed, interval=0.1)
    assert {request.status for request in proxy.requests} == {200}


def test_a_kubeconfig_that_impersonates_has_only_that_users_rights(loop, kubeconfig, sandbox):
    client = loop.connect(kubeconfig({"token": sandbox.token, "as": "nobody"}))
    with pytest.raises(ApiError, match='User "nobody" cannot list'):
        loop.call(client.request, "GET", NODES)


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
def test_a_write_whose_reply_is_lost_is_not_sent_again(loop, client, proxy, method):
    proxy.lose_reply(method=method)
    with pytest.raises(ApiError) as caught:
        loop.call(client.request, method, f"{NODES}/absent", body={})
    assert (caught.value.status, caught.value.maybe_applied) == (0, True)
    assert len(proxy.seen(method=method)) == 1


def test_errors_say_whether_the_request_may_have_taken_effect(loop, client, proxy):
    def failure(**options):
        with pytest.raises(ApiError) as caught:
            loop.call(client.request, "POST", NODES, body={}, **options)
        return caught.value.status, caught.value.maybe_applied, caught.value.retry_after

    assert failure() == (422, False, None)
    proxy.throttle(7)
    assert failure() == (429, False, 7)
    proxy.fail(503)
    assert failure() == (503, True, None)
    proxy.hold()
    assert failure(timeout=0.1) == (0, True, None)
    proxy.down()
    failure()  # may still meet a pooled connection
    assert failure() == (0, False, None)


def test_the_rate_limit_holds_back_only_throttled_requests(loop, proxy):
    client = loop.connect(proxy.kubeconfig, qps=0.001, burst=1)
    loop.call(client.throttle)
    waiting = loop.start(lambda: client.request("GET", NODES))
    loop.call(client.request, "GET", "/api/v1/pods", throttle=False)
    assert not waiting.done()
    assert not proxy.seen(path=NODES)


def test_requests_that_can_wait_leave_a_part_of_the_burst_to_the_others(loop, proxy):
    client = loop.connect(proxy.kubeconfig, qps=0.001, burst=4)
    for _ in range(3):
        loop.call(client.throttle_behind_others)
    waiting = loop.start(client.throttle_behind_others)
    loop.call(client.request, "GET", NODES)
    assert not waiting.done()


def test_the_servers_date_is_noted(client):
    epoch, noted = client.server_time
    assert epoch + time.monotonic() - noted == pytest.approx(time.time(), abs=30)
