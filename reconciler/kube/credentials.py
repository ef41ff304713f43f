"""Finds the API server's address and our credentials, in a kubeconfig or the pod's service account."""

import base64
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from yarl import URL

from reconciler.kube.errors import ConnectError
from reconciler.kube.exec_plugin import run_plugin
from reconciler.kube.kubeconfig import Cluster, Selection, User, data_or_file, select
from reconciler.kube.oidc import MARGIN_SECONDS, OidcLogin
from reconciler.kube.proxies import checked_proxy, proxy_for
from reconciler.kube.tls import KeyPair, Tls

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_REREAD_SECONDS = 60.0


@dataclass(frozen=True)
class Credentials:
    """The headers and TLS settings with which we authenticate."""

    headers: tuple[tuple[str, str], ...] = field(repr=False)
    tls: Tls
    good_for: float  # They should be loaded again after this many seconds.


class Source:
    """A server, and a user whose credentials can be loaded again and again.

    Both are fixed at the start, so that `kubectl config use-context` cannot move us elsewhere.
    """

    def __init__(self, name: str, selection: Selection) -> None:
        self.name, self.namespace = name, selection.namespace
        self._selection = selection
        cluster = selection.cluster
        self.host = _host(cluster.server)
        self.secure = self.host.startswith("https://")
        self.server_name = cluster.tls_server_name
        self.proxy = (
            checked_proxy(cluster.proxy_url, "proxy-url") if cluster.proxy_url else proxy_for(self.host)
        )
        self._headers = _impersonation(selection.user)
        if cluster.disable_compression:
            self._headers.append(("Accept-Encoding", "identity"))
        self._token_file_was_read = False
        self._oidc: OidcLogin | None = None

    async def load(self) -> Credentials:
        """Read the credentials afresh, or raise ConnectError."""
        with faults_of(self.name):
            if not self.secure:  # Over plain HTTP, anyone on the way could read credentials.
                return Credentials(tuple(self._headers), Tls(verify=False), float("inf"))
            cluster = self._selection.cluster
            authority = cluster.authority()
            if authority and cluster.insecure_skip_tls_verify:
                raise ValueError("it has both a certificate authority and insecure-skip-tls-verify; drop one")
            authorization, client, good_for = await self._identity()
            if not authorization.isprintable():
                raise ValueError("the token has a line break or a control character in it")
            headers = [*self._headers, ("Authorization", authorization)] if authorization else self._headers
            tls = Tls(authority, client, verify=not cluster.insecure_skip_tls_verify)
            return Credentials(tuple(headers), tls, max(good_for, 1))

    async def _identity(self) -> tuple[str, KeyPair | None, float]:
        """The Authorization header, the client certificate, and the seconds for which they are good."""
        user = self._selection.user
        if user.exec and user.auth_provider:
            raise ValueError("the user has both exec and auth-provider; drop one")
        client = _key_pair(user)
        if token := self._token():
            return f"Bearer {token}", client, _REREAD_SECONDS
        if user.username:
            pair = base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
            return f"Basic {pair}", client, _REREAD_SECONDS
        if provider := user.auth_provider:
            if provider.name != "oidc":
                raise ValueError(f'auth-provider "{provider.name}" is not supported; use an exec plugin')
            if not self._oidc:
                self._oidc = OidcLogin(provider.config, self._selection.user_name, self._selection.user_file)
            token, expires = await self._oidc.token()
            return f"Bearer {token}", client, min(expires - MARGIN_SECONDS - time.time(), _REREAD_SECONDS)
        if user.exec and not client:
            issued = await run_plugin(user.exec, self._selection.cluster)
            token = issued.token.strip()
            return token and f"Bearer {token}", issued.client, 0.8 * (issued.expires - time.time())
        return "", client, _REREAD_SECONDS

    def _token(self) -> str:
        """Return the file's token. The inline one is older, so it serves only until the file is read."""
        user = self._selection.user
        if user.token_file:
            try:
                if not (token := user.token_file.read_text(errors="replace").strip()):
                    raise ValueError(f"the token file {user.token_file} is empty")
            except (OSError, ValueError):
                if self._token_file_was_read or not user.token:
                    raise
            else:
                self._token_file_was_read = True
                return token
        return user.token.strip()


def find_source(kubeconfig: str | None, context: str | None) -> Source:
    """The named kubeconfig, else the pod's service account, else KUBECONFIG or ~/.kube/config."""
    if kubeconfig:
        paths = [kubeconfig] if os.path.exists(kubeconfig) else kubeconfig.split(os.pathsep)
        return _from_kubeconfig(paths, context)
    # A context can only mean a kubeconfig; to ignore it would be to evict from another cluster.
    if not context and os.environ.get("KUBERNETES_SERVICE_HOST") and (SERVICE_ACCOUNT / "token").exists():
        return _from_service_account()
    return _from_kubeconfig((os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep), context)


@contextmanager
def faults_of(source: str) -> Iterator[None]:
    """Turns an unreadable file or a bad value into a ConnectError."""
    try:
        yield
    except OSError as error:
        raise ConnectError(f"cannot use {source}: cannot read {error.filename}: {error.strerror}") from None
    except ValueError as error:
        raise ConnectError(f"cannot use {source}: {error}") from None


def _from_kubeconfig(paths: list[str], context: str | None) -> Source:
    name = f"kubeconfig {os.pathsep.join(paths)}"
    with faults_of(name):
        return Source(name, select(name, [Path(os.path.expanduser(path)) for path in paths if path], context))


def _from_service_account() -> Source:
    name = "the pod's service account"
    with faults_of(name):
        host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT")
        if not port:
            raise ValueError("KUBERNETES_SERVICE_PORT is not set")
        server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
        cluster = Cluster.model_construct(server=server, certificate_authority=SERVICE_ACCOUNT / "ca.crt")
        user = User.model_construct(token_file=SERVICE_ACCOUNT / "token")
        return Source(name, Selection(cluster, user, "", SERVICE_ACCOUNT))


def _host(server: str) -> str:
    try:
        url = URL(server if "://" in server else f"https://{server}")
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.raw_host:
        raise ValueError("the server is not a valid http or https URL")
    if url.raw_user or url.raw_password:  # The address appears in messages and logs.
        raise ValueError("the server's URL has a user in it; give username and password under the user")
    return str(url.with_query(None).with_fragment(None)).rstrip("/")


def _key_pair(user: User) -> KeyPair | None:
    certificate = data_or_file(user.client_certificate_data, user.client_certificate)
    if certificate is None:
        return None
    key = data_or_file(user.client_key_data, user.client_key)
    if key is None:
        raise ValueError("the user has a client certificate, but neither client-key nor client-key-data")
    return KeyPair(certificate, key)


def _impersonation(user: User) -> list[tuple[str, str]]:
    headers = [("Impersonate-Uid", user.as_uid)] if user.as_uid else []
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if user.as_user:
        headers.append(("Impersonate-User", user.as_user))
    elif headers:  # To ignore them would leave us with more rights than were meant.
        raise ValueError("as-uid, as-groups and as-user-extra need `as`, the user to act as")
    if not all(value.isprintable() for _, value in headers):
        raise ValueError("a value to impersonate has a line break or a control character in it")
    return headers
