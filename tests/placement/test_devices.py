"""Which nodes have devices for a pod's claims, on plain data."""

import random
from itertools import permutations

import pytest

from reconciler.cluster.overlay import Overlay
from reconciler.cluster.view import ClusterView
from reconciler.placement.devices.usage import devices_now, devices_of, devices_settled
from reconciler.placement.filters import devices
from reconciler.placement.filters.base import Doubt
from reconciler.placement.search import Placement
from reconciler.sandbox.objects import node
from tests.support.devices import (
    DRIVER,
    allocated,
    asking,
    claim_spec,
    claim_template,
    device,
    device_class,
    gpu_pod,
    made_for,
    resource_claim,
    resource_slice,
    sharing,
    taint_rule,
)
from tests.support.simulation import Simulation, replica

FITS = None
MODEL = f"device.attributes['{DRIVER}'].model"
SAME_BUS = {"matchAttribute": f"{DRIVER}/bus"}
BROKEN = {"taints": [{"key": "broken", "effect": "NoSchedule"}]}


class Scene(Simulation):
    """The pod `model` has the device of `a`, and its replacement will ask for `spec`."""

    def __init__(self, *objs, spec=None):
        own = resource_slice("a", [device("gpu-0", model="large", bus=0)])
        nodes = map(node, "abc")
        super().__init__(
            *nodes, device_class(), claim_template(spec=spec), own, *gpu_pod("model", "a"), *objs
        )
        self.view = ClusterView(Overlay(self.store))

    def pod(self, name="model"):
        return self.store.pods[self.objects["Pod", name]["metadata"]["uid"]]

    def verdict(self, on="b", pod="model"):
        return Placement(self.view).fit(self.pod(pod)).refusal(self.view.nodes[on])


def is_doubt(verdict, words):
    return isinstance(verdict, Doubt) and words in verdict


def buses(*values):
    return [device(f"gpu-{index}", bus=value) for index, value in enumerate(values)]


def models(*names):
    return [device(f"gpu-{index}", model=name) for index, name in enumerate(names)]


LARGE = f"{MODEL} == 'large'"
ALLOCATIONS = {
    "enough": (claim_spec(asking(2)), 2, True),
    "too few": (claim_spec(asking(3)), 2, False),
    "two requests cannot share": (claim_spec(asking(), asking()), 1, False),
    "selected": (claim_spec(asking(1, LARGE)), models("small", "large"), True),
    "not selected": (claim_spec(asking(1, LARGE)), models("small", "small"), False),
    "the first request gives way": (claim_spec(asking(), asking(1, LARGE)), models("large", "small"), True),
    "on one bus": (claim_spec(asking(2), constraints=[SAME_BUS]), buses(0, 1, 1), True),
    "on two buses": (claim_spec(asking(2), constraints=[SAME_BUS]), buses(0, 1, 2), False),
    "true is not one": (claim_spec(asking(2), constraints=[SAME_BUS]), buses(True, 1), False),
    "without the attribute": (claim_spec(asking(), constraints=[SAME_BUS]), 1, False),
    "one request is constrained": (
        claim_spec(asking(2), asking(2), constraints=[SAME_BUS | {"requests": ["r1"]}]),
        buses(0, 0, 1, 2),
        True,
    ),
    "the second choice": (claim_spec([asking(1, LARGE), asking(2)]), models("small", "small"), True),
    "no choice": (claim_spec([asking(1, LARGE), asking(2)]), models("small"), False),
    "all": (claim_spec(asking("All")), 3, True),
    "all of none": (claim_spec(asking("All", LARGE)), models("small"), False),
    "all, and one is tainted": (claim_spec(asking("All")), [device("x"), device("y", BROKEN)], False),
    "tainted": (claim_spec(), [device("x", BROKEN)], False),
    "tolerated": (claim_spec(asking(tolerations=[{"operator": "Exists"}])), [device("x", BROKEN)], True),
    "a taint with no effect": (
        claim_spec(),
        [device("x", {"taints": [{"key": "k", "effect": "None"}]})],
        True,
    ),
    "past the limit of a claim": (claim_spec(asking(20), asking(20)), 40, False),
}


@pytest.mark.parametrize(("spec", "offered", "fits"), ALLOCATIONS.values(), ids=ALLOCATIONS)
def test_allocation(spec, offered, fits):
    assert Scene(resource_slice("b", offered), spec=spec).verdict() == (FITS if fits else devices.TOO_FEW)


@pytest.mark.parametrize("seed", range(40))
def test_allocation_finds_a_way_whenever_there_is_one(seed):
    chance = random.Random(seed)
    offered = [(chance.choice("xyz"), chance.randrange(2)) for _ in range(6)]
    wanted = [(chance.randint(1, 2), chance.sample("xyz", 2), chance.random() < 0.4) for _ in range(3)]
    slots = [(names, bound) for count, names, bound in wanted for _ in range(count)]

    def meets(picks):
        pairs = list(zip(picks, slots, strict=True))
        on_one_bus = len({bus for (_, bus), (_, bound) in pairs if bound}) <= 1
        return on_one_bus and all(model in names for (model, _), (names, _) in pairs)

    constrained = [f"r{index}" for index, each in enumerate(wanted) if each[2]]
    spec = claim_spec(
        *(asking(count, f"{MODEL} in {names}") for count, names, _ in wanted),
        constraints=[SAME_BUS | {"requests": constrained}] if constrained else [],
    )
    listed = [device(f"gpu-{index}", model=model, bus=bus) for index, (model, bus) in enumerate(offered)]
    possible = any(map(meets, permutations(offered, len(slots))))
    assert Scene(resource_slice("b", listed), spec=spec).verdict() == (FITS if possible else devices.TOO_FEW)


