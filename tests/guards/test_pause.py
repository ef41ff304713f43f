"""A pause, by annotation or by policy: what it holds, what goes on, and what ends it."""

import pytest

from reconciler.engine.one_pass import run_instance
from reconciler.engine.options import EngineOptions
from reconciler.model.durations import show_time
from reconciler.model.marks import PAUSED, PAUSED_UNTIL
from reconciler.policy.resources import merge_resources
from reconciler.sandbox.objects import node
from reconciler.testing.objects import START, namespace, policy, profile, replicas
from reconciler.testing.simulation import loaded
from reconciler.wire.fields import trim
from reconciler.wire.kinds import NAMESPACES
from tests.engine.storm import Hesitant
from tests.guards.scene import DUPLICATES, TAINTS, enforcing, hold_of, loner, loners, scene, seconds
from tests.policy import policies
from tests.support.commands import input_flags, invoke, json_of, text_of


def pause(reason="incident 7", until=None, name="kube-system"):
    return namespace(name, annotations={PAUSED: reason} | ({} if until is None else {PAUSED_UNTIL: until}))


@pytest.mark.parametrize("reason", ["incident 7", "", "false"])
def test_the_annotation_holds_every_pod_until_it_is_removed(reason):
    sim = enforcing(pause(reason), loner()).run(86400)
    assert (sim.evicted, sim.held) == ([], {"victim": "paused"})
    assert repr(reason) in hold_of(sim, "victim").why
    sim.put(namespace("kube-system"))
    assert sim.run(0.1).evicted == ["victim"]


def test_only_the_leases_namespace_counts():
    assert enforcing(pause(name="default"), loner()).evicted == ["victim"]
    sim = scene(pause(name="ops"), loner()).start(policy(TAINTS), lease_namespace="ops")
    assert sim.held == {"victim": "paused"}


def test_an_end_alone_pauses_nothing():
    ending = namespace("kube-system", annotations={PAUSED_UNTIL: show_time(START + 600)})
    assert enforcing(ending, loner()).evicted == ["victim"]


@pytest.mark.parametrize(
    "until", [show_time(START + 600), " 2030-03-17T19:56:40+02:00\n", "2030-03-17t17:56:40z"]
)
def test_it_ends_by_itself(until):
    assert seconds(enforcing(pause(until=until), loner()).run(700)) == [600]


@pytest.mark.parametrize(
    "until", ["", "2h", "tomorrow", "2020-01-01", "2020-01-01T00:00:00", "1577836800", "9" * 9000]
)
def test_an_end_that_cannot_be_read_leaves_it_paused_and_says_so(until):
    sim = enforcing(pause(until=until), loner()).run(400 * 86400)
    assert f"{PAUSED_UNTIL} cannot be read" in hold_of(sim, "victim").why
    sim.put(pause(until=show_time(START)))
    assert sim.run().evicted == ["victim"]


@pytest.mark.parametrize(
    ("written", "at", "is_paused"),
    [([PAUSED], -60, True), ([PAUSED], -3600, False), ([PAUSED, PAUSED_UNTIL], -60, False), ([], -60, False)],
)
def test_an_end_that_had_passed_before_the_pause_was_written_is_not_its_own(written, at, is_paused):
    paused = pause("incident", show_time(START - 600))
    fields = {"f:metadata": {"f:annotations": {f"f:{key}": {} for key in written}}}
    paused["metadata"]["managedFields"] = [{"time": show_time(START + at), "fieldsV1": fields}]
    for seen in (paused, {"kind": "Namespace", **trim(paused, NAMESPACES.saved)}):
        assert enforcing(seen, loner()).held == ({"victim": "paused"} if is_paused else {})


def test_a_leases_namespace_that_cannot_be_understood_counts_as_paused():
    assert enforcing(namespace("kube-system", {"tier": 5}), loner()).held == {"victim": "paused"}


BRAKES = {
    "annotation": lambda sim, rules, on: sim.put(pause() if on else namespace("kube-system")),
    "policy": lambda sim, rules, on: sim.engine.set_policy(loaded(policy(rules, paused=on))),
    "profile": lambda sim, rules, on: sim.engine.set_policy(
        loaded(policy(profiles=[profile(rules) | {"paused": on}]))
    ),
}


@pytest.mark.parametrize("brake", BRAKES)
@pytest.mark.parametrize(
    "rules", [{TAINTS: {"for": "10m"}}, {DUPLICATES: {"for": "10m"}}], ids=[TAINTS, DUPLICATES]
)
def test_ages_go_on_through_a_pause(brake, rules):
    sim = scene(*replicas("web", "bad", "bad")).start(policy(rules)).run(100)
    BRAKES[brake](sim, rules, True)
    assert set(sim.run(800).held.values()) == {"paused"}
    BRAKES[brake](sim, rules, False)
    assert seconds(sim.run(200)) == pytest.approx([901.5], abs=1)


