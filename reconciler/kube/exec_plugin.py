"""Runs a kubeconfig's credential plugin, and reads what it prints."""

import base64
import math
import os
import signal
import subprocess
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import anyio
import orjson
from pydantic import AwareDatetime, Field

from reconciler.kube.kubeconfig import Cluster, Entry, Exec
from reconciler.kube.tls import KeyPair

_UNATTENDED_SECONDS = 60.0
_MAX_OUTPUT = 1 << 20
_EXTENSION = "client.authentication.k8s.io/exec"


@dataclass(frozen=True)
class Issued:
    """A token, a certificate or both."""

    token: str = field(repr=False)
    client: KeyPair | None
    expires: float  # This is in seconds since the epoch, or infinity.


class _Status(Entry):
    """The credentials in a plugin's output."""

    token: str = ""
    certificate: bytes = Field(b"", alias="clientCertificateData")
    key: bytes = Field(b"", alias="clientKeyData")
    expires: AwareDatetime | None = Field(None, alias="expirationTimestamp")


class _Output(Entry):
    """An ExecCredential."""

    api_version: str = Field("", alias="apiVersion")
    kind: str = "ExecCredential"
    status: _Status | None = None


async def run_plugin(plugin: Exec, cluster: Cluster) -> Issued:
    """Run the plugin. Raises ValueError, which never quotes its arguments, environment or output."""
    what = f"the credential plugin {plugin.command}"
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise ValueError(f"{what} has interactiveMode Always, but standard input is not a terminal")
    environment = {
        **os.environ,
        **{variable.name: variable.value for variable in plugin.env},
        "KUBERNETES_EXEC_INFO": _request(plugin, cluster, interactive),
    }
    try:
        with anyio.fail_after(None if interactive else _UNATTENDED_SECONDS):
            output = await _run(what, [plugin.command, *plugin.args], environment, interactive)
    except TimeoutError:
        raise ValueError(f"{what} did not finish in {_UNATTENDED_SECONDS:g} s, and was killed") from None
    except FileNotFoundError:
        hint = "".join(each for each in plugin.install_hint.strip() if each.isprintable() or each == "\n")
        raise ValueError(f"{what} was not found\n{hint}".strip()) from None
    except OSError as error:
        raise ValueError(f"{what} cannot be run: {error.strerror}") from None
    return _issued(what, output, plugin.api_version)


def _request(plugin: Exec, cluster: Cluster, interactive: bool) -> str:
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        facts = {
            "server": cluster.server,
            "tls-server-name": cluster.tls_server_name,
            "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
            "certificate-authority-data": base64.b64encode(cluster.authority() or b"").decode(),
            "proxy-url": cluster.proxy_url,
            "disable-compression": cluster.disable_compression,
        }
        config = next((each.extension for each in cluster.extensions if each.name == _EXTENSION), None)
        spec["cluster"] = {key: value for key, value in facts.items() if value} | {"config": config}
    request = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
    return orjson.dumps(request, option=orjson.OPT_NON_STR_KEYS).decode()


async def _run(what: str, command: list[str], environment: dict[str, str], interactive: bool) -> bytes:
    # In a group of its own, its children can be killed with it, but it cannot prompt on our terminal.
    own_group = not (os.isatty(0) or os.isatty(2))
    # After a kill, asyncio's subprocess would wait for any grandchild that still holds the pipe.
    with subprocess.Popen(
        command,
        env=environment,
        stdin=None if interactive else subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        start_new_session=own_group,
    ) as process:
        assert process.stdout
        try:
            output = await _read_all(what, process.stdout.fileno())
            code = await anyio.to_thread.run_sync(process.wait, abandon_on_cancel=True)
        except BaseException:
            if own_group:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            raise
    if code:
        raise ValueError(f"{what} failed with exit code {code}")
    return output


async def _read_all(what: str, pipe: int) -> bytes:
    output = b""
    while len(output) <= _MAX_OUTPUT:
        await anyio.wait_readable(pipe)
        if not (chunk := os.read(pipe, _MAX_OUTPUT)):
            return output
        output += chunk
    raise ValueError(f"{what} printed more than {_MAX_OUTPUT >> 20} MiB")


def _issued(what: str, printed: bytes, api_version: str) -> Issued:
    try:
        output = _Output.read(orjson.loads(printed), f"the output of {what}")
    except orjson.JSONDecodeError:
        raise ValueError(f"{what} did not print JSON") from None
    if (output.kind, output.api_version) != ("ExecCredential", api_version):
        raise ValueError(f"{what} did not print an ExecCredential of {api_version}, as its apiVersion asks")
    status = output.status
    if not status or not (status.token or status.certificate or status.key):
        raise ValueError(f"{what} gave neither a token nor a certificate")
    if bool(status.certificate) != bool(status.key):
        raise ValueError(f"{what} gave only one of clientCertificateData and clientKeyData")
    client = KeyPair(status.certificate, status.key) if status.key else None
    # Go writes a time that is not set as the year 1.
    expires = status.expires.timestamp() if status.expires and status.expires.year > 1 else math.inf
    return Issued(status.token, client, expires)
