"""The judge of moves finds each kind of harm, and takes no sound move for one."""

from copy import deepcopy

import pytest

from reconciler.model import marks
from reconciler.sandbox.objects import node
from reconciler.testing.objects import pdb
from tests.e2e.move_judge import AVOID, COST, EVICT, HASH, OURS, Judge

THIRD = "it was deleted, and is neither a released pod nor a replacement"
READY = {"type": "Ready", "status": "True"}
EVICTED = {"type": "DisruptionTarget", "reason": "EvictionByEvictionAPI"}


class Story:
    """Gives a judge the events of steps such as "release a". The pods named x... belong to another app."""

    def __init__(self, steps, min_available=None):
        self.judge = Judge([pdb("web", minAvailable=min_available)] if min_available else [])
        self.pods = {}
        for step in steps.split(", "):
            verb, *names = step.split()
            for name in names:
                change = getattr(self, verb)(name if verb in ("create", "start") else self.pods[name])
                self.judge.note(change or "MODIFIED", deepcopy(self.pods[name]))

    def create(self, name):
        app = "other" if name.startswith("x") else "web"
        metadata = {"name": name, "uid": name, "labels": {"app": app, HASH: "1"}, "annotations": {}}
        metadata["ownerReferences"] = [{"kind": "ReplicaSet", "uid": app, "controller": True}]
        status = {"phase": "Running", "conditions": []}
        self.pods[name] = {"kind": "Pod", "metadata": metadata, "spec": {}, "status": status}
        return "ADDED"

    def start(self, name):
        self.create(name)
        self.ready(self.pods[name])
        return "ADDED"

    def ready(self, pod):
        pod["status"]["conditions"] = [READY]

    def unready(self, pod):
        pod["status"]["conditions"] = []

    def opt_out(self, pod):
        pod["metadata"]["annotations"][EVICT] = "false"

    def release(self, pod):
        del pod["metadata"]["labels"][HASH]
        pod["metadata"]["annotations"][OURS + "move"] = "{}"
        pod["metadata"]["ownerReferences"][0]["controller"] = False
        pod["metadata"]["ownerReferences"].append({"kind": "Deployment", "uid": "d", "controller": True})

    def relabel(self, pod):
        pod["metadata"]["labels"][HASH] = "1"

    def put_back(self, pod):
        self.relabel(pod)
        del pod["metadata"]["annotations"][OURS + "move"], pod["metadata"]["ownerReferences"][1]
        pod["metadata"]["ownerReferences"][0]["controller"] = True

    def cheapen(self, pod):
        pod["metadata"]["annotations"][COST] = "-2147483648"

    def evict(self, pod):
        pod["status"]["conditions"].append(EVICTED)
        self.delete(pod)

    def delete(self, pod):
        pod["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"

    def remove(self, pod):
        return "DELETED"

    def relist(self, pod):
        return "ADDED"


def test_the_judge_knows_the_keys_that_the_product_uses():
    assert (AVOID, COST, EVICT, HASH) == (marks.AVOID, marks.DELETION_COST, marks.EVICT, marks.TEMPLATE_HASH)
    assert marks.MOVE.startswith(OURS)


@pytest.mark.parametrize(
    ("steps", "harm"),
    [
        ("start a b, release a, start new, evict a, remove a", None),
        ("start a b, release a, start new, put_back a, delete new, remove new", None),
        ("start a b, release a, start new, put_back a, delete a", None),
        ("start a b, release a, put_back a, create new, remove new", None),
        ("start a b, release a, start new, put_back a, delete b, remove b", f"b: {THIRD}"),
        ("start a b, release a, start new, put_back a, remove b", f"b: {THIRD}"),
        ("start a b, delete b", f"b: {THIRD}"),
        ("start a x1, release a, start x2, delete x2", f"x2: {THIRD}"),
        # The pods of an earlier move are third pods in the next.
        ("start a b, release a, start c, evict a, release b, start d, put_back b, delete c", f"c: {THIRD}"),
        ("start a b, release a, put_back a, release b, start c, put_back b, delete a", f"a: {THIRD}"),
        ("start a b, release a, start c, release b, start d, put_back a, delete c", None),
        ("start a b, opt_out b, evict a", None),
        ("start a b, opt_out b, evict b, remove b", "b: it opted out, and was evicted"),
        ("start a, release a, create new, ready new, evict a", None),
        ("start a, release a, create new, put_back a, delete new", None),
        ("start a, release a, create new, evict a", "a: its loss left web with 0 ready pods, and it needs 1"),
        ("start a x, unready a", "a: its loss left web with 0 ready pods, and it needs 1"),
        ("start a, relist a", "a: it was listed again, so the watch broke and may have missed a deletion"),
    ],
)
def test_the_judge_tells_harm_from_none(steps, harm):
    assert Story(steps).judge.harms == ([harm] if harm else [])


def test_a_budget_is_the_least_number_of_ready_pods():
    assert Story("start a b, release a, start new, evict a", min_available=2).judge.harms == []
    assert Story("start a b, release a, create new, put_back a, delete a", min_available=2).judge.harms == [
        "a: its loss left web with 1 ready pods, and it needs 2"
    ]


def test_steps_are_counted_once():
    unready = "release a, create c, put_back a, delete c, remove c"
    ready = "release a, start d, put_back a, delete d, remove d"
    judge = Story(f"start a b, {unready}, {ready}, release a, start e, evict a, remove a, evict b").judge
    assert judge.counts == {
        "releases": 3,
        "put-backs": 2,
        "put-backs with a ready replacement": 1,
        "deletions": 2,
        "evictions": 2,
        "evictions of released pods": 1,
    }


@pytest.mark.parametrize(
    ("steps", "left"),
    [
        ("start a, release a, put_back a", []),
        ("start a, release a, start new, evict a", []),
        ("start a, release a", [f"{OURS}move", f"a change to {HASH}", "a change to its owners"]),
        ("start a, release a, relabel a", [f"{OURS}move", "a change to its owners"]),
        ("start a, cheapen a", ["a change to its deletion cost"]),
    ],
)
def test_what_is_left_on_a_pod(steps, left):
    assert Story(steps).judge.leftovers() == [f"a: {each}" for each in left]


def test_what_is_left_on_a_node():
    judge = Judge()

    def show(*taints, **metadata):
        obj = node("n", taints=taints)
        obj["metadata"] |= {"uid": "n", **metadata}
        judge.note("MODIFIED", obj)
        return judge.leftovers(), judge.moves_in_flight()

    assert show("repair") == ([], 0)
    assert show(AVOID) == show("repair", AVOID) == ([f"n: {AVOID}"], 1)
    assert show(annotations={OURS + "move": "{}"}) == ([f"n: {OURS}move"], 0)
    assert judge.counts == {"steers": 1}


@pytest.mark.parametrize(
    ("steps", "settled"),
    [
        ("start a b", True),
        ("start a", False),
        ("start a, create b", False),
        ("start a b c, evict c", False),
        ("start a b c, evict c, remove c", True),
    ],
)
def test_an_app_has_settled_with_just_its_replicas_all_ready(steps, settled):
    assert Story(steps).judge.unsettled({"web": 2}) == ([] if settled else ["web"])
