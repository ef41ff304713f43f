import asyncio
import base64
import json
import os
import time

import pytest
import yaml
from structlog.testing import capture_logs

from reconciler.kube.credentials import find_source


def id_token(seconds):
    """Its claims have both "-" and "_" in their encoding."""
    claims = json.dumps({"name": "???>>>~~~???", "exp": time.time() + seconds})
    return f"s3cret.{base64.urlsafe_b64encode(claims.encode()).decode().rstrip('=')}.s3cret"


def saved(path):
    return yaml.safe_load(path.read_text())["users"][0]["user"]["auth-provider"]["config"]


class Issuer:
    """Answers discovery, and each grant with `grant(received)`."""

    def __init__(self, server):
        self.server = server
        self.endpoint = f"{server.url}/token"
        self.tokens = {"id_token": id_token(3600), "refresh_token": "s3cret-2"}
        self.grant = lambda _: (200, self.tokens)
        server.answer = self._answer

    @property
    def grants(self):
        return [request for request in self.server.requests if request.form]

    def user(self, changes=None):
        config = {
            "idp-issuer-url": f"{self.server.url}/realm/",
            "idp-certificate-authority": str(self.server.ca_file),
            "client-id": "kube",
            "client-secret": "s3cret+",
            "id-token": id_token(-1),
            "refresh-token": "s3cret-1",
        }
        return {"auth-provider": {"name": "oidc", "config": config | (changes or {})}}

    def _answer(self, received):
        if received.target == "/realm/.well-known/openid-configuration":
            return 200, {"token_endpoint": self.endpoint}
        return self.grant(received) if received.target == "/token" else (404, {})


@pytest.fixture
def issuer(serve):
    return Issuer(serve())


def test_a_valid_id_token_is_used_as_it_is(loop, server, issuer):
    token = id_token(60)
    assert {"-", "_"} <= set(token)
    loop.connect(server.kubeconfig(issuer.user({"id-token": token})))
    assert (server.requests[0].authorization, issuer.server.requests) == (f"Bearer {token}", [])


@pytest.mark.parametrize("embedded", [False, True])
def test_a_refresh_is_saved_and_leaves_the_rest_of_the_file(loop, server, issuer, embedded):
    data = base64.b64encode(issuer.server.ca_file.read_bytes()).decode()
    changes = {"idp-certificate-authority": None, "idp-certificate-authority-data": data, "id-token": None}
    path = server.kubeconfig(issuer.user(changes if embedded else None))
    path.write_text(path.read_text() + 'account: "0189"\n')
    path.chmod(0o640)
    expected = saved(path) | {"id-token": issuer.tokens["id_token"], "refresh-token": "s3cret-2"}
    link = path.with_name("link")
    link.symlink_to(path)
    loop.connect(link)
    [grant] = issuer.grants
    assert grant.form == {"grant_type": "refresh_token", "refresh_token": "s3cret-1"}
    assert grant.authorization == f"Basic {base64.b64encode(b'kube:s3cret%2B').decode()}"
    assert server.requests[0].authorization == f"Bearer {issuer.tokens['id_token']}"
    assert saved(path) == expected
    assert 'account: "0189"\n' in path.read_text()
    assert path.stat().st_mode & 0o777 == 0o640


def test_a_kubeconfig_in_json_stays_json(loop, server, issuer):
    path = server.kubeconfig(issuer.user())
    path.write_text(json.dumps(yaml.safe_load(path.read_text()), indent=2))
    loop.connect(path)
    [entry] = json.loads(path.read_text())["users"]
    assert entry["user"]["auth-provider"]["config"]["refresh-token"] == "s3cret-2"


def test_a_public_client_is_named_in_the_form_and_keeps_a_token_that_is_not_rotated(loop, server, issuer):
    reply = {"id_token": id_token(3600)}
    issuer.grant = lambda received: (401, {}) if received.authorization else (200, reply)
    path = server.kubeconfig(issuer.user({"client-secret": None}))
    loop.connect(path)
    assert issuer.grants[1].form == issuer.grants[0].form | {"client_id": "kube"}
    assert (saved(path)["id-token"], saved(path)["refresh-token"]) == (reply["id_token"], "s3cret-1")


def test_a_refresh_token_that_kubectl_has_replaced_is_not_spent(loop, server, issuer):
    source = find_source(str(server.kubeconfig(issuer.user())), None)
    server.kubeconfig(issuer.user({"refresh-token": "of-kubectl"}))
    loop.call(source.load)
    assert [grant.form["refresh_token"] for grant in issuer.grants] == ["of-kubectl"]


