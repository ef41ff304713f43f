"""`explain` and saved snapshots against `plan`, on random clusters and any cases beside the repository."""

import json

import pytest

from reconciler.cluster.changes import Field
from reconciler.model.durations import show_time
from reconciler.testing.objects import policy
from tests.engine.test_incremental import TRIALS, moves_for
from tests.support.cases import case_files, case_flags
from tests.support.commands import json_of
from tests.support.simulation import Chaos

TAINTS = "RemovePodsViolatingNodeTaints"
WHO = ("profile", "strategy", "id")
HOLD = ("heldBy", "why", "liftedBy", "until")


def pick(entry, keys):
    return tuple(entry[key] for key in keys)


def cases():
    """Pairs of a name and a case."""
    for name, (apps, variants) in TRIALS.items():
        for seed in range(4):
            chaos = Chaos(seed, apps)
            chaos.change_budget()
            chaos.change_pod(Field.POD_MARKS)
            chaos.change_pod(Field.POD_LEAVING)
            rules = policy(TAINTS, {name: variants[0]}, **moves_for(name))
            snapshot = {"kind": "List", "items": list(chaos.objects.values())}
            yield f"{name} {seed}", {"policy": rules, "snapshot": snapshot, "now": show_time(chaos.now)}
    for file in (*case_files("cases"), *case_files("goals/placement"), *case_files("goals/room")):
        yield file.name, json.loads(file.read_text())


@pytest.mark.parametrize("guards", [[], ["--no-guards"]], ids=["guarded", "unguarded"])
@pytest.mark.slow
def test_explain_and_a_saved_snapshot_agree_with_plan(tmp_path, guards, sampled):
    saved, verdicts = tmp_path / "saved.json", set()
    for name, case in sampled(cases()):
        if "refused" in case:
            continue
        rules, snapshot, now = case_flags(tmp_path, case)
        common = [rules, *guards]
        flags = [*common, snapshot, now]
        plan = json_of("plan", *flags, f"--save-snapshot={saved}")
        assert json_of("plan", *common, f"--snapshot={saved}") == plan, name

        named = {pick(each, ("namespace", "name")) for each in (*plan["evictions"], *plan["held"])}
        pods = [each["metadata"] for each in case["snapshot"]["items"] if each["kind"] == "Pod"]
        others = sorted({pick(each, ("namespace", "name")) for each in pods} - named)
        for pod in (*typical_pods(plan), *others[:1]):
            explained = json_of("explain", "/".join(pod), *flags)
            check(explained, plan, pod, f"{name}: {pod}")
            verdicts.add(explained["verdict"])
    assert verdicts >= {"evict", "held", "stays"}


def typical_pods(plan):
    """The first and the last of the pods that the plan treats alike. Each explanation costs a whole plan."""
    outcomes, alike = {}, {}
    for each in (*plan["evictions"], *plan["held"]):
        outcomes.setdefault(pick(each, ("namespace", "name")), []).append(
            (*pick(each, WHO), each.get("heldBy"))
        )
    for pod, outcome in outcomes.items():
        alike.setdefault(tuple(outcome), []).append(pod)
    return dict.fromkeys(pod for pods in alike.values() for pod in (pods[0], pods[-1]))


def check(explained, plan, pod, where):
    def planned(side, *keys):
        return sorted(pick(e, WHO + keys) for e in plan[side] if pick(e, ("namespace", "name")) == pod)

    def opinions(verdict):
        return [each for each in explained["strategies"] if each["verdict"] == verdict]

    evicted, held = planned("evictions", "reason", "destination"), planned("held", "reason", *HOLD)
    assert [pick(each, (*WHO, "facts", "destination")) for each in opinions("evict")] == evicted, where
    if evicted:
        assert explained["verdict"] == "evict", where
        return
    told = sorted(pick(each, (*WHO, "facts")) + pick(each["holds"][0], HOLD) for each in opinions("held"))
    assert told == held, where
    assert explained["verdict"] in (["held"] if held else ["stays", "terminating"]), where
