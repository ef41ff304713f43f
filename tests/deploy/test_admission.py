"""What the chart's admission policies let its account write, on the real API server."""

import json
from contextlib import ExitStack, closing
from functools import partial
from itertools import count

import anyio
import pytest

from reconciler.disruption.steps.base import Target
from reconciler.disruption.steps.release import release
from reconciler.disruption.steps.surge import Surge
from reconciler.disruption.steps.victim_mark import VictimMark
from reconciler.kube import patches, put_back
from reconciler.kube.client import Connection, connect
from reconciler.kube.errors import ApiError
from reconciler.model.marks import (
    AVOID,
    COST_BEFORE,
    DELETION_COST,
    MOVE,
    RELEASED_FROM,
    SIBLINGS,
    TEMPLATE_HASH,
    UndoRecord,
)
from reconciler.sandbox import path_of
from reconciler.sandbox.client import Client
from reconciler.sandbox.objects import deployment, taint
from reconciler.testing import objects
from tests.deploy.rendered import ROOT, chart, kubeconfig_for
from tests.support.installed import token_of
from tests.support.moves import names, wait_clean
from tests.support.wait import wait_until

LOWEST = "-2147483648"
OURS, THEIRS = taint(f"{AVOID}:PreferNoSchedule"), taint("theirs")
CORDON = {"spec": {"unschedulable": True}}
_releases = count()


