"""`reconciler drain` as a child process, seen as its users see it."""

import json
import os
import signal
import sys
from itertools import count

from tests.support.wait import wait_until

_NUMBERS = count()


class Drain:
    """One run. Both its streams go to one file, as they would to a pipe."""

    def __init__(self, cluster, *args, kubeconfig=None):
        self._log = cluster.sandbox.directory / f"drain-{next(_NUMBERS)}.log"
        command = [
            sys.executable,
            "-m",
            "reconciler",
            "drain",
            f"--kubeconfig={kubeconfig or cluster.kubeconfig}",
        ]
        self.process = cluster.sandbox.spawn([*command, *args], self._log, os.environ)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        print(self.output)

    @property
    def output(self):
        return self._log.read_text()

    @property
    def result(self):
        """What `-o json` has printed, after the lines of progress."""
        return json.loads(self.output[self.output.index("{\n") :])

    def wait_for(self, text, timeout=30):
        def found():
            has_ended = self.process.poll() is not None
            assert text in self.output or not has_ended, f"It ended before it said {text!r}"
            return text in self.output

        wait_until(found, f"the drain to say {text!r}", timeout)

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)

    def wait(self, timeout=60):
        """Wait for its end, and return its exit code."""
        return self.process.wait(timeout)


def cordoned(cluster):
    nodes = cluster.api.list("/api/v1/nodes")
    return [each["metadata"]["name"] for each in nodes if each["spec"].get("unschedulable")]
