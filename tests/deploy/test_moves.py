"""What the chart grants for moves, what confines it, and what cleans up after it."""

from contextlib import closing

import pytest
import yaml

from reconciler.kube.errors import ApiError
from reconciler.model.marks import AVOID, MOVE, RELEASED_FROM, TEMPLATE_HASH
from reconciler.sandbox import path_of
from reconciler.sandbox.client import Client
from reconciler.sandbox.objects import deployment, taint
from reconciler.testing.objects import released
from tests.deploy.rendered import (
    DEPLOY,
    RenderError,
    chart,
    hook_events,
    kubeconfig_for,
    manifest,
    objects_in,
    one,
    output_of,
    shipped_kubeconfig,
)
from tests.support.commands import text_of
from tests.support.installed import token_of
from tests.support.moves import wait_clean, written
from tests.support.objects import statefulset
from tests.support.tools import tool
from tests.support.wait import wait_until

BOTH = {"deschedulerPolicy": {"moves": {"steer": True, "surge": True}}}
OURS, THEIRS = taint(f"{AVOID}:PreferNoSchedule"), taint("theirs")


def in_profile(**keys):
    return {"deschedulerPolicy": {"profiles": [{"name": "one", **keys}]}}


@pytest.mark.external
@pytest.mark.parametrize(
    ("values", "patched"),
    [
        ({}, []),
        ({"deschedulerPolicy": {"moves": {"steer": False, "timeout": "1m"}}}, []),
        ({"deschedulerPolicy": {"moves": {"steer": True}}}, ["nodes"]),
        (in_profile(moves={"surge": True}), ["pods"]),
        (in_profile(moves={"surge": True}, dryRun=True), []),
        (BOTH, ["nodes", "pods"]),
        (BOTH | {"kind": "CronJob"}, ["nodes", "pods"]),
        (BOTH | {"cmdOptions": {"dry-run": True}}, []),
        ({"rbac": {"moves": ["surge"]}}, ["pods"]),
    ],
)
def test_patch_is_granted_only_when_asked_and_never_without_its_policy_and_the_hook(values, patched):
    objects = objects_in(manifest(values))
    release = [obj for obj in objects if not hook_events(obj)]
    rules = [rule for obj in release if obj["kind"] == "ClusterRole" for rule in obj["rules"]]
    granted = [rule["resources"] for rule in rules if "patch" in rule["verbs"] and rule["apiGroups"] == [""]]
    policies = (obj["spec"] for obj in release if obj["kind"] == "ValidatingAdmissionPolicy")
    confined = [each["matchConstraints"]["resourceRules"][0]["resources"][0] for each in policies]
    assert (granted, confined) == ([patched] * bool(patched), patched)
    assert {hook_events(obj) for obj in objects} - {None} == ({"post-delete"} if patched else set())


@pytest.mark.external
def test_unknown_method_is_refused():
    with pytest.raises(RenderError, match=r"rbac\.moves"):
        chart({"rbac": {"moves": ["drain"]}})


def metadata(**fields):
    return {"metadata": fields}


