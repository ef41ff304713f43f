"""Fixtures for tests on a real control plane: one sandbox a process, emptied after each test."""

from contextlib import ExitStack

import pytest

from reconciler.sandbox import Sandbox
from tests.support.cluster import Cluster
from tests.support.controller import Controller

CONTROLLERS = pytest.StashKey[list]()


@pytest.fixture(scope="session")
def sandbox():
    with Sandbox() as box:
        yield box


@pytest.fixture
def cluster(sandbox):
    cluster = Cluster(sandbox)
    yield cluster
    cluster.reset()


@pytest.fixture
def controller(cluster, tmp_path, request):
    """Starts a controller: `controller(policy, "--flag", env={...}, kubeconfig=path)`.

    It returns once the caches have synced, unless `wait=False`. A test may start several.
    """
    started = request.node.stash.setdefault(CONTROLLERS, [])

    def start(policy, *args, env=None, kubeconfig=None, wait=True):
        directory = tmp_path / f"controller-{len(started)}"
        process = Controller(cluster.sandbox, directory, policy, args, env, kubeconfig)
        started.append(process)
        stack.callback(process.stop)
        if wait:
            process.wait_log("Synced", timeout=60)
        return process

    with ExitStack() as stack:
        yield start


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for index, process in enumerate(item.stash.get(CONTROLLERS, [])):
            report.sections.append((f"Log of controller {index}", process.output[-20_000:]))
    return report
