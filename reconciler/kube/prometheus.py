"""Each node's share of use, or its price, from a Prometheus query."""

import base64
import ssl
from contextlib import suppress
from typing import Any, Self
from urllib.parse import urlencode

import aiohttp
import anyio
import orjson

from reconciler.kube import credentials
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.proxies import proxy_for
from reconciler.kube.tls import Tls
from reconciler.kube.usage import UsageError
from reconciler.settings.prices import MOST_HOURLY

_TOKEN_KEY = "prometheusAuthToken"
_TIMEOUT = 15.0
# Proxies limit the length of a URL. But one that checks RBAC may allow only GET, so short queries use that.
_LONGEST_GET = 2000


class Prometheus:
    """A Prometheus client. It has its own connections, so a kubeconfig's credentials never reach it."""

    def __init__(self, client: Client, url: str, secret: tuple[str, str] | None) -> None:
        self._client = client
        self._url = url.rstrip("/")
        self._secret = secret
        self.warnings: list[str] = []  # The latest reply gave these, for example when data is missing.

    async def __aenter__(self) -> Self:
        context = await anyio.to_thread.run_sync(_trusted_authorities)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=context), timeout=aiohttp.ClientTimeout(total=_TIMEOUT)
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        with anyio.CancelScope(shield=True):
            await self._session.close()

    async def query(self, query: str) -> dict[str, tuple[float, float]]:
        """The time and value of each sample that names a node and lies between 0 and 1."""
        return _shares(await self._vector(query))

    async def prices(self, query: str) -> dict[str, float]:
        """The price of each node that a sample names in its label `node`."""
        return _prices(await self._vector(query))

    async def _vector(self, query: str) -> list[Any]:
        token, form = await self._token(), {"query": query}
        long = len(urlencode(form)) > _LONGEST_GET
        try:
            async with self._session.request(
                "POST" if long else "GET",
                f"{self._url}/api/v1/query",
                params=None if long else form,
                data=form if long else None,
                headers={"Authorization": f"Bearer {token}"} if token else {},
                proxy=proxy_for(self._url),
                allow_redirects=False,
            ) as response:
                vector, self.warnings = _result(response.status, await response.read())
                return vector
        except TimeoutError:
            raise UsageError(f"Prometheus did not answer within {_TIMEOUT:.0f} s") from None
        except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
            raise UsageError("the Prometheus URL is not a valid http or https URL") from None
        except aiohttp.ClientResponseError as error:  # Its full text shows the URL, with any password.
            raise UsageError(f"cannot reach Prometheus: {error.message}") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise UsageError(f"cannot reach Prometheus: {error}") from None

    async def _token(self) -> str:
        """Read the token. Each query does so, so that a rotation needs no restart."""
        if self._secret is None:
            try:
                return (credentials.SERVICE_ACCOUNT / "token").read_text().strip()
            except OSError:
                return ""
        namespace, name = self._secret
        try:
            secret = await self._client.request("GET", f"/api/v1/namespaces/{namespace}/secrets/{name}")
        except ApiError as error:
            raise UsageError(
                f"cannot read the Prometheus token in Secret {namespace}/{name}: {error}"
            ) from None
        token = base64.b64decode(secret.get("data", {}).get(_TOKEN_KEY) or "").decode("latin-1").strip()
        if not (token and token.isascii() and token.isprintable()):
            raise UsageError(f"Secret {namespace}/{name} has no usable token under the key {_TOKEN_KEY}")
        return token


def _trusted_authorities() -> ssl.SSLContext:
    context = Tls().context()
    with suppress(OSError):
        context.load_verify_locations(credentials.SERVICE_ACCOUNT / "ca.crt")
    return context


def _result(status: int, body: bytes) -> tuple[list[Any], list[str]]:
    """The samples and the warnings."""
    if 300 <= status < 400:
        raise UsageError(f"Prometheus redirects (HTTP {status}); put the final address in the policy")
    if status in (401, 403):
        raise UsageError(f"Prometheus refuses access (HTTP {status}); check the token")
    try:
        reply = orjson.loads(body)
        if reply["status"] != "success":
            raise UsageError(f"Prometheus refuses the query: {reply['error']}")
        kind = reply["data"]["resultType"]
        if kind != "vector":
            raise UsageError(f"the Prometheus query must give an instant vector, not a {kind}")
        warnings = [str(each)[:500] for each in reply.get("warnings") or ()]
        return list(reply["data"]["result"] or ()), warnings[:10]
    except (KeyError, TypeError, ValueError):
        raise UsageError(f"the Prometheus URL did not answer with a query result (HTTP {status})") from None


def _shares(vector: list[Any]) -> dict[str, tuple[float, float]]:
    shares = {}
    for sample in vector:
        with suppress(KeyError, TypeError, ValueError):
            at, share = map(float, sample["value"])
            if 0 <= share <= 1:
                shares[sample["metric"]["instance"]] = (at, share)
    return shares


def _prices(vector: list[Any]) -> dict[str, float]:
    """Of a node's several series the lowest counts, so that no saving is overstated.

    Zero is no price: an exporter gives it for a node whose price it could not find.
    """
    prices: dict[str, float] = {}
    for sample in vector:
        with suppress(KeyError, TypeError, ValueError):
            node, (_, price) = sample["metric"]["node"], map(float, sample["value"])
            if 0 < price <= MOST_HOURLY:
                prices[node] = min(price, prices.get(node, price))
    return prices