def test_role_allows_our_writes_and_no_others(cluster):
    cluster.add_nodes("a")
    [pod, stateful] = cluster.deploy(deployment("web"), statefulset("db"))
    cluster.taint("a", "theirs")
    cluster.annotate("a", {"theirs": "kept"})
    node, [owner] = cluster.api.get("/api/v1/nodes/a"), pod["metadata"]["ownerReferences"]
    digest, loose = pod["metadata"]["labels"][TEMPLATE_HASH], [owner | {"controller": False}]
    moved = {TEMPLATE_HASH: None, RELEASED_FROM: digest}
    release = metadata(labels=moved, ownerReferences=loose, annotations={MOVE: "{}"})
    image = {"spec": {"containers": [pod["spec"]["containers"][0] | {"image": "other"}]}}
    forbidden = {
        "cordon": (node, {"spec": {"unschedulable": True}}),
        "cordon with our taint": (node, {"spec": {"unschedulable": True, "taints": [THEIRS, OURS]}}),
        "hard taint": (node, {"spec": {"taints": [THEIRS, taint(f"{AVOID}:NoExecute")]}}),
        "another taint": (node, {"spec": {"taints": [THEIRS, taint("other:PreferNoSchedule")]}}),
        "drop a taint": (node, {"spec": {"taints": [OURS]}}),
        "node label": (node, metadata(labels={"new": "1"})),
        "node annotation": (node, metadata(annotations={"theirs": None})),
        "node finalizer": (node, metadata(finalizers=["example.com/keep"])),
        "image": (pod, image),
        "image with a release": (pod, release | image),
        "deadline": (pod, {"spec": {"activeDeadlineSeconds": 1}}),
        "pod label": (pod, metadata(labels={"app": None})),
        "pod annotation": (pod, metadata(annotations={"new": "1"})),
        "drop the hash": (pod, metadata(labels={TEMPLATE_HASH: None}, ownerReferences=loose)),
        "another hash": (pod, metadata(labels=moved | {RELEASED_FROM: "other"}, ownerReferences=loose)),
        "both labels": (pod, metadata(labels={RELEASED_FROM: digest})),
        "half a release": (pod, metadata(labels=moved)),
        "orphan": (pod, metadata(labels=moved, ownerReferences=None)),
        "another owner": (pod, metadata(labels=moved, ownerReferences=[loose[0] | {"uid": "other"}])),
        "not a Deployment's": (stateful, metadata(annotations={MOVE: "{}"})),
    }
    token = token_of(shipped_kubeconfig(cluster, BOTH))
    with closing(Client(cluster.sandbox.url, cluster.sandbox.ca_file, token)) as api:

        def is_denied(obj, body):
            try:
                api.patch(path_of(obj), body, dryRun="All")
            except ApiError as error:
                assert "ValidatingAdmissionPolicy" in str(error)
                return True
            return False

        wait_until(lambda: is_denied(*forbidden["cordon"]) and is_denied(pod, image), "the policies")
        assert [name for name, attempt in forbidden.items() if not is_denied(*attempt)] == []
        assert not is_denied(node, {"spec": {"taints": [THEIRS, OURS]}, **metadata(annotations={MOVE: "{}"})})
        assert not is_denied(pod, release)
    cluster.api.patch(path_of(node), forbidden["cordon"][1])  # Nobody else is confined.


def test_hooks_command_undoes_moves_under_its_own_account(cluster):
    cluster.add_nodes("a")
    [pod] = cluster.deploy(deployment("web"))
    cluster.api.replace(path_of(pod), released(pod))
    cluster.taint("a", f"{AVOID}:PreferNoSchedule")
    hook = [obj for obj in objects_in(manifest(BOTH)) if hook_events(obj)]
    job = one(hook, "Job")
    cluster.api.create(path_of(job, collection=True), job, dryRun="All", fieldValidation="Strict")
    [container] = job["spec"]["template"]["spec"]["containers"]
    assert len(written(cluster)) == 2
    text_of(*container["args"], f"--kubeconfig={kubeconfig_for(cluster, hook)}")
    assert (written(cluster), wait_clean(cluster, "web", 1)) == ([], ["a"])


def test_upgrade_that_takes_a_permission_away_runs_the_hook(cluster):
    def helm(verb, *flags, values=None):
        chosen = [] if verb == "uninstall" else [DEPLOY / "chart", "-f", "-", "-o", "yaml", "--skip-crds"]
        command = [tool("helm"), "--kubeconfig", cluster.kubeconfig, "-n", "default", verb, "mover"]
        return yaml.safe_load(output_of([*command, *chosen, *flags], yaml.safe_dump(values)))

    def events(values):
        release = helm("upgrade", "--dry-run=server", "--reset-values", values=values)
        return {event for hook in release.get("hooks", ()) for event in hook["events"]}

    helm("install", values=BOTH)
    try:
        assert events(BOTH) == {"post-delete"}
        assert events({"deschedulerPolicy": {"moves": {"steer": True}}}) == {"post-delete", "post-upgrade"}
        assert events({}) == {"post-upgrade"}
    finally:
        helm("uninstall", "--no-hooks")
