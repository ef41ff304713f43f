"""A test without the marker `external` can start neither a control plane nor a tool such as Helm."""

import subprocess
import sys

import pytest

from reconciler.sandbox import Sandbox, SandboxError
from tests.support.tools import tool

WHY = "needs the marker external"


def test_an_unmarked_test_cannot_start_a_control_plane():
    with pytest.raises(SandboxError, match=WHY), Sandbox():
        pass


def test_neither_can_its_child_process():
    code = "from reconciler.sandbox import Sandbox\nwith Sandbox(): pass"
    assert WHY in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


def test_an_unmarked_test_cannot_use_helm():
    with pytest.raises(SandboxError, match=WHY):
        tool("helm")


def test_a_fixture_that_needs_the_control_plane_marks_its_test(cluster, request):
    assert request.node.get_closest_marker("external")
