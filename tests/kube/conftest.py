"""The layer runs on an event loop in another thread, so that its tests read as plain steps."""

from functools import partial

import pytest
from anyio.from_thread import start_blocking_portal

from reconciler.kube.client import Connection, connect
from reconciler.sandbox import path_of
from reconciler.wire.kinds import POLICIES
from tests.support.proxy import Proxy
from tests.support.wait import wait_until

RBAC = "rbac.authorization.k8s.io"


class Loop:
    def __init__(self, portal):
        self._portal = portal
        self.tasks = []
        self.contexts = []

    def call(self, function, *args, **keywords):
        return self._portal.call(partial(function, *args, **keywords))

    def start(self, function):
        self.tasks.append(self._portal.start_task_soon(function))
        return self.tasks[-1]

    def enter(self, manager):
        context = self._portal.wrap_async_context_manager(manager)
        value = context.__enter__()
        self.contexts.append(context)
        return value

    def connect(self, kubeconfig, context=None, qps=100, burst=200):
        return self.enter(connect(Connection(kubeconfig and str(kubeconfig), context, qps, burst)))


class Account:
    """A service account whose rights a test can change."""

    def __init__(self, cluster):
        self._cluster = cluster
        metadata = {"name": "tester", "namespace": "default"}
        self._role = {"apiVersion": f"{RBAC}/v1", "kind": "ClusterRole", "metadata": {"name": "tester"}}
        binding = self._role | {
            "kind": "ClusterRoleBinding",
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "tester"},
            "subjects": [{"kind": "ServiceAccount", **metadata}],
        }
        cluster.create(
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}, self._role, binding
        )
        self.token = cluster.sandbox.service_account_token("default", "tester")
        self.kubeconfig = cluster.sandbox.write_kubeconfig("tester", token=self.token)
        self._revision = 0

    def allow(self, *rules):
        """Replace its rules, each `(group, resource, verbs, *names)`, and wait until they are in force."""
        self._revision += 1
        marker = f"/revision-{self._revision}"
        rules = [
            {"apiGroups": [group], "resources": [resource], "verbs": verbs.split(), "resourceNames": names}
            for group, resource, verbs, *names in rules
        ]
        api = self._cluster.api
        api.patch(path_of(self._role), {"rules": [*rules, {"nonResourceURLs": [marker], "verbs": ["get"]}]})
        user = "system:serviceaccount:default:tester"
        review = {"spec": {"user": user, "nonResourceAttributes": {"path": marker, "verb": "get"}}}
        reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        wait_until(lambda: api.create(reviews, review)["status"]["allowed"])


@pytest.fixture
def loop():
    with start_blocking_portal() as portal:
        loop = Loop(portal)
        yield loop
        for task in loop.tasks:
            task.cancel()
        for context in reversed(loop.contexts):
            context.__exit__(None, None, None)


@pytest.fixture
def proxy(cluster):
    with Proxy(cluster.sandbox) as proxy:
        yield proxy


@pytest.fixture
def client(proxy, loop):
    return loop.connect(proxy.kubeconfig)


@pytest.fixture
def account(cluster):
    return Account(cluster)


@pytest.fixture
def install_policies(cluster):
    """Installs a loose CRD, then creates policies of the given names and returns the last."""

    def install(*names):
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        version = {"name": "v1alpha1", "served": True, "storage": True, "subresources": {"status": {}}}
        definition = cluster.create(
            {
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": f"{POLICIES.plural}.{POLICIES.group}"},
                "spec": {
                    "group": POLICIES.group,
                    "scope": "Namespaced",
                    "names": {"kind": POLICIES.name, "plural": POLICIES.plural},
                    "versions": [version | {"schema": schema}],
                },
            }
        )

        def established():
            conditions = cluster.api.get(path_of(definition))["status"]["conditions"] or ()
            return ("Established", "True") in [(each["type"], each["status"]) for each in conditions]

        wait_until(established)
        policy = {"apiVersion": f"{POLICIES.group}/v1alpha1", "kind": POLICIES.name, "spec": {}}
        return cluster.create(
            *(policy | {"metadata": {"name": name, "namespace": "default"}} for name in names)
        )

    return install
