"""The controller as a child process, seen as its users see it: logs, metrics and signals."""

import json
import os
import signal
import ssl
import subprocess
import sys
import textwrap
from contextlib import closing
from http.client import HTTPSConnection

import yaml
from prometheus_client.parser import text_string_to_metric_families

from reconciler.sandbox import free_port
from tests.support.wait import wait_until

RUN = (sys.executable, "-m", "reconciler", "run")


def run_after(prelude):
    """A `program` that runs this Python first, to stage what nothing outside the process can."""
    start = "from reconciler.cli.main import reconciler; reconciler()"
    return sys.executable, "-c", f"{textwrap.dedent(prelude)}\n{start}", "run"


class Metrics:
    """One scrape."""

    def __init__(self, text):
        self.text = text
        self.samples = [each for family in text_string_to_metric_families(text) for each in family.samples]

    def series(self, name, /, **labels):
        return [each for each in self.samples if each.name == name and labels.items() <= each.labels.items()]

    def value(self, name, /, **labels):
        """The sum of the series that have these labels; 0 if none does."""
        return sum(each.value for each in self.series(name, **labels))


def https_get(port, path):
    """Status and text from a loopback server with a self-signed certificate."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # A default context loads every system certificate.
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    with closing(HTTPSConnection("127.0.0.1", port, context=tls, timeout=30)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


class Controller:
    """`reconciler run` with JSON logs. Flags in `args` come last, so they override the defaults."""

    def __init__(self, sandbox, directory, policy, args=(), env=None, kubeconfig=None, program=RUN):
        directory.mkdir()
        self.policy_file = directory / "policy.yaml"
        self.log_file = directory / "controller.log"
        self.port = free_port()
        self.write_policy(policy)
        command = [
            *program,
            f"--kubeconfig={kubeconfig or sandbox.kubeconfig}",
            f"--policy-config-file={self.policy_file}",
            "--logging-format=json",
            "--bind-address=127.0.0.1",
            f"--secure-port={self.port}",
            *args,
        ]
        self.process = sandbox.spawn(command, self.log_file, os.environ | (env or {}))

    def write_policy(self, policy):
        """Replace the policy file in one step, from a dict or text."""
        draft = self.policy_file.with_suffix(".new")
        draft.write_text(policy if isinstance(policy, str) else yaml.safe_dump(policy, sort_keys=False))
        draft.replace(self.policy_file)

    @property
    def output(self):
        return self.log_file.read_text(errors="replace")

    def logs(self, msg=None, /, **fields):
        """The log lines so far that have this message and these fields."""
        wanted = fields | ({"msg": msg} if msg else {})
        whole_lines = self.output.split("\n")[:-1]
        lines = [json.loads(line) for line in whole_lines if line.startswith("{")]
        return [line for line in lines if wanted.items() <= line.items()]

    def wait_log(self, msg=None, /, *, count=1, timeout=30, **fields):
        """Wait for the `count`th such line and return it. Fails at once if the process ends without it."""
        __tracebackhide__ = True

        def found():
            code = self.process.poll()
            lines = self.logs(msg, **fields)[count - 1 :]
            assert lines or code is None, f"The controller exited with {code} before it logged {msg!r}"
            return lines

        return wait_until(found, f"log line {msg!r} {fields}", timeout, interval=0.05)[0]

    def get(self, path):
        return https_get(self.port, path)

    def metrics(self):
        status, text = self.get("/metrics")
        assert status == 200, text
        return Metrics(text)

    def signal(self, number):
        self.process.send_signal(number)

    def wait(self, timeout=30):
        """Wait for the process to end, and return its exit code."""
        return self.process.wait(timeout)

    def stop(self):
        """Ask it to end, as a kubelet would, and return its exit code."""
        self.signal(signal.SIGCONT)
        self.signal(signal.SIGTERM)
        try:
            return self.wait(20)
        except subprocess.TimeoutExpired:
            self.process.kill()
            raise
