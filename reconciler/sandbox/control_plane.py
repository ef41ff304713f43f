"""Starts and stops etcd, the API server, the scheduler and the controller manager on loopback."""

import base64
import os
import secrets
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Self

import yaml

from reconciler.kube.errors import ApiError
from reconciler.sandbox import binaries
from reconciler.sandbox.certificates import Authority
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.kubelets import Kubelets
from reconciler.sandbox.processes import ProcessGroup, free_port, tail

CONTROLLERS = (
    *("deployment", "replicaset", "statefulset", "daemonset", "job"),
    *("disruption", "resourcequota", "resourceclaim-controller"),
)


class Sandbox:
    """A running cluster with no nodes, for a `with` block. Its `api` is the administrator's client.

    `fill_etcd` is called with etcd's URL before the API server starts. `etcd_directory` keeps the
    data after the sandbox is gone.
    """

    directory: Path
    url: str
    token: str
    authority: Authority
    ca_file: Path
    kubeconfig: Path
    etcd_url: str

    def __init__(
        self,
        *,
        scheduler: bool = True,
        controllers: Sequence[str] = CONTROLLERS,
        kubelets: bool = True,
        fill_etcd: Callable[[str], None] | None = None,
        etcd_directory: Path | None = None,
        apiserver_args: Sequence[str] = (),
        start_timeout: float = 120,
    ) -> None:
        self._scheduler = scheduler
        self._controllers = controllers
        self._kubelets = kubelets
        self._fill_etcd = fill_etcd
        self._etcd_directory = etcd_directory
        self._apiserver_args = apiserver_args
        self._start_timeout = start_timeout
        self.processes: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        from reconciler.sandbox.client import Client

        self._programs = binaries.control_plane()
        with ExitStack() as stack:
            self._group = stack.enter_context(closing(ProcessGroup()))
            self.directory = self._group.directory
            self._start_etcd()
            if self._fill_etcd:
                self._fill_etcd(self.etcd_url)
            self._prepare_apiserver()
            self.api = stack.enter_context(closing(Client(self.url, self.ca_file, self.token)))
            self.start_apiserver()
            self._start_controllers()
            if self._kubelets:
                stack.callback(Kubelets(self.api).stop)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def minor(self) -> int:
        """The minor version of Kubernetes that the API server has."""
        return int(self.api.get("/version")["minor"].rstrip("+"))

    def spawn(
        self, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None
    ) -> subprocess.Popen[bytes]:
        """Start any program so that it dies with the sandbox. Its output goes to `log`."""
        return self._group.spawn(command, log, env)

    def stop_apiserver(self) -> None:
        """Kill the API server, as a crash would."""
        process = self.processes.pop("kube-apiserver")
        process.kill()
        process.wait()

    def start_apiserver(self, *extra_args: str) -> None:
        """Start the API server, always on the same port, and wait until it is ready."""
        self._start("kube-apiserver", *self._apiserver_command, *extra_args)
        self._wait(
            "kube-apiserver",
            lambda: self.api.request("GET", "/readyz") and self.api.get("/api/v1/namespaces/default"),
        )

    def service_account_token(self, namespace: str, name: str) -> str:
        """A token for an existing ServiceAccount."""
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
        return str(self.api.create(path, {"spec": {"expirationSeconds": 86400}})["status"]["token"])

    def write_kubeconfig(self, name: str, *, token: str | None = None, url: str | None = None) -> Path:
        """A kubeconfig for another user, or for a proxy in front of the API server."""
        authority = base64.b64encode(self.ca_file.read_bytes()).decode()
        cluster = {"server": url or self.url, "certificate-authority-data": authority}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token or self.token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": name}}],
        }
        file = self.directory / f"{name}.kubeconfig"
        file.touch(0o600)
        file.write_text(yaml.safe_dump(config))
        return file

    def _start_etcd(self) -> None:
        port = free_port()
        self.etcd_url = f"http://127.0.0.1:{port}"
        self._start(
            "etcd",
            f"--data-dir={self._etcd_directory or self.directory / 'etcd'}",
            f"--listen-client-urls={self.etcd_url}",
            f"--advertise-client-urls={self.etcd_url}",
            "--listen-peer-urls=http://127.0.0.1:0",
            "--unsafe-no-fsync",
            f"--quota-backend-bytes={8 << 30}",
        )

        def healthy() -> bool:
            with closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
                connection.request("GET", "/health")
                return connection.getresponse().status == 200

        self._wait("etcd", healthy)

    def _prepare_apiserver(self) -> None:
        port = free_port()
        self.url = f"https://127.0.0.1:{port}"
        self.token = secrets.token_hex(24)
        self.authority = Authority(self.directory)
        self.ca_file = self.authority.file
        self.kubeconfig = self.write_kubeconfig("admin")
        tokens = self.directory / "tokens.csv"
        tokens.write_text(f"{self.token},admin,admin,system:masters\n")
        certificate, key = self.authority.issue("apiserver")
        _, signing_key = self.authority.issue("service-accounts")
        self._apiserver_command = [
            f"--etcd-servers={self.etcd_url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={port}",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={signing_key}",
            f"--service-account-signing-key-file={signing_key}",
            "--service-cluster-ip-range=10.0.0.0/24",
            # Each of these waits for a controller that does not run here.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection",
            *self._apiserver_args,
        ]

    def _start_controllers(self) -> None:
        """Start the scheduler and the controller manager. They catch up alone, so nothing waits."""
        common = (
            f"--kubeconfig={self.kubeconfig}",
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=2000",
            "--kube-api-burst=4000",
        )
        if self._scheduler:
            self._start("kube-scheduler", *common)
        if self._controllers:
            self._start("kube-controller-manager", *common, f"--controllers={','.join(self._controllers)}")

    def _start(self, name: str, *args: str) -> None:
        # etcd reads ETCD_* as flags, and nothing here should go through a proxy.
        env = {
            key: value
            for key, value in os.environ.items()
            if not key.startswith("ETCD_") and not key.lower().endswith("_proxy")
        }
        try:
            self.processes[name] = self.spawn([self._programs[name], *args], self._log(name), env)
        except OSError as error:
            raise SandboxError(f"Cannot run {self._programs[name]}: {error.strerror}.") from error

    def _wait(self, name: str, ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + self._start_timeout
        while (code := self.processes[name].poll()) is None and time.monotonic() < deadline:
            with suppress(ApiError, OSError, HTTPException):
                if ready():
                    return
            time.sleep(0.05)
        problem = (
            f"was not ready in {self._start_timeout:g} s" if code is None else f"exited with code {code}"
        )
        raise SandboxError(f"{name} {problem}. Its log ends:\n{tail(self._log(name))}")

    def _log(self, name: str) -> Path:
        return self.directory / f"{name}.log"
