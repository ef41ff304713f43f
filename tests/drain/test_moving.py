"""A drain that is under way, while the cluster changes."""

from reconciler.model.selectors import parse_selector
from reconciler.sandbox.objects import node
from reconciler.testing.objects import START, beside, pod, running, unschedulable
from tests.drain.scene import Scene
from tests.guards.scene import change
from tests.support.simulation import deployed, replica


def arrive(scene, name, on, app="web", ready=True, **template):
    new = replica(name, on, app, age=START - scene.now, ready=ready, **template)
    new["metadata"]["uid"] = name
    scene.put(new)
    return scene.run()


def test_it_is_over_only_once_the_replacement_is_ready():
    scene = Scene(*deployed("web", "old", "a")).drain()
    assert scene.states() == {"web-0": "starting"}
    assert arrive(scene, "new", "b", ready=False).states() == {"web-0": "starting"}
    assert arrive(scene, "new", "b").states() == {"web-0": "moved"}


def test_it_does_not_wait_for_the_replacement_of_a_pod_that_was_not_ready():
    scene = Scene(deployed("web", "old")[0], replica("web-0", "old", ready=False))
    assert scene.drain().states() == {"web-0": "moved"}


def test_it_does_not_wait_for_a_workload_that_is_scaled_down():
    scene = Scene(*deployed("web", "old", "a")).drain()
    assert change(scene, "Deployment", "web", spec={"replicas": 1}).states() == {"web-0": "moved"}


def test_a_small_pod_waits_until_a_large_one_has_landed():
    scene = Scene(*deployed("large", "old", "b", cpu="3500m"), *deployed("small", "old", "old", cpu="400m"))
    scene.put(*deployed("tiny", "old", "b", cpu="200m"))
    scene.put(node("c", cpu="1"))
    assert (scene.drain().evicted, scene.held["tiny-0"]) == (["large-0", "small-0"], "drain")
    arrive(scene, "new-large", "a", "large", cpu="3500m")
    assert "tiny-0" in arrive(scene, "new-small", "c", "small", cpu="400m").evicted


def test_a_lone_replica_whose_surge_turns_out_impossible_stays_up():
    scene = Scene(*deployed("web", "old")).drain()
    change(scene, "Deployment", "web", spec={"strategy": {"type": "Recreate"}}).run(900)
    assert (scene.evicted, scene.writes, scene.states()) == (
        [],
        ["surge web-0", "undo web-0"],
        {"web-0": "blocked"},
    )


def test_a_pod_whose_room_has_been_taken_is_not_stranded():
    scene = Scene(*deployed("web", "old", "old", cpu="3")).drain()
    scene.put(running(pod("intruder", "b", cpu="3")))
    arrive(scene, "new", "a", cpu="3")
    assert (scene.evicted, scene.states()) == (["web-0"], {"web-0": "moved", "web-1": "blocked"})


def test_a_pod_that_comes_back_is_not_chased():
    everything = {"tolerations": [{"operator": "Exists"}]}
    scene = Scene(*deployed("web", "old", "a", **everything), force=True).drain()
    assert arrive(scene, "new", "old", **everything).run(900).evicted == ["web-0"]
    assert scene.states()["new"] == "blocked"


def test_a_terminating_pod_is_waited_for_no_longer_than_asked():
    stuck = running(pod("stuck", "old", owner=None))
    stuck["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    scene = Scene(stuck, skip_wait_after=60).drain()
    assert (scene.run(50).states(), scene.run(10).states()) == ({"stuck": "evicting"}, {"stuck": "removed"})


def test_a_small_pod_leaves_the_room_that_a_waiting_large_one_needs():
    large, small = deployed("large", "old", "old", cpu="3500m"), deployed("small", "old", "c", cpu="600m")
    scene = Scene(*large, *small, node("c", cpu="2")).drain()
    assert arrive(scene, "first", "a", "large", ready=False, cpu="3500m").evicted == ["large-0"]
    assert arrive(scene, "first", "a", "large", cpu="3500m").evicted == ["large-0", "large-1"]
    assert "small-0" in arrive(scene, "second", "b", "large", cpu="3500m").evicted


def test_with_room_to_spare_no_pod_waits_for_another_workload():
    scene = Scene(*deployed("large", "old", "old", cpu="1"), *deployed("small", "old", "a")).drain()
    assert scene.evicted == ["large-0", "small-0"]


def test_force_does_not_wait_for_a_sibling_that_no_node_takes():
    scene = Scene(*deployed("web", "old", "old", cpu="5"), force=True)
    assert [each.goes_down for each in scene.fates().values()] == [True, True]
    assert scene.drain().evicted == ["web-0"]
    scene.put(unschedulable(replica("new", None, cpu="5", ready=False)))
    assert scene.run().states() == {"web-0": "removed", "web-1": "removed"}


def test_a_pod_that_becomes_the_last_replica_before_its_request_is_surged():
    scene = Scene(*deployed("web", "old", "a"))
    scene.accepting = False
    assert scene.drain().waiting == ["web-0"]
    change(scene, "Deployment", "web", spec={"replicas": 1}).delete("Pod", "web-1")
    scene.accepting = True
    assert (scene.run().evicted, scene.writes) == ([], ["surge web-0"])


def test_a_released_pod_still_matches_a_selector_on_its_hash():
    scene = Scene(*deployed("web", "old"), pod_selector=parse_selector("pod-template-hash=5d9f8b7c6"))
    assert (scene.drain().states(), scene.writes) == ({"web-0": "surging"}, ["surge web-0"])


def beside_a_drain_of(other, own, **keywords):
    web = deployed("web", own, other, **keywords)
    return Scene(node(own), node(other, unschedulable=True), *web, nodes=[own]).drain()


def test_a_pod_whose_sibling_another_drain_may_evict_is_surged():
    scene = beside_a_drain_of("y", "x")
    assert (scene.writes, scene.evicted) == (["surge web-0"], [])
    scene.delete("Pod", "web-1")
    assert (scene.run(10).evicted, arrive(scene, "new", "a").evicted) == ([], ["web-0"])


def test_two_drains_take_turns_with_a_workload_that_has_no_budget_and_cannot_be_surged():
    recreated = {"strategy": {"type": "Recreate"}}
    first, second = beside_a_drain_of("y", "x", **recreated), beside_a_drain_of("x", "y", **recreated)
    assert (first.evicted, second.evicted) == (["web-0"], [])
    assert second.run(2).evicted == ["web-0"]


def test_a_pod_waits_until_the_one_that_it_must_run_beside_has_landed():
    scene = Scene(*deployed("app", "old", affinity=beside("cache")), *deployed("cache", "old")).drain()
    assert scene.writes == ["surge cache-0"]
    assert arrive(scene, "new", "b", "cache", ready=False).writes == ["surge cache-0", "surge app-0"]
