"""Which pod a ReplicaSet would delete if a released one were put back."""

import pytest

from reconciler.disruption.steps.release import short_name
from reconciler.disruption.steps.victim_mark import LOWEST_COST
from reconciler.disruption.surplus import members, surplus_after_put_back
from reconciler.model.marks import DELETION_COST, EVICT, SIBLINGS
from reconciler.testing.objects import released
from reconciler.wire.pods import read_pod
from tests.support.simulation import replica

REPLICA_SET = {"metadata": {"name": "web-5d9f8b7c6", "uid": "default-web-5d9f8b7c6"}}
STAYS = {EVICT: "false"}


def pod(name, state="ready", age=3600, **template):
    """A replica that is "unbound", "starting", "unready" or "ready"."""
    found = replica(name, None if state == "unbound" else "a", age=age, ready=state == "ready", **template)
    found["metadata"]["uid"] = name
    found["status"]["phase"] = "Pending" if state in ("unbound", "starting") else "Running"
    return found


def outcome(*others, replicas=2, own="ready", lists_siblings=True, annotations=None):
    """The names of the victim and of the third pod. Pods named `old-…` were there before the release."""
    siblings = (each["metadata"]["name"] for each in others)
    listed = {SIBLINGS: " ".join(short_name(name) for name in siblings if name.startswith("old"))}
    annotations = (annotations or {}) | (listed if lists_siblings else {})
    raw = released(pod("moved", own, annotations=annotations))
    found = surplus_after_put_back(raw, list(map(read_pod, others)), replicas)
    return found._replace(victim=found.victim and found.victim.name, third=found.third and found.third.name)


@pytest.mark.parametrize(
    ("sibling", "replacement", "needs_mark"),
    [
        ("ready", "ready", True),
        ("ready", "unready", False),
        ("unready", "unready", True),
        ("unready", "starting", False),
        ("starting", "unbound", False),
    ],
)
def test_replacement_is_the_victim_unless_a_sibling_is_further_behind(sibling, replacement, needs_mark):
    assert outcome(pod("old-1", sibling), pod("new-1", replacement))[:3] == ("new-1", needs_mark, None)


@pytest.mark.parametrize(
    ("sibling", "replacement"), [("unready", "ready"), ("starting", "unready"), ("unbound", "starting")]
)
def test_sibling_that_is_further_behind_would_go_whatever_the_cost(sibling, replacement):
    found = outcome(pod("old-1", sibling), pod("new-1", replacement))
    assert (found.victim, found.third, found.has_stand_in) == (None, "old-1", replacement == "ready")


def test_sibling_with_the_lowest_cost_might_go():
    cheap = pod("old-1", annotations={DELETION_COST: str(LOWEST_COST)})
    assert outcome(cheap, pod("new-1")).third == "old-1"
    assert outcome(cheap, pod("new-1", "unready")).victim == "new-1"


def test_released_pod_that_is_furthest_behind_protects_its_siblings():
    assert outcome(pod("old-1", "unready"), pod("new-1"), own="starting").third is None
    assert outcome(pod("old-1", "unready"), pod("new-1"), own="unready").third == "old-1"


def test_of_several_new_pods_the_one_furthest_behind_goes_and_else_the_first():
    first = pod("new-1", age=20)
    assert outcome(pod("old-1"), first, pod("new-2", age=10), replicas=3).victim == "new-1"
    assert outcome(pod("old-1"), first, pod("new-2", "unready", age=10), replicas=3).victim == "new-2"


def test_new_pod_that_is_marked_to_stay_goes_last():
    assert outcome(pod("new-1", age=20, annotations=STAYS), pod("new-2", age=10)).victim == "new-2"
    assert outcome(pod("old-1"), pod("new-1", annotations=STAYS))[:2] == ("moved", True)
    assert outcome(pod("old-1", "unready"), pod("new-1", annotations=STAYS)).third == "old-1"


@pytest.mark.parametrize("replicas", [2, 1, 0])
def test_without_a_replacement_the_released_pod_is_the_victim_unless_it_is_to_stay(replicas):
    assert outcome(pod("old-1"), replicas=replicas).victim == "moved"
    assert outcome(pod("old-1"), replicas=replicas, annotations=STAYS).victim is None


def test_without_a_list_of_siblings_the_youngest_pod_is_the_replacement():
    assert outcome(pod("old-1", age=60), pod("new-1", age=5), lists_siblings=False).victim == "new-1"
    assert outcome(pod("old-1", "unready"), pod("new-1", age=5), lists_siblings=False).third == "old-1"
    assert outcome(pod("old-1", age=9000), replicas=1, lists_siblings=False).victim == "moved"


def test_without_a_list_of_siblings_a_pod_that_is_marked_to_stay_is_not_taken_for_the_replacement():
    """After a scale-down has removed the replacement, the youngest pod is an older sibling."""
    marked = pod("old-1", age=60, annotations=STAYS)
    assert outcome(marked, replicas=1, lists_siblings=False).victim == "moved"


def test_members_are_the_running_pods_that_the_replica_set_has_or_will_adopt():
    own, leaving, ended, foreign, orphan, copy = pods = list(map(pod, "abcdef"))
    leaving["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    ended["status"]["phase"] = "Failed"
    foreign["metadata"]["ownerReferences"][0]["uid"] = "another"
    orphan["metadata"] |= {"ownerReferences": [], "generateName": "web-5d9f8b7c6-"}
    del copy["metadata"]["ownerReferences"]
    assert members(REPLICA_SET, pods) == [read_pod(own), read_pod(orphan)]
