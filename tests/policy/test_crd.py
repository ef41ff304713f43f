from pathlib import Path

import pytest
import yaml

from reconciler.kube.errors import ApiError
from reconciler.policy import crd
from reconciler.policy.policy import Policy
from reconciler.policy.resources import merge_resources
from reconciler.sandbox import path_of
from tests.policy.policies import HOUR, WINDOW, entry, profile
from tests.support.cluster import ignoring
from tests.support.wait import wait_until

SHIPPED = Path(__file__).parents[2] / "deploy/chart/crds/deschedulingpolicies.yaml"


def test_the_shipped_definition_is_current():
    assert SHIPPED.read_text() == crd.render(), f"run: python -m reconciler.policy.crd > {SHIPPED}"


def test_the_api_server_keeps_a_good_policy_and_loses_no_mistake(cluster):
    def obj(name, spec, **more):
        kind = {"apiVersion": f"{crd.GROUP}/v1alpha1", "kind": "DeschedulingPolicy"}
        return kind | {"metadata": {"namespace": "default", "name": name}, "spec": spec, **more}

    def served():
        with ignoring(404):
            return cluster.api.get(path_of(obj("", {}), collection=True))

    def accepted(stored):
        return merge_resources(Policy(), [stored]).verdicts[stored["metadata"]["uid"]].accepted

    cluster.create(yaml.safe_load(SHIPPED.read_text()))
    wait_until(served)
    args = HOUR | {"for": "1m", "states": ["Pending"], "labelSelector": {"matchLabels": {"a": "b"}}}
    evictor = entry("DefaultEvictor", {"podProtections": {"extraEnabled": ["PodsWithPVC"]}})
    spec = profile(entry(args=args, id="stuck"), evictor, windows=[WINDOW])
    good = cluster.create(obj("good", spec))
    assert good["spec"] == spec
    assert accepted(good)

    mistakes = [
        obj("beside", profile(), windows=[WINDOW]),
        obj("spec", profile(window=[WINDOW])),
        obj("window", profile(windows=[WINDOW | {"timezone": "Asia/Tokyo"}])),
        obj("entry", profile(entry(states=["Pending"]))),
        obj("args", profile(entry(args=HOUR | {"state": ["Pending"]}))),
        obj("selector", profile(entry(args=HOUR | {"labelSelector": {"app": "web"}}))),
        obj("null-label", profile(entry(args=HOUR | {"labelSelector": {"matchLabels": {"app": None}}}))),
        obj("plugins", profile(plugins={"deschedule": {"disable": ["PodLifeTime"]}})),
    ]
    assert [each["metadata"]["name"] for each in mistakes if accepted(cluster.create(each))] == []
    for wrong in [{"states": "Pending"}, {"states": [None]}]:
        with pytest.raises(ApiError, match=r"args\.states.*HTTP 422"):
            cluster.create(obj("type", profile(entry(args=HOUR | wrong))))

    condition = {"type": "Accepted", "status": "False", "reason": "Invalid", "message": "Why"}
    condition |= {"observedGeneration": 1, "lastTransitionTime": "2030-01-01T00:00:00Z"}
    stored = cluster.api.patch(f"{path_of(good)}/status", {"status": {"conditions": [condition]}})
    assert (stored["status"]["conditions"], stored["metadata"]["generation"]) == ([condition], 1)
