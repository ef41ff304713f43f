"""The program under measurement, seen from outside. Reads /proc, so it needs Linux."""

import os
import re
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from reconciler.sandbox import SandboxError
from tests.support.controller import RUN, Controller
from tests.support.wait import wait_until

PATIENCE = 900
BACK_TO_BACK = "--descheduling-interval=1ms"
EVERY_5_MINUTES = "--descheduling-interval=5m"


class Subject(Controller):
    """Ours, or the program `peer`. Both get the same request rate, which is our default."""

    def __init__(self, sandbox, peer, policy, *args, kubeconfig=None, ours=RUN):
        directory = Path(tempfile.mkdtemp(dir=sandbox.directory)) / "subject"
        rate = ("--client-connection-qps=100", "--client-connection-burst=200")
        # Another release must not import this checkout's code.
        env = None if ours[0] == sys.executable else {"PYTHONPATH": ""}
        self.started = time.monotonic()
        super().__init__(
            sandbox, directory, policy, (*rate, *args), env, kubeconfig, [peer] if peer else ours
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def until(self, condition, what, interval=0.02, patience=PATIENCE):
        """Like wait_until, but gives up as soon as the program exits."""

        def check():
            if self.process.poll() is not None:
                raise SandboxError(f"The program exited. Its log ends:\n{self.output[-3000:]}")
            return condition()

        return wait_until(check, what, patience, interval)

    def metrics(self):
        """Waits for the server, which may come up after the first eviction."""

        def scrape():
            with suppress(ConnectionRefusedError):
                return Controller.metrics(self)

        return self.until(scrape, "the metrics server")

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def cores(self, seconds):
        """Mean CPU use over the coming seconds."""
        before, began = self.cpu_seconds(), time.monotonic()
        time.sleep(seconds)
        return (self.cpu_seconds() - before) / (time.monotonic() - began)

    def quiet(self, timeout=180):
        """Wait until it uses little CPU, and say whether that happened."""
        deadline = time.monotonic() + timeout
        while self.cores(1) > 0.15:
            if time.monotonic() > deadline:
                return False
        return True

    def memory_mib(self, peak=False):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{'VmHWM' if peak else 'VmRSS'}:\s+(\d+)", status)[1]) / 1024
