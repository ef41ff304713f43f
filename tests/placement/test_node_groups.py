"""Which of the autoscaler's groups a node is in, and how many nodes may go."""

import pytest

from reconciler.cluster.overlay import Overlay
from reconciler.cluster.view import ClusterView
from reconciler.placement.node_groups import Allowance, NodeGroups
from reconciler.sandbox.objects import node
from reconciler.settings.autoscaler import AutoscalerSettings
from reconciler.testing.objects import autoscaler_status
from reconciler.testing.simulation import Simulation

EKS, EKSCTL = "eks.amazonaws.com/nodegroup", "alpha.eksctl.io/nodegroup-name"
UUID = "3ec5a1b2-7d0e-4c11-9f6a-0b1c2d3e4f50"
GKE = "https://www.googleapis.com/compute/v1/projects/shop/zones/europe-west1-{}/instanceGroups/gke-{}-grp"
REMOVING = "ToBeDeletedByClusterAutoscaler=1900000000:NoSchedule"


def nodes(prefix, count, **labels):
    return [node(f"{prefix}{index}", labels=labels) for index in range(count)]


def allowances(sim, **settings):
    cluster = ClusterView(Overlay(sim.store))
    groups = NodeGroups(cluster, AutoscalerSettings.model_validate(settings))
    return {name: groups.allowance_of(each) for name, each in cluster.nodes.items()}


@pytest.mark.parametrize(
    "group",
    [
        lambda pool: (pool, f"{pool}-x7k2", {}),
        lambda pool: (pool, f"ip-{len(pool)}-", {EKS: pool}),
        lambda pool: (f"eks-{pool}-{UUID}", f"ip-{len(pool)}-", {EKS: pool}),
        lambda pool: (f"eksctl-web-nodegroup-{pool}-NodeGroup-1XK3F9", f"ip-{len(pool)}-", {EKSCTL: pool}),
        lambda pool: (f"MachineDeployment/default/{pool}", f"ip-{len(pool)}-", {"agentpool": pool}),
        lambda pool: (f"aks-p{len(pool)}-38371103-vmss", f"aks-p{len(pool)}-38371103-vmss00000", {}),
        lambda pool: (f"aks-p{len(pool)}-38371103-vmss", f"ip-{len(pool)}-", {"agentpool": f"p{len(pool)}"}),
        # These are one pool's groups in two zones, and the nodes' names are cut shorter than theirs.
        lambda pool: (
            GKE.format(len(pool), f"production-default-pool-9b6b4f4{len(pool)}"),
            f"gke-productio-default-poo-9b6b4f4{len(pool)}-x1z",
            {"cloud.google.com/gke-nodepool": "default-pool"},
        ),
    ],
)
def test_nodes_are_matched_by_how_real_names_look(group):
    (web, prefix, labels), (large, large_prefix, large_labels) = group("web"), group("web-large")
    sim = Simulation(
        *nodes(prefix, 3, **labels),
        *nodes(large_prefix, 3, **large_labels),
        node("control-plane"),
        autoscaler_status({web: (3, 3), large: (3, 1), "empty": (0, 0)}, nodes=7),
    )
    found = allowances(sim)
    assert {found[f"{prefix}{index}"][:2] for index in range(3)} == {((web,), 0)}
    assert {found[f"{large_prefix}{index}"][:2] for index in range(3)} == {((large,), 2)}
    assert found["control-plane"] == Allowance((), 0, "it is in none of the cluster autoscaler's node groups")


def test_reason_is_true_at_each_size_while_the_status_lags():
    sim = Simulation(*nodes("web-", 5), autoscaler_status({"web": (5, 3)}, nodes=5))
    why = "its node group web has a minimum size of 3, so only 2 of its 5 nodes may go"
    assert allowances(sim)["web-0"] == Allowance(("web",), 2, why)
    sim.taint("web-4", REMOVING)
    sim.delete("Node", "web-3")
    assert allowances(sim)["web-0"] == Allowance(
        ("web",), 0, "its node group web is at its minimum size of 3"
    )
    sim.put(node("web-5"), node("web-6"), node("web-7"), node("web-8"))
    assert allowances(sim)["web-8"] == Allowance(("web",), 2, why)


def test_group_is_not_given_the_nodes_of_a_longer_name():
    sim = Simulation(*nodes("web-", 2), *nodes("web-large-", 2), autoscaler_status({"web": (2, 0)}))
    assert [each.nodes for each in allowances(sim).values()] == [2, 2, 0, 0]


@pytest.mark.parametrize(
    ("groups", "labelled"),
    [
        ({f"eks-web-{UUID}": (2, 2), f"eks-web-{UUID[:-1]}1": (2, 1)}, 4),
        ({"web": (2, 1), "second-zone": (2, 2)}, 4),
        ({"web": (4, 3)}, 1),
    ],
    ids=["two groups fit the label", "too many nodes", "too few nodes"],
)
def test_doubtful_match_gives_way_to_the_totals(groups, labelled):
    some = *nodes("ip-a", labelled, **{EKS: "web"}), *nodes("ip-b", 4 - labelled)
    (shared,) = set(allowances(Simulation(*some, autoscaler_status(groups, nodes=4))).values())
    assert shared[:2] == (tuple(sorted(groups)), 1)
    assert shared.why.endswith("let only 1 of their nodes go")


def test_removals_come_off_the_totals_once():
    sim = Simulation(*nodes("ip-", 8), autoscaler_status({"a": (4, 1), "b": (1, 2)}, nodes=8))
    assert allowances(sim)["ip-0"].nodes == 3
    sim.taint("ip-7", REMOVING)
    assert allowances(sim)["ip-0"].nodes == 2
    sim.delete("Node", "ip-7")
    assert allowances(sim)["ip-0"].nodes == 2
    sim.put(autoscaler_status({"a": (3, 1), "b": (1, 2)}, nodes=7))
    assert allowances(sim)["ip-0"].nodes == 2


def test_policy_names_the_label_and_the_config_map():
    status = autoscaler_status({"a": (2, 2), "b": (2, 0)}, config_map="scaling/status")
    sim = Simulation(*nodes("x", 2, pool="a"), *nodes("y", 2, pool="b"), status)
    assert set(allowances(sim).values()) == {None}
    found = allowances(sim, statusConfigMap="scaling/status", nodeGroupLabel="pool")
    assert [each.nodes for each in found.values()] == [0, 0, 2, 2]


def test_karpenter_keeps_its_own_nodes():
    theirs = node("ip-0", labels={"karpenter.sh/nodepool": "default"})
    assert allowances(Simulation(theirs, autoscaler_status({})))["ip-0"] is None


def test_status_that_is_not_known_holds_every_node():
    status = autoscaler_status({}) | {"data": {"status": "autoscalerStatus: Initializing\n"}}
    held = allowances(Simulation(node("web-0"), status))["web-0"]
    assert held.nodes == 0
    assert "autoscaler is starting" in held.why