def test_a_taint_rule_covers_the_devices_that_it_selects():
    scene = Scene(resource_slice("b"), resource_slice("c"), taint_rule("rule", pool="b"))
    assert (scene.verdict("b"), scene.verdict("c")) == (devices.TOO_FEW, FITS)


def test_only_the_newest_generation_of_a_pool_counts():
    scene = Scene(resource_slice("b", name="old"), resource_slice("b", [], name="new", generation=2))
    assert scene.verdict() == devices.TOO_FEW
    scene.delete("ResourceSlice", "new")
    assert scene.verdict() == FITS


def test_devices_that_a_selector_attaches_to_nodes():
    by_name = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["c"]}]}
    scene = Scene(
        resource_slice(None, name="fabric", pool="fabric", nodeSelector={"nodeSelectorTerms": [by_name]})
    )
    assert (scene.verdict("b"), scene.verdict("c")) == (devices.TOO_FEW, FITS)


NOT_MODELLED = {
    "consumesCounters": (
        resource_slice("b", [device("x", {"consumesCounters": [{"counterSet": "s"}]})]),
        None,
    ),
    "sharedCounters": (resource_slice("b", sharedCounters=[{"name": "s"}]), None),
    "allowMultipleAllocations": (
        resource_slice("b", [device("x", {"allowMultipleAllocations": True}), device("y")]),
        None,
    ),
    "aLaterField": (resource_slice("b", [device("x", {"aLaterField": 1})]), None),
    "a list": (
        resource_slice("b", [{"name": "x", "attributes": {"links": {"ints": [1]}}}]),
        claim_spec(asking(1, f"has(device.attributes['{DRIVER}'].links)")),
    ),
    "incomplete": (resource_slice("b", size=2), None),
    "names a device twice": (resource_slice("c", [device("x"), device("x")]), None),
    "adminAccess": (resource_slice("b"), claim_spec(asking(adminAccess=True))),
    "capacity": (resource_slice("b"), claim_spec(asking(capacity={"requests": {"memory": "1Gi"}}))),
    "distinctAttribute": (resource_slice("b"), claim_spec(constraints=[{"distinctAttribute": "a/b"}])),
    "a later choice": (resource_slice("b"), claim_spec([asking(2), asking("All")])),
    "a selector cannot be evaluated": (resource_slice("c"), claim_spec(asking(1, LARGE))),
}


@pytest.mark.parametrize(("words", "given"), NOT_MODELLED.items(), ids=NOT_MODELLED)
def test_what_is_not_modelled_cannot_be_judged(words, given):
    offered, spec = given
    verdict = Scene(resource_slice("b", models("large")), offered, spec=spec).verdict()
    assert is_doubt(verdict, "cannot be judged") and words in verdict


def test_a_pool_over_several_nodes_leaves_only_a_request_for_all_devices_in_doubt():
    halves = [resource_slice(each, [device(each)], pool="both", size=2) for each in "bc"]
    scene = Scene(*halves)
    assert scene.verdict() == FITS
    scene.put(claim_template(spec=claim_spec(asking("All"))))
    assert is_doubt(scene.verdict(), "reach different nodes")
    scene.put(resource_slice("b", [device("c")], name="c", pool="both", size=2))
    assert scene.verdict() == FITS


def test_the_work_of_selectors_is_bounded():
    slices = (
        resource_slice(f"n{i}", [device(f"gpu-{j}", uuid=f"{i}-{j}", model="large") for j in range(100)])
        for i in range(6)
    )
    by_uuid = claim_spec(asking(1, f"has(device.attributes['{DRIVER}'].uuid)"))
    scene = Scene(*slices, resource_slice("b", models("large")), spec=by_uuid)
    assert is_doubt(scene.verdict(), "too many devices apart")
    scene.put(claim_template(spec=claim_spec(asking(1, LARGE))))
    assert scene.verdict() == FITS


@pytest.mark.parametrize("table", ["slices", "classes", "claims", "templates"])
def test_a_kind_that_cannot_be_read_leaves_no_destination(table):
    scene = Scene(resource_slice("b"))
    getattr(scene.store.devices, table).set_available(False)
    assert is_doubt(scene.verdict(), "cannot be read")


def test_taint_rules_are_needed_only_where_they_exist():
    scene = Scene(resource_slice("b"))
    scene.store.devices.taint_rules.set_available(False)
    assert scene.verdict() == FITS
    scene.store.kubernetes_minor.put("", 37)
    assert is_doubt(scene.verdict(), "DeviceTaintRules cannot be read")