def test_no_refresh_token_is_sent_where_it_is_not_safe(loop, serve, server, issuer, monkeypatch):
    def refusal(changes=None):
        return loop.refusal(server.kubeconfig(issuer.user(changes)))

    plain = serve("http")
    assert "certificate verify failed" in refusal({"idp-certificate-authority": None})
    assert "certificate verify failed" in refusal({"idp-certificate-authority": str(server.ca_file)})
    assert "idp-issuer-url is not an https URL" in refusal({"idp-issuer-url": plain.url})
    issuer.endpoint = plain.url
    assert "token_endpoint is not an https URL" in refusal()
    monkeypatch.setattr(os, "access", lambda *_, **__: False)  # A mode would not stop root.
    assert "make that file writable" in refusal()
    assert (issuer.grants, plain.requests, server.requests) == ([], [], [])


@pytest.mark.parametrize(
    ("changes", "reply", "cause"),
    [
        ({"id-token": "s3cret"}, None, "not a JWT"),
        ({"refresh-token": None}, None, "no refresh-token; log in again"),
        ({"client-id": None}, None, "a refresh needs idp-issuer-url and client-id"),
        (
            {},
            (400, {"error": "invalid_grant", "error_description": "s3cret-1"}),
            "invalid_grant); log in again",
        ),
        ({}, (200, {"error": "s3cret-1"}), "did not refresh"),
        ({}, (307, {}), "HTTP 307"),
    ],
)
def test_a_failed_refresh_names_the_cause_and_changes_nothing(loop, server, issuer, changes, reply, cause):
    issuer.grant = lambda _: reply
    path = server.kubeconfig(issuer.user(changes))
    before = path.read_bytes()
    assert cause in loop.refusal(path)
    assert path.read_bytes() == before


def test_a_rotated_token_is_saved_even_if_no_id_token_comes(loop, server, issuer):
    del issuer.tokens["id_token"]
    path = server.kubeconfig(issuer.user())
    assert "gave no id_token" in loop.refusal(path)
    assert saved(path)["refresh-token"] == "s3cret-2"


def test_a_rotated_token_is_saved_even_if_we_are_stopped_meanwhile(loop, server, issuer):
    path = server.kubeconfig(issuer.user())

    async def stopped():
        loading = asyncio.create_task(find_source(str(path), None).load())
        issuer.grant = lambda _: loading.cancel() and (200, issuer.tokens)
        await asyncio.wait([loading])
        return loading.cancelled()

    assert loop.call(stopped)
    assert saved(path)["refresh-token"] == "s3cret-2"


def test_a_token_that_cannot_be_saved_is_kept_in_memory_with_a_warning(loop, server, issuer):
    path = server.kubeconfig(issuer.user())
    aside = path.with_name("aside")
    source = find_source(str(path), None)
    issuer.grant = lambda _: path.rename(aside) and (200, issuer.tokens | {"id_token": id_token(1)})
    with capture_logs() as logs:
        loop.call(source.load)
    assert "log in again" in logs[0]["event"]
    assert "s3cret" not in str(logs)
    aside.rename(path)
    issuer.grant = lambda _: (200, issuer.tokens)
    loop.call(source.load)
    assert [grant.form["refresh_token"] for grant in issuer.grants] == ["s3cret-1", "s3cret-2"]


def test_a_valid_id_token_needs_no_issuer(loop, server, issuer):
    token = id_token(60)
    loop.connect(server.kubeconfig(issuer.user({"id-token": token, "idp-issuer-url": None, "client-id": 12})))
    assert server.requests[0].authorization == f"Bearer {token}"
    assert "needs idp-issuer-url" in loop.refusal(server.kubeconfig(issuer.user({"idp-issuer-url": None})))


def test_a_refresh_is_saved_for_a_user_that_is_merged_from_an_anchor(loop, server, issuer):
    path = server.kubeconfig(issuer.user())
    config = yaml.safe_load(path.read_text())
    [user] = config.pop("users")
    anchor = f"x-login: &login {json.dumps(user['user'])}\n"
    path.write_text(
        f"{anchor}{yaml.safe_dump(config)}users: [{{name: {user['name']}, user: {{<<: *login}}}}]"
    )
    loop.connect(path)
    assert saved(path)["refresh-token"] == "s3cret-2"
