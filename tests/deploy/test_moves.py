"""What the chart grants for moves, what confines it, and what cleans up after it."""

import pytest
import yaml

from reconciler.model.marks import AVOID, DELETION_COST, EVICT, MOVE, TEMPLATE_HASH
from reconciler.sandbox import path_of
from reconciler.sandbox.objects import deployment
from reconciler.testing.objects import released
from tests.deploy.rendered import (
    DEPLOY,
    RenderError,
    chart,
    hook_events,
    kubeconfig_for,
    kustomized,
    manifest,
    objects_in,
    one,
    output_of,
    pod_template,
)
from tests.support.commands import text_of
from tests.support.moves import wait_clean, written
from tests.support.tools import tool

BOTH = {"deschedulerPolicy": {"moves": {"steer": True, "surge": True}}}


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


@pytest.mark.external
@pytest.mark.parametrize(
    "key",
    [
        *(MOVE, TEMPLATE_HASH, DELETION_COST, EVICT),
        *("", "example.com/*", "a/b/c", "a\n", 'a"] + ["b', "a'", "a\\", "{{ .Release.Name }}", "x" * 64),
        *(None, 1, ["a"]),
    ],
)
def test_webhook_key_that_is_guarded_or_is_no_key_is_refused(key):
    with pytest.raises(RenderError, match=r"rbac\.webhookKeys"):
        chart({"rbac": {"webhookKeys": ["fine", key]}})


@pytest.mark.external
def test_every_workload_has_time_to_put_pods_back_when_it_stops():
    for objects in chart(), chart({"kind": "CronJob"}), kustomized("deployment"), kustomized("cronjob"):
        assert pod_template(objects)["spec"]["terminationGracePeriodSeconds"] > 65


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
