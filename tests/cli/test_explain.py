"""`reconciler explain`, on snapshots and on a live cluster."""

import json

import pytest

from reconciler.model.durations import show_time
from reconciler.sandbox.objects import deployment, node
from reconciler.testing.objects import START, anti_affinity, budget, pod, policy, replicas, running
from tests.support.commands import input_flags, invoke, json_of, policy_flag, text_of
from tests.support.wait import wait_until

TAINTS = "RemovePodsViolatingNodeTaints"
NODES = node("a", taints=["repair"]), node("b"), node("c")


@pytest.fixture
def flags(tmp_path):
    return lambda *args: input_flags(tmp_path, *args)


def guards_of(opinion, side="holds"):
    return [hold["heldBy"] for hold in opinion[side]]


def test_each_instance_gives_its_facts(flags):
    rules = policy(
        TAINTS,
        {"PodLifeTime": {"maxPodLifeTimeSeconds": 7200}},
        {"RemovePodsHavingTooManyRestarts": {"podRestartThreshold": 5, "namespaces": {"include": ["x"]}}},
    )
    args = "explain", "default/web-0", *flags(rules, *NODES, *replicas("web", "a"))
    found = json_of(*args)
    taints, lifetime, restarts = found["strategies"]
    assert (found["verdict"], taints["verdict"], taints["destination"]) == ("evict", "evict", "b")
    assert "repair:NoSchedule" in taints["facts"]
    assert (lifetime["verdict"], lifetime["deadline"]) == ("fine", show_time(START + 3601))
    assert "1h old" in lifetime["facts"]
    assert restarts["verdict"] == "skipped"
    text = text_of(*args)
    assert text.startswith(f"default/web-0 would be evicted by {TAINTS}.\n")
    assert all(each["facts"] in text for each in found["strategies"])


def test_every_hold_is_named_with_what_lifts_it(flags):
    marked = {"karpenter.sh/do-not-disrupt": "true"}
    pods = replicas("web", "a", annotations=marked, volumes=[{"name": "tmp", "emptyDir": {}}])
    args = "explain", "default/web-0", *flags(policy(TAINTS), *NODES, *pods, budget("web", 0))
    (opinion,) = json_of(*args)["strategies"]
    assert guards_of(opinion) == ["mark", "protection", "pdb"]
    text = text_of(*args)
    assert all(hold["why"] in text and hold["liftedBy"] in text for hold in opinion["holds"])


def test_a_pod_that_is_fine_shows_what_would_hold_it(flags):
    text = text_of(
        "explain", "default/bare", *flags(policy(TAINTS), *NODES, running(pod("bare", "b", owner=None)))
    )
    assert text.startswith("default/bare stays")
    assert "it has no owner to replace it" in text.partition("Would hold it")[2]


def test_refusing_nodes_are_grouped_by_rule(flags):
    small = [node(f"small-{i}", memory="1Gi") for i in range(6)]
    items = NODES[0], node("shut", unschedulable=True), *small, *replicas("web", "a", memory="2Gi")
    args = "explain", "default/web-0", *flags(policy(TAINTS, evictor={"nodeFit": True}), *items)
    found = json_of(*args)
    assert guards_of(found["strategies"][0]) == ["nodeFit"]
    assert found["nodes"]["summary"] == "0/8 nodes: 6 too little memory, 1 cordoned, 1 its present node"
    assert found["nodes"]["refused"]["cordoned"] == ["shut"]
    assert "small-0, small-1, small-2, small-3 and 2 more" in text_of(*args)


def test_a_violation_that_another_eviction_ends_is_fine(flags):
    pods = replicas("web", "b", "b", affinity=anti_affinity("web"))
    given = flags(policy("RemovePodsViolatingInterPodAntiAffinity"), *NODES, *pods)
    (evicted,) = json_of("plan", *given)["evictions"]
    (spared,) = {"web-0", "web-1"} - {evicted["name"]}
    found = json_of("explain", f"default/{spared}", *given)
    assert found["verdict"] == "stays"
    assert "other evictions resolve that first" in found["strategies"][0]["facts"]


def test_only_the_first_instance_evicts(flags):
    rules = policy(TAINTS, {"PodLifeTime": {"maxPodLifeTimeSeconds": 60}})
    found = json_of("explain", "default/web-0", *flags(rules, *NODES, *replicas("web", "a")))
    assert [each["verdict"] for each in found["strategies"]] == ["evict", "wanted"]


def test_balancing_that_a_limit_cut_short_says_so(flags):
    rules = policy("RemoveDuplicates", maxNoOfPodsToEvictTotal=0)
    given = flags(rules, *NODES, *replicas("web", *["b"] * 4))
    (spared, *_) = {f"web-{i}" for i in range(4)} - {each["name"] for each in json_of("plan", *given)["held"]}
    (opinion,) = json_of("explain", f"default/{spared}", *given)["strategies"]
    assert "stopped early, at maxNoOfPodsToEvictTotal" in opinion["facts"]


def test_waits_that_one_pass_skips_are_shown(flags):
    given = flags(policy({TAINTS: {"for": "2m"}}), *NODES, *replicas("web", "a"))
    (opinion,) = json_of("explain", "default/web-0", *given)["strategies"]
    assert (opinion["verdict"], guards_of(opinion, "waits")) == ("evict", ["for"])
    assert text_of("explain", "default/web-0", *given).split("\n")[0].endswith("first waits out: for.")


