"""Hard rules that came with a version of Kubernetes. These are worked examples, with no scheduler."""

import pytest

from reconciler.model.pods import REQUIRED
from reconciler.sandbox.objects import HOSTNAME, ZONE, node
from reconciler.testing.objects import policy, spread
from tests.guards.scene import TAINTS, change, hold_of, loner
from tests.support.simulation import Simulation


def enforcing_on(minor, *objs):
    sim = Simulation(node("bad", zone="east", taints=["broken"]), node("free", zone="west"), *objs)
    sim.store.kubernetes_minor.put("", minor)
    return sim.start(policy(TAINTS))


@pytest.mark.parametrize(
    ("feature", "spec"),
    [
        (
            "RestartAllContainersOnContainerExits",
            {"initContainers": [{"name": "a", "restartPolicyRules": [{"action": "RestartAllContainers"}]}]},
        ),
        ("UserNamespacesHostNetworkSupport", {"hostNetwork": True, "hostUsers": False}),
        (
            "VolumeBindMountOptions",
            {"containers": [{"name": "a", "volumeMounts": [{"bindMountOptions": ["noexec"]}]}]},
        ),
    ],
)
def test_node_must_declare_the_features_that_a_pod_uses(feature, spec):
    assert enforcing_on(35, loner(**spec)).evicted == ["victim"]
    sim = enforcing_on(37, loner(**spec))
    assert f"1 without the feature {feature}" in hold_of(sim, "victim").why
    assert change(sim, "Node", "free", status={"declaredFeatures": ["Other"]}).evicted == []
    assert change(sim, "Node", "free", status={"declaredFeatures": [feature]}).evicted == ["victim"]


@pytest.mark.parametrize("spec", [{"hostNetwork": True}, {"hostUsers": False}])
def test_half_of_a_feature_needs_no_declaration(spec):
    assert enforcing_on(36, loner(**spec)).evicted == ["victim"]


LABELS = {"app": "web", ZONE: "east"}


def test_spread_by_the_zone_label_that_binding_added_cannot_be_judged():
    def victim(**more):
        return loner(labels=LABELS, topologySpreadConstraints=[spread("web", HOSTNAME) | more])

    assert enforcing_on(34, victim(matchLabelKeys=[ZONE])).evicted == ["victim"]
    assert enforcing_on(35, victim()).evicted == ["victim"]
    assert "zone or region label" in hold_of(enforcing_on(35, victim(matchLabelKeys=[ZONE])), "victim").why


def test_anti_affinity_that_selects_only_the_unbound_replacement_holds_the_pod():
    selector = {"matchExpressions": [{"key": ZONE, "operator": "NotIn", "values": ["east"]}]}
    shy = {"podAntiAffinity": {REQUIRED: [{"topologyKey": HOSTNAME, "labelSelector": selector}]}}
    sim = enforcing_on(35, loner(labels=LABELS), loner("shy", "free", affinity=shy))
    assert sim.held == {"victim": "lastReplica"}
    sim.delete("Pod", "shy")
    assert sim.run().evicted == ["victim"]
