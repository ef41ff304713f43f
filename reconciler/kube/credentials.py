"""Where the API server is, and who we are to it: from a kubeconfig or the pod's service account."""

import math
import os
import re
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import anyio
import yaml
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config.config_exception import ConfigException
from kubernetes_asyncio.config.incluster_config import InClusterConfigLoader
from kubernetes_asyncio.config.kube_config import KubeConfigLoader, KubeConfigMerger

from reconciler.kube.errors import ConnectError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_REREAD_SECONDS = 60.0
_PLUGIN_SECONDS = 60.0


@dataclass(frozen=True)
class Credentials:
    """One loading of the server's address and our identity."""

    configuration: Configuration = field(repr=False)
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    certificates: tuple[bytes, ...] = field(repr=False)  # when these change, so must the connections
    good_for: float  # seconds until they should be loaded again


class Source(Protocol):
    """A place from which credentials can be loaded, again and again."""

    name: str

    async def load(self) -> Credentials:
        """Read the credentials afresh, or raise ConnectError."""


def find_source(kubeconfig: str | None, context: str | None) -> Source:
    """The named kubeconfig, else the pod's service account, else KUBECONFIG or ~/.kube/config."""
    if kubeconfig:
        return _Kubeconfig(kubeconfig, context)
    # A context can only mean a kubeconfig; to ignore it would be to evict from another cluster.
    if not context and os.environ.get("KUBERNETES_SERVICE_HOST") and (SERVICE_ACCOUNT / "token").exists():
        return _ServiceAccount()
    return _Kubeconfig(os.environ.get("KUBECONFIG") or "~/.kube/config", context)


class _ServiceAccount:
    """The credentials that are mounted into a pod."""

    name = "the pod's service account"

    async def load(self) -> Credentials:
        configuration = Configuration()
        token, authority = str(SERVICE_ACCOUNT / "token"), str(SERVICE_ACCOUNT / "ca.crt")
        try:
            InClusterConfigLoader(token, authority, try_refresh_token=False).load_and_set(configuration)
            return _credentials(configuration, [], _REREAD_SECONDS)
        except (ConfigException, OSError, ValueError) as error:
            raise ConnectError(f"cannot use {self.name}: {error}") from None


class _Kubeconfig:
    """A kubeconfig. It is parsed once, so that `kubectl config use-context` cannot move us elsewhere."""

    def __init__(self, paths: str, context: str | None) -> None:
        self.name = f"kubeconfig {paths}"
        if not any(os.path.exists(os.path.expanduser(path)) for path in paths.split(os.pathsep)):
            raise ConnectError(f"{self.name} does not exist; name one with --kubeconfig")
        try:
            merger = KubeConfigMerger(paths)
            self._config: Any = merger.config
            # As for kubectl, the first file to name a context wins. The library takes the last.
            named = (file.get("current-context") for file in merger.config_files.values())
            self._context = context or next(filter(None, named), None)
            self._user = self._find_user()
        except OSError as error:
            raise ConnectError(f"cannot read {self.name}: {error.strerror}") from None
        except yaml.MarkedYAMLError as error:
            where = f" (line {error.problem_mark.line + 1})" if error.problem_mark else ""
            raise ConnectError(f"{self.name} is not valid YAML{where}") from None
        except (yaml.YAMLError, ConfigException, AttributeError, KeyError, TypeError, ValueError):
            raise ConnectError(f"{self.name} does not hold clusters, contexts and users") from None

    def _find_user(self) -> dict[str, Any]:
        def entries(kind: str) -> dict[str, dict[str, Any]]:
            return {node["name"]: node.value.get(kind) or {} for node in self._config.value[f"{kind}s"]}

        contexts = entries("context")
        if self._context not in contexts:
            lack = f'no context "{self._context}"' if self._context else "no current context"
            raise ConnectError(f"{self.name} has {lack}; its contexts are: {', '.join(contexts) or 'none'}")
        context = contexts[self._context]
        cluster = context.get("cluster")
        if not entries("cluster").get(cluster or "", {}).get("server"):
            raise ConnectError(f'{self.name} gives no server for cluster "{cluster}"')
        return entries("user").get(context.get("user", ""), {})

    async def load(self) -> Credentials:
        configuration = Configuration()
        try:
            # A loader keeps what it has read, so each load takes a new one.
            loader = KubeConfigLoader(
                self._config, self._context, config_base_path=None, temp_file_path=_scratch_directory()
            )
            with anyio.fail_after(_PLUGIN_SECONDS):
                await loader.load_and_set(configuration)
            return _credentials(configuration, self._impersonation(), self._good_for(loader))
        except TimeoutError:
            raise ConnectError(f"the credential plugin of {self.name} did not finish") from None
        except Exception as error:  # the library's providers raise anything
            # Its messages locate a fault by quoting the whole entry, secrets included.
            cause = re.sub(r" in [^{]*\{.*", "", str(error), flags=re.DOTALL)
            raise ConnectError(f"cannot use {self.name}: {cause}") from None

    def _good_for(self, loader: KubeConfigLoader) -> float:
        if "exec" not in self._user:
            return _REREAD_SECONDS
        if not hasattr(loader, "exec_plugin_expiry"):
            return math.inf
        return max(0.8 * (loader.exec_plugin_expiry.timestamp() - time.time()), 1)

    def _impersonation(self) -> list[tuple[str, str]]:
        """The library ignores `as`, which would leave us with more rights than were meant."""
        if not self._user.get("as"):
            return []
        groups = [("Impersonate-Group", group) for group in self._user.get("as-groups") or ()]
        return [("Impersonate-User", self._user["as"]), *groups]


def _scratch_directory() -> str:
    """Embedded certificates must pass through files, even where the root file system is read-only."""
    try:
        return tempfile.gettempdir()
    except FileNotFoundError:
        return "/dev/shm"


def _credentials(configuration: Any, headers: list[tuple[str, str]], good_for: float) -> Credentials:
    if token := configuration.api_key.get("BearerToken", "").strip():
        if not token.isprintable():
            raise ValueError("the token has a line break or a control character in it")
        headers = [*headers, ("Authorization", token)]
    files = (configuration.ssl_ca_cert, configuration.cert_file, configuration.key_file)
    certificates = tuple(Path(file).read_bytes() for file in files if file)
    return Credentials(configuration, tuple(headers), certificates, good_for)