@pytest.mark.parametrize("kind", ["DeviceClass", "ResourceClaimTemplate"])
def test_a_replacement_needs_its_class_and_its_template(kind):
    scene = Scene(resource_slice("b"))
    scene.delete(kind, "gpu")
    assert scene.verdict() == f"its {kind} gpu does not exist"


def test_a_device_is_taken_until_its_claim_gives_it_up():
    scene = Scene(resource_slice("b"), *gpu_pod("other", "b"))
    assert scene.verdict() == devices.TOO_FEW
    with scene.view.draft() as draft:
        draft.evict(scene.pod("other"))
        assert scene.verdict() is devices.STILL_IN_USE
        draft.remove(scene.pod("other"))
        assert scene.verdict() == FITS
    scene.delete("Pod", "other")
    assert scene.verdict() is devices.STILL_IN_USE
    scene.delete("ResourceClaim", "other-gpu")
    assert scene.verdict() == FITS


def test_admin_access_takes_no_device():
    monitor, claim = gpu_pod("monitor", "b")
    claim["status"]["allocation"]["devices"]["results"][0]["adminAccess"] = True
    assert Scene(resource_slice("b"), monitor, claim).verdict() == FITS


def test_a_pod_that_is_seen_before_its_allocation_takes_a_device():
    other, _ = gpu_pod("other", "b")
    assert Scene(resource_slice("b"), other, made_for(other)).verdict() == devices.BOOKED
    assert Scene(resource_slice("b", 2), other).verdict() == FITS


def test_a_booking_takes_a_device():
    scene = Scene(resource_slice("b"), resource_slice("c"), *gpu_pod("other", "c"))
    with scene.view.draft() as draft:
        draft.move(scene.pod("other"), "b")
        assert scene.verdict() == devices.BOOKED


@pytest.mark.parametrize("picky", ["model", "other"])
def test_two_replacements_must_fit_whichever_comes_first(picky):
    """The one that takes any device would get the large one, which is listed first."""
    large = claim_template("large", claim_spec(asking(1, LARGE)))
    pods = (
        each
        for name, home in (("model", "a"), ("other", "c"))
        for each in gpu_pod(name, home, template="large" if name == picky else "gpu")
    )
    scene = Scene(resource_slice("b", models("large", "small")), large, *pods)
    with scene.view.draft() as draft:
        draft.move(scene.pod("other"), "b")
        assert scene.verdict() == devices.BOOKED
    scene.put(resource_slice("b", models("small", "large")))
    with scene.view.draft() as draft:
        draft.move(scene.pod("other"), "b")
        assert scene.verdict() == FITS


def sharers(*names):
    pods = [replica(name, "c", "shared", resourceClaims=sharing("team")) for name in names]
    return (
        resource_slice("b"),
        resource_slice("c"),
        *pods,
        allocated(resource_claim("team"), "c", ["gpu-0"], *pods),
    )


def test_a_shared_claim_stays_with_its_other_pod():
    scene = Scene(*sharers("one", "two"))
    assert (scene.verdict("b", "one"), scene.verdict("c", "one")) == (devices.ALLOCATED_ELSEWHERE, FITS)


def test_a_named_claim_moves_only_if_its_node_refuses_the_replacement():
    scene = Scene(*sharers("one"))
    assert scene.verdict("b", "one") is devices.MAY_STAY
    scene.taint("c", "broken")
    assert (scene.verdict("a", "one"), scene.verdict("b", "one")) == (devices.TOO_FEW, FITS)


def test_an_extended_resource_that_a_class_serves():
    pod = replica("model", "a", "model")
    pod["spec"]["containers"][0]["resources"]["requests"]["example.com/gpu"] = "2"
    pod["status"]["extendedResourceClaimStatus"] = {"requestMappings": [{"resourceName": "example.com/gpu"}]}
    claim = allocated(made_for(pod), "a", ["gpu-0"], pod)
    served = device_class(extendedResourceName="example.com/gpu")
    scene = Scene(pod, claim, served, resource_slice("b", 2), resource_slice("c", 1))
    assert (scene.verdict("b"), scene.verdict("c")) == (FITS, devices.TOO_FEW)


def test_devices_are_counted_now_and_once_the_moves_have_ended():
    plugged = node("b")
    plugged["status"]["allocatable"] |= {"example.com/fpga": "2", "hugepages-2Mi": "1Gi"}
    scene = Scene(plugged, resource_slice("b", 4), *gpu_pod("other", "b"))
    view = scene.view

    def counts(count, source):
        return [count(source, view.nodes[name]) for name in "abc"]

    now = [{DRIVER: (1, 1)}, {"example.com/fpga": (0, 2), DRIVER: (1, 4)}, {}]
    with view.draft() as draft:
        draft.move(scene.pod(), "b")
        assert counts(devices_now, scene.store) == now
        assert counts(devices_settled, view) == [
            {DRIVER: (0, 1)},
            {"example.com/fpga": (0, 2), DRIVER: (2, 4)},
            {},
        ]
    assert devices_of(view, scene.pod()) == {DRIVER: 1}