def test_the_ledger_adds_backoffs_and_used_limits(tmp_path, flags):
    given = flags(
        policy(TAINTS, maxNoOfPodsToEvictTotal=1), *NODES, *replicas("web", "a"), *replicas("api", "a")
    )
    ledger = {"version": 1, "forgottenUntil": 0, "rate": [0, 0], "teamRate": [0, 0], "moves": []}
    ledger["charges"] = [["gone", "c", "default", f"default/{TAINTS}", False, START - 100]]
    ledger["backoffs"] = [["default/ReplicaSet/api", START - 60, 300, "its replacement never came"]]
    file = tmp_path / "snapshot.json"
    header = {"version": 1, "now": START, "unavailable": [], "usage": {}, "ledger": json.dumps(ledger)}
    file.write_text(json.dumps(json.loads(file.read_text()) | {"reconcilerSnapshot": header}))

    hold = json_of("explain", "default/api-0", *given)["strategies"][0]["holds"][0]
    assert (hold["heldBy"], hold["until"]) == ("backoff", show_time(START + 240))
    (wait,) = json_of("explain", "default/web-0", *given)["strategies"][0]["waits"]
    assert (wait["heldBy"], wait["until"]) == ("maxNoOfPodsToEvictTotal", show_time(START + 200))
    assert not json_of("explain", "default/web-0", *given, "--descheduling-interval=1m")["strategies"][0][
        "waits"
    ]


def test_the_ledger_adds_a_node_that_rests_after_real_usage_relieved_it(tmp_path, flags):
    args = {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}, "for": "0s"}
    args["metricsUtilization"] = {"source": "KubernetesMetrics"}
    rules = policy({"LowNodeUtilization": args}, metricsProviders=[{"source": "KubernetesMetrics"}])
    given = flags(rules, node("a", cpu="4"), node("b", cpu="16"), *replicas("web", "a", cpu="1"))
    ledger = {
        "version": 1,
        "forgottenUntil": 0,
        "rate": [0, 0],
        "teamRate": [0, 0],
        "moves": [],
        "backoffs": [],
    }
    ledger["charges"] = [["gone", "a", "default", "default/LowNodeUtilization", False, START - 100]]
    usage = {
        "nodes": [[name, START, {"cpu": cpu, "memory": 1}] for name, cpu in (("a", 3000), ("b", 100))],
        "pods": [["default", "web-0", {"cpu": 1000, "memory": 1}]],
    }
    file = tmp_path / "snapshot.json"
    header = {
        "version": 1,
        "now": START,
        "unavailable": [],
        "usage": {"": usage},
        "ledger": json.dumps(ledger),
    }
    file.write_text(json.dumps(json.loads(file.read_text()) | {"reconcilerSnapshot": header}))

    (opinion,) = json_of("explain", "default/web-0", *given)["strategies"]
    (wait,) = opinion["waits"]
    assert (opinion["verdict"], wait["heldBy"], wait["until"]) == ("evict", "usage", show_time(START + 200))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("web-0", "like shop/web-1"),
        ("default/", "like shop/web-1"),
        ("default/wb-0", "Did you mean default/web-0?"),
        ("shop/web-0", "Did you mean default/web-0?"),
        ("default/api", "Did you mean default/api-5fd6449d7-0?"),
    ],
)
def test_a_wrong_name_gets_help(flags, name, message):
    pods = *replicas("web", "a"), *replicas("api-5fd6449d7", "a")
    done = invoke("explain", name, *flags(policy(TAINTS), *NODES, *pods))
    assert done.exit_code
    assert message in done.stderr


def test_unscheduled_and_terminating_pods_are_skipped(flags):
    leaving, waiting = replicas("web", "a", None)
    leaving["metadata"]["deletionTimestamp"] = show_time(START)
    given = flags(policy(TAINTS), *NODES, leaving, waiting)
    assert text_of("explain", "default/web-0", *given).startswith("default/web-0 is terminating")
    assert "it has no node yet" in text_of("explain", "default/web-1", *given)


def test_live_cluster_before_and_after_an_eviction(cluster, controller, tmp_path):
    rules = policy(TAINTS, maxNoOfPodsToEvictTotal=1)
    flags = policy_flag(tmp_path, rules), f"--kubeconfig={cluster.kubeconfig}"
    cluster.add_nodes("a")
    names = {each["metadata"]["name"] for each in cluster.deploy(deployment("web", 1), deployment("api", 1))}
    cluster.add_nodes("b")
    cluster.taint("a", "repair")

    saved = tmp_path / "saved.json"
    plan = json_of("plan", *flags, f"--save-snapshot={saved}")
    assert (len(plan["evictions"]), len(plan["held"])) == (1, 1)
    assert json_of("plan", flags[0], f"--snapshot={saved}") == plan

    gone = controller(rules).wait_log("Evicted pod")["pod"]
    wait_until(lambda: cluster.events(TAINTS) and not cluster.pod(gone))
    found = json_of("explain", f"default/{gone}", *flags)
    assert found["verdict"] == "gone"
    assert any(each["what"].startswith(f"{TAINTS}: pod eviction from a") for each in found["history"])
    assert text_of("explain", f"default/{gone}", *flags).startswith(f"default/{gone} is gone.\n\nHistory")
    (left,) = names - {gone}
    found = json_of("explain", f"default/{left}", *flags)
    assert found["ledger"]
    assert guards_of(found["strategies"][0], "waits") == ["maxNoOfPodsToEvictTotal"]