@pytest.mark.parametrize("brake", BRAKES)
def test_a_decision_that_is_not_sent_yet_is_stopped(brake):
    sim = scene(loner())
    sim.accepting = False
    tracker = sim.start(policy(TAINTS)).engine.tracker
    assert tracker.still_wanted(tracker.outbox[0])
    BRAKES[brake](sim, TAINTS, True)
    assert not tracker.still_wanted(tracker.outbox[0])


def test_one_pass_goes_on_if_a_pause_arrives_in_the_middle_of_a_review():
    sim = scene(*loners(3))
    engine = sim.engine = Hesitant(sim.store, lambda: sim.now, sim.journal, EngineOptions(one_pass=True))
    engine.set_policy(loaded(policy(TAINTS)))
    [instance] = engine.instances
    steps = run_instance(engine, instance, ["bad"], 0)
    next(steps)
    engine.set_policy(loaded(policy(profiles=[profile(TAINTS) | {"paused": True}])))
    list(steps)
    assert (sim.waiting, list(sim.held.values())) == ([], ["paused"] * 3)


def test_a_paused_profile_stops_no_other():
    lifetime = profile({"PodLifeTime": {"maxPodLifeTimeSeconds": 60}}, name="recycle") | {"paused": True}
    sim = scene(loner(), loner("old", "a")).start(policy(profiles=[lifetime, profile(TAINTS)]))
    assert (sim.evicted, sim.held) == (["victim"], {"old": "paused"})


@pytest.mark.parametrize(("file", "spec"), [({"paused": True}, {}), ({}, {"paused": True})])
def test_a_teams_policy_is_paused_by_the_file_or_by_itself(file, spec):
    team = policies.resource(profile(TAINTS) | spec, namespace="default")
    del team["spec"]["name"]
    sim = scene(loner()).start(merge_resources(loaded(policy(**file)), [team]).policy)
    assert sim.held == {"victim": "paused"}


def test_v1alpha1_can_be_paused():
    assert policies.load(policies.v1(paused=True)).policy.settings.paused


@pytest.mark.parametrize(
    "key", ["pause", "Paused", "dryrun", "dry-run", "dry_run", "trial", "suspend", "pausedUntil"]
)
def test_a_misspelt_brake_is_refused(key):
    assert "could evict more pods; did you mean" in policies.refusal(
        policies.v2(policies.profile(**{key: True}))
    )


def test_plan_explain_and_a_saved_snapshot_show_it(tmp_path):
    objects = node("bad", taints=["broken"]), node("a"), loner(), loner("fine", "a")
    flags = input_flags(tmp_path, policy(TAINTS), *objects, pause("x\x1b[2J", show_time(START + 60)))
    saved = tmp_path / "saved.json"
    plan = json_of("plan", *flags, "--no-guards", f"--save-snapshot={saved}")
    assert (plan["evictions"], [each["heldBy"] for each in plan["held"]]) == ([], ["paused"])
    assert [(each["source"], each["until"]) for each in plan["paused"]] == [
        ("annotation", show_time(START + 60))
    ]
    assert json_of("plan", flags[0], "--no-guards", f"--snapshot={saved}") == plan
    assert json_of("plan", *flags, "--leader-elect-resource-namespace=ops")["paused"] == []

    assert json_of("explain", "default/fine", *flags)["paused"] == plan["paused"]
    for text in (text_of("plan", *flags), text_of("explain", "default/victim", *flags)):
        assert "Paused: evictions are paused" in text and "\x1b" not in text
    assert "held by paused" in text


def test_check_names_the_brakes(tmp_path):
    rules = policy(profiles=[profile(TAINTS) | {"dryRun": True}], paused=True)
    text = text_of("check", input_flags(tmp_path, rules)[0].partition("=")[2])
    assert text.endswith("'default' (dry run)\nThe whole policy is paused.\n")


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ([], "REASON"),
        ([" "], "REASON"),
        (["a\nb"], "one line"),
        (["x" * 300], "256"),
        (["--for=0", "x"], "--for"),
        (["--for=2", "x"], "not a duration"),
    ],
)
def test_pause_refuses_bad_input_before_it_connects(tmp_path, args, cause):
    done = invoke("pause", f"--kubeconfig={tmp_path / 'absent'}", *args)
    assert (done.exit_code, cause in done.stderr) == (2, True), done.stderr