def owner(kind, name, **more):
    """These owners do not exist. Their pods stay, since the sandbox has no garbage collector."""
    return {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": f"uid-of-{name}", **more}


def edit(labels=None, annotations=None, **fields):
    """A merge patch of metadata. It also describes a pod, as the patch that would make it of a bare one."""
    if "owners" in fields:
        fields["ownerReferences"] = fields.pop("owners")
    return {"metadata": {"labels": labels or {}, "annotations": annotations or {}, **fields}}


def but(patch, *args, **fields):
    """The patch with these changes."""
    old, new = patch["metadata"], edit(*args, **fields)["metadata"]
    return {"metadata": old | new | {part: old[part] | new[part] for part in ("labels", "annotations")}}


def costing(cost, before):
    return {DELETION_COST: cost, COST_BEFORE: before}


SET = owner("ReplicaSet", "web-abc", controller=True, blockOwnerDeletion=True)
LOOSE, HOLDER = SET | {"controller": False}, owner("Deployment", "web", controller=True)
FOREIGN = owner("StatefulSet", "db")
MARKS = {RELEASED_FROM: "abc", SIBLINGS: "one,two", MOVE: "{}"}

RELEASE = edit({TEMPLATE_HASH: None}, MARKS, owners=[LOOSE, HOLDER])
UNMARK = edit({RELEASED_FROM: None}, dict.fromkeys(MARKS))
PUT_BACK = but(UNMARK, {TEMPLATE_HASH: "abc"}, owners=[SET])
ORPHAN_BACK = but(PUT_BACK, owners=None)
NAME, UNNAME = edit({}, costing(LOWEST, "")), edit({}, costing(None, None))

REPLICA = edit({TEMPLATE_HASH: "abc"}, owners=[SET])
RELEASED = edit({}, MARKS, owners=[LOOSE, HOLDER])
PODS = {
    "replica": REPLICA,
    "costly": but(REPLICA, {}, {DELETION_COST: "5"}),
    "named": but(REPLICA, {}, costing(LOWEST, "")),
    "named costly": but(REPLICA, {}, costing(LOWEST, "5")),
    "repriced": but(REPLICA, {}, costing("7", "5")),
    "unpriced": but(REPLICA, {}, {COST_BEFORE: "5"}),
    "shared": but(REPLICA, owners=[SET, FOREIGN]),
    "uncontrolled": but(REPLICA, owners=[LOOSE]),
    "marked replica": but(REPLICA, {}, MARKS),
    "orphan": but(REPLICA, owners=[]),
    "named orphan": but(REPLICA, {}, costing(LOWEST, "5"), owners=[]),
    "hashless": edit(owners=[SET]),
    "stateful": but(REPLICA, owners=[FOREIGN | {"controller": True}]),
    "named stateful": edit({}, costing(LOWEST, "5"), owners=[FOREIGN]),
    "bare": edit(),
    "released": RELEASED,
    "set only": but(RELEASED, owners=[LOOSE]),
    "holder only": but(RELEASED, owners=[HOLDER]),
    "ownerless": but(RELEASED, owners=[]),
    "named copy": but(RELEASED, {}, costing(LOWEST, "5"), owners=[]),
    "labelled": edit({RELEASED_FROM: "abc"}, {MOVE: "{}"}, owners=[LOOSE]),
    "labelled ownerless": edit({RELEASED_FROM: "abc"}, {MOVE: "{}"}),
    "released shared": but(RELEASED, owners=[LOOSE, HOLDER, FOREIGN]),
    "marked stateful": but(RELEASED, owners=[FOREIGN]),
    "of another set": but(RELEASED, {}, {RELEASED_FROM: "xyz"}, owners=[LOOSE]),
    "of another holder": but(RELEASED, owners=[LOOSE, HOLDER | {"name": "other"}]),
}
ALLOWED = {
    "replica": {
        "release": RELEASE,
        "release with no siblings": but(RELEASE, {}, {SIBLINGS: ""}),
        "name": NAME,
        "record": edit({}, {MOVE: "{}"}),
    },
    "costly": {"name": edit({}, costing(LOWEST, "5")), "release": RELEASE},
    "named": {"unname": UNNAME},
    "named costly": {"unname": edit({}, costing("5", None))},
    "repriced": {"unname": edit({}, {COST_BEFORE: None}), "name again": edit({}, costing(LOWEST, "7"))},
    "unpriced": {"unname": UNNAME},
    "orphan": {"name": NAME},
    "named orphan": {"unname": edit({}, costing("5", None))},
    "named stateful": {"unname": edit({}, costing("5", None))},
    "released": {
        "put back": PUT_BACK,
        "put back and name": but(PUT_BACK, {}, costing(LOWEST, "")),
        "renew": edit({}, {MOVE: "later"}),
    },
    "set only": {"put back": PUT_BACK},
    "holder only": {"put back": ORPHAN_BACK},
    "ownerless": {
        "put back": ORPHAN_BACK,
        "put back and name": but(ORPHAN_BACK, {}, costing(LOWEST, "")),
        "unmark": UNMARK,
    },
    "named copy": {"unmark": but(UNMARK, {}, {COST_BEFORE: None})},
    "labelled": {"put back": PUT_BACK},
    "labelled ownerless": {"put back": ORPHAN_BACK, "unmark": UNMARK},
}
IMAGE = {"spec": {"containers": [objects.pod("any")["spec"]["containers"][0] | {"image": "other"}]}}
DENIED = {
    "replica": {
        "image": IMAGE,
        "deadline": {"spec": {"activeDeadlineSeconds": 1}},
        "finalizer": edit(finalizers=["example.com/other"]),
        "drop a label": edit({"app": None}),
        "add a label": edit({"new": "1"}),
        "add an annotation": edit({}, {"new": "1"}),
        "another annotation of ours": edit({}, {"reconciler.descheduler.io/surge": "true"}),
        "change the hash": edit({TEMPLATE_HASH: "xyz"}),
        "drop the hash": edit({TEMPLATE_HASH: None}),
        "drop the owner": edit(owners=None),
        "loosen the owner": edit(owners=[LOOSE]),
        "add an owner": edit(owners=[SET, FOREIGN]),
        "our label": edit({RELEASED_FROM: "abc"}),
        "released-from": edit({}, {RELEASED_FROM: "abc"}),
        "siblings": edit({}, {SIBLINGS: ""}),
        "release to a label": edit({TEMPLATE_HASH: None, RELEASED_FROM: "abc"}, owners=[LOOSE]),
        "release with an image": RELEASE | IMAGE,
        "release with our label": but(RELEASE, {RELEASED_FROM: "abc"}),
        "release with a label": but(RELEASE, {"new": "1"}),
        "release that keeps the hash": but(RELEASE, {TEMPLATE_HASH: "abc"}),
        "release from another hash": but(RELEASE, {}, {RELEASED_FROM: "xyz"}),
        "release from no hash": but(RELEASE, {}, {RELEASED_FROM: None}),
        "release without siblings": but(RELEASE, {}, {SIBLINGS: None}),
        "release and name": but(RELEASE, {}, costing(LOWEST, "")),
        **{
            f"release to {name}": but(RELEASE, owners=owners)
            for name, owners in {
                "nobody": None,
                "the same owner": [SET],
                "no holder": [LOOSE],
                "no set": [HOLDER],
                "another set": [LOOSE | {"uid": "other"}, HOLDER],
                "a set that does not block": [LOOSE | {"blockOwnerDeletion": False}, HOLDER],
                "another Deployment": [LOOSE, HOLDER | {"name": "other"}],
                "another kind": [LOOSE, HOLDER | {"kind": "StatefulSet"}],
                "another group": [LOOSE, HOLDER | {"apiVersion": "example.com/v1"}],
                "a holder that blocks": [LOOSE, HOLDER | {"blockOwnerDeletion": True}],
                "no controller": [LOOSE, HOLDER | {"controller": False}],
                "a third owner": [LOOSE, HOLDER, FOREIGN],
            }.items()
        },
        "cost alone": edit({}, {DELETION_COST: LOWEST}),
        "cost-before alone": edit({}, {COST_BEFORE: ""}),
        "another cost": edit({}, costing("-1", "")),
        "invent an earlier cost": edit({}, costing(LOWEST, "9")),
    },
    "costly": {"forget the earlier cost": NAME, "drop the cost": UNNAME},
    "named": {"name twice": edit({}, costing(LOWEST, LOWEST)), "invent a cost": edit({}, costing("9", None))},
    "named costly": {
        "change cost-before": edit({}, {COST_BEFORE: "9"}),
        "keep the lowest cost": edit({}, {COST_BEFORE: None}),
        "keep the mark": edit({}, {DELETION_COST: "5"}),
        "drop the cost": UNNAME,
    },
    "repriced": {"overwrite the new cost": edit({}, costing("5", None)), "drop the new cost": UNNAME},
    "shared": {
        "release": RELEASE,
        "release with all": but(RELEASE, owners=[LOOSE, HOLDER, FOREIGN]),
        "name": NAME,
    },
    "uncontrolled": {"release": RELEASE, "give it a controller": edit(owners=[SET])},
    "marked replica": {"change the hash": but(PUT_BACK, {TEMPLATE_HASH: "xyz"})},
    "orphan": {"release": RELEASE, "adopt": edit(owners=[SET]), "drop the hash": edit({TEMPLATE_HASH: None})},
    "named orphan": {"keep the lowest cost": edit({}, {COST_BEFORE: None})},
    "hashless": {"release": RELEASE, "put back": PUT_BACK, "name": NAME},
    "stateful": {"record": edit({}, {MOVE: "{}"}), "release": RELEASE, "name": NAME},
    "bare": {
        "record": edit({}, {MOVE: "{}"}),
        "released-from": edit({}, {RELEASED_FROM: "abc"}),
        "our label": edit({RELEASED_FROM: "abc"}),
        "put back": ORPHAN_BACK,
        "empty hash": edit({TEMPLATE_HASH: ""}),
        "name": NAME,
    },
    "released": {
        "change released-from": edit({}, {RELEASED_FROM: "xyz"}),
        "change siblings": edit({}, {SIBLINGS: ""}),
        "our label": edit({RELEASED_FROM: "abc"}),
        "drop the holder": edit(owners=[LOOSE]),
        "drop the set": edit(owners=[HOLDER]),
        "change the holder": edit(owners=[LOOSE, HOLDER | {"uid": "other"}]),
        "unmark": UNMARK,
        "unmark and orphan": but(UNMARK, owners=None),
        "name": NAME,
        "back with an image": PUT_BACK | IMAGE,
        "back with another hash": but(PUT_BACK, {TEMPLATE_HASH: "xyz"}),
        "back with no hash": but(PUT_BACK, {TEMPLATE_HASH: None}),
        "back with our label": but(PUT_BACK, {RELEASED_FROM: "abc"}),
        "back with released-from": but(PUT_BACK, {}, {RELEASED_FROM: "abc"}),
        "back with siblings": but(PUT_BACK, {}, {SIBLINGS: ""}),
        "back with a cost": but(PUT_BACK, {}, {DELETION_COST: LOWEST}),
        "back to nobody": ORPHAN_BACK,
        "back to no controller": but(PUT_BACK, owners=[LOOSE]),
        "back with the holder": but(PUT_BACK, owners=[LOOSE, HOLDER]),
        "back to another set": but(PUT_BACK, owners=[SET | {"uid": "other"}]),
        "back with another owner": but(PUT_BACK, owners=[SET, FOREIGN]),
    },
    "holder only": {"back to a set": PUT_BACK, "unmark": UNMARK},
    "ownerless": {
        "back to a set": PUT_BACK,
        "back with another hash": but(ORPHAN_BACK, {TEMPLATE_HASH: "xyz"}),
        "change released-from": edit({}, {RELEASED_FROM: "xyz"}),
        "unmark with a label": but(UNMARK, {"app": None}),
        "unmark with a cost": but(UNMARK, {}, {DELETION_COST: "1"}),
        "unmark with an owner": but(UNMARK, owners=[FOREIGN]),
    },
    "labelled": {
        "change our label": edit({RELEASED_FROM: "xyz"}),
        "released-from": edit({}, {RELEASED_FROM: "xyz"}),
        "back with our label": but(PUT_BACK, {RELEASED_FROM: "abc"}),
        "back with another hash": but(PUT_BACK, {TEMPLATE_HASH: "xyz"}),
    },
    "released shared": {"drop the foreign owner": PUT_BACK},
    "marked stateful": {"drop the foreign owner": ORPHAN_BACK, "unmark": UNMARK},
    "of another set": {"put back": but(PUT_BACK, {TEMPLATE_HASH: "xyz"})},
    "of another holder": {"put back": PUT_BACK},
}


class Account:
    """The chart's account, once its policies are in force."""

    def __init__(self, cluster, kubeconfig, api):
        self.cluster, self.kubeconfig, self.api, self._names = cluster, kubeconfig, api, count()
        cluster.add_nodes("a")
        cluster.taint("a", "theirs")
        cluster.label("a", {"theirs": "kept"})
        cluster.annotate("a", {"theirs": "kept"})
        self.node, bare = cluster.api.get("/api/v1/nodes/a"), self.pod(edit())
        wait_until(lambda: not (self.may(self.node, CORDON) or self.may(bare, IMAGE)), "the policies")

    def pod(self, described):
        pod, given = objects.pod(f"pod-{next(self._names)}", owner=None), described["metadata"]
        labels = {"app": "made"} | given["labels"]
        pod["metadata"] |= given | {"labels": labels}
        return self.cluster.create(pod)

    def may(self, obj, patch):
        try:
            self.api.patch(path_of(obj), patch, dryRun="All")
        except ApiError as error:
            # A rule that cannot be evaluated denies too, but with another message.
            assert "denied request: The descheduler may" in str(error)
            return False
        return True

    def write(self, kind, pod, operations):
        self._call(patches.write, kind, pod, operations, UndoRecord("us"), 0.0, lambda: True)

    def undo(self, kind, pod):
        """Undo a write as the controller does, and return the pod's metadata."""
        assert self._call(put_back.undo, kind, pod, lambda record: True, lambda: False)
        return (self.cluster.pod(pod["metadata"]["name"]) or {}).get("metadata")

    def _call(self, function, kind, pod, *args):
        async def call():
            async with connect(Connection(str(self.kubeconfig))) as client:
                return await function(client, Target(kind, pod["metadata"]["name"], "default"), *args)

        return anyio.run(call)


@pytest.fixture
def install(cluster):
    with ExitStack() as stack:

        def install(**rbac):
            """Each release has its own account, since the last test's policies stay in force for a moment."""
            installed = chart({"rbac": {"moves": ["steer", "surge"], **rbac}}, f"confined-{next(_releases)}")
            kubeconfig = kubeconfig_for(cluster, installed)
            api = Client(cluster.sandbox.url, cluster.sandbox.ca_file, token_of(kubeconfig))
            return Account(cluster, kubeconfig, stack.enter_context(closing(api)))

        yield install


def test_pods_take_the_writes_of_a_surge_and_no_others(install):
    account = install()
    pods = {name: account.pod(described) for name, described in PODS.items()}

    def verdicts(table):
        for pod, edits in table.items():
            yield from ((f"{pod}: {name}", account.may(pods[pod], each)) for name, each in edits.items())

    assert [name for name, allowed in verdicts(ALLOWED) if not allowed] == []
    assert [name for name, allowed in verdicts(DENIED) if allowed] == []


def test_nodes_take_our_taint_and_nothing_else(cluster, install):
    account = install()
    denied = {
        "cordon with our taint": {"spec": {"unschedulable": True, "taints": [THEIRS, OURS]}},
        "hard taint": {"spec": {"taints": [THEIRS, taint(f"{AVOID}:NoExecute")]}},
        "another taint": {"spec": {"taints": [THEIRS, taint("other:PreferNoSchedule")]}},
        "drop a taint": {"spec": {"taints": [OURS]}},
        "add a label": edit({"new": "1"}),
        "drop a label": edit({"theirs": None}),
        "a pod's label": edit({TEMPLATE_HASH: "abc"}),
        "drop an annotation": edit({}, {"theirs": None}),
        "finalizer": edit(finalizers=["example.com/keep"]),
    }
    assert [name for name, patch in denied.items() if account.may(account.node, patch)] == []
    assert account.may(account.node, {"spec": {"taints": [THEIRS, OURS]}} | edit({}, {MOVE: "{}"}))
    cluster.api.patch(path_of(account.node), CORDON)  # Nobody else is confined.


def test_listed_keys_of_a_webhook_are_ignored(install):
    """Validation cannot tell a webhook's change from the patch's own, so the patch brings it here."""
    account = install(webhookKeys=["example.com/seen", "theirs"])
    replica, released, seen = account.pod(REPLICA), account.pod(RELEASED), {"example.com/seen": "1"}
    for obj, patch in (replica, RELEASE), (released, PUT_BACK), (account.node, edit({"theirs": None})):
        assert account.may(obj, but(patch, seen, seen))
        assert not account.may(obj, but(patch, {"example.com/seen-too": "1"}, seen))
        assert not account.may(obj, but(patch, seen, {"seen": "1"}))


def test_our_own_release_and_put_back_pass(cluster, install):
    account = install()
    cluster.add_nodes("b")
    [pod] = cluster.deploy(deployment("web"))
    uid = cluster.api.get("/apis/apps/v1/namespaces/default/deployments/web")["metadata"]["uid"]
    account.write(Surge, pod, partial(release, deployment_uid=uid, siblings=[]))
    cluster.wait_ready("web", 2)
    account.undo(Surge, pod)
    wait_clean(cluster, "web", 1)
    assert names(cluster.pods("web")) == names([pod])


def test_our_own_undoing_passes_whatever_has_become_of_the_pod(cluster, install):
    account = install()

    def left_by(kind, pod):
        metadata = account.undo(kind, pod)
        return metadata["labels"], metadata.get("annotations", {}), metadata.get("ownerReferences", [])

    back = {"app": "made", TEMPLATE_HASH: "abc"}
    for name, owners in {"released": [SET], "set only": [SET], "ownerless": []}.items():
        pod = account.pod(but(PODS[name], generateName="web-abc-"))
        assert left_by(Surge, pod) == (back, {}, owners), name
    for name in "ownerless", "labelled ownerless":  # With no generateName, these are copies.
        assert left_by(Surge, account.pod(PODS[name])) == ({"app": "made"}, {}, []), name

    for name, annotations in {"replica": {}, "costly": {DELETION_COST: "5"}, "orphan": {}}.items():
        account.write(VictimMark, pod := account.pod(PODS[name]), VictimMark.operations)
        assert left_by(VictimMark, pod)[1] == annotations, name
    assert left_by(VictimMark, account.pod(PODS["repriced"]))[1] == {DELETION_COST: "7"}

    earlier = json.loads((ROOT / "tests/released/2a199a7/released-pod.json").read_text())
    del earlier["metadata"]["resourceVersion"]
    labels, annotations, [replica_set] = left_by(Surge, cluster.create(earlier))
    assert labels == {"app": "slow", TEMPLATE_HASH: "6b4b6c96c5"}
    assert (MOVE in annotations, replica_set["controller"]) == (False, True)


def test_our_own_put_back_may_name_the_released_pod_in_the_same_patch(cluster, install):
    account = install()
    cluster.add_nodes("b")
    [pod] = cluster.deploy(deployment("web"))
    cluster.add_quota(len(cluster.pods()))  # So no replacement appears.
    account.write(Surge, pod, partial(release, deployment_uid="any", siblings=[]))
    account.undo(Surge, pod)
    wait_clean(cluster, "web", 1)
    assert names(cluster.pods("web")) == names([pod])
