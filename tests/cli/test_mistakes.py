"""Slips in calling `plan` and `explain`, and output that has nowhere to go."""

import os
import subprocess
import sys

import pytest

from reconciler.sandbox.binaries import EXAMPLE
from tests.support.commands import invoke

FILES = f"--policy-config-file={EXAMPLE / 'policy.yaml'}", f"--snapshot={EXAMPLE / 'snapshot.yaml'}"
PLAN = sys.executable, "-m", "reconciler", "plan", *FILES


@pytest.mark.parametrize("command", [["plan"], ["explain", "shop/web-1"]], ids=["plan", "explain"])
@pytest.mark.parametrize(
    ("flag", "says"),
    [
        ("--snapshot=", "'--snapshot': it is empty"),
        ("--policy-config-file=", "'--policy-config-file': it is empty"),
        ("--context=prod", "takes the place of a cluster"),
        ("--kubeconfig=prod.yaml", "takes the place of a cluster"),
        ("--leader-elect-resource-name=", "cannot name a Lease"),
        ("--leader-elect-resource-namespace=kube-system/descheduler", "cannot name a namespace"),
    ],
)
def test_a_flag_that_cannot_work_is_refused(command, flag, says):
    done = invoke(*command, *FILES, flag)
    assert (done.exit_code, done.stdout) == (2, "")
    assert says in done.stderr


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_gets_one_message():
    with open("/dev/full", "w") as full:
        done = subprocess.run(PLAN, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "Error: cannot write the output: No space left on device\n")


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        assert subprocess.run(PLAN, stdout=pipe, stderr=subprocess.PIPE).stderr == b""


def test_a_plan_needs_no_standard_error():
    assert b"would evict 2 pods" in subprocess.check_output(["sh", "-c", '"$@" 2>&-', "sh", *PLAN])
