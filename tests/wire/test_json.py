"""JSON that the API server sends and a strict parser refuses."""

import orjson
import pytest

from reconciler.kube.listing import split_items
from reconciler.policy.policy import Policy
from reconciler.policy.resources import merge_resources
from reconciler.wire.fields import POLICY, trim
from reconciler.wire.json import MAX_DEPTH, loads
from tests.support.simulation import Simulation

DEEP = b'{"f:a":' * 1100 + b"{}" + b"}" * 1100
ODD = [
    DEEP,
    rb'{"f:\ud800":{}}',
    b'{"f:\xff":{}}',
    b'{"f:a":1e999}',
    b'{"f:a":[{},{"metadata":{"b":' + DEEP + b"}}]}",
]


def item(name, fields=b"{}"):
    note = rb'"a \"fieldsV1\":{ [ \\"'
    return b'{"metadata":{"name":"%s","managedFields":[{"fieldsV1":%s}],"note":%s}}' % (name, fields, note)


@pytest.mark.parametrize("fields", ODD, ids=range(len(ODD)))
@pytest.mark.parametrize("place", range(3))
def test_odd_managed_fields_cost_nothing_but_themselves(fields, place):
    names = b"a", b"b", b"c"
    items = b",".join(item(name, fields if index == place else b"{}") for index, name in enumerate(names))
    body, expected = b'{"metadata":{},"items":[%s]}' % items, [loads(item(name)) for name in names]
    assert loads(body)["items"] == list(split_items(bytearray(body))) == expected


def test_what_nests_too_deeply_becomes_a_text_and_so_is_never_taken_for_absent():
    value = loads(b'{"spec":%s,"after":1}' % (b"[" * 5000 + b"]" * 5000))
    assert value["after"] == 1
    inner = value["spec"]
    for _ in range(MAX_DEPTH - 1):
        [inner] = inner
    assert inner == "nested too deeply"


@pytest.mark.parametrize(
    "body", [DEEP[:-1], DEEP[:3000], DEEP + b"}", b'{"fieldsV1":{"a', b'{"a":1e999}'], ids=range(5)
)
def test_broken_json_stays_an_error(body):
    with pytest.raises(ValueError, match="line 1"):
        loads(body)


@pytest.mark.parametrize("depth", [300, 1015, 5000])
def test_policy_resource_that_nests_deeply_is_refused_and_harms_nothing(depth):
    sim = Simulation()
    for leaf in b"1", b"2":
        spec = b'{"paused":%s}' % (b"[" * depth + leaf + b"]" * depth)
        metadata = b'{"name":"deep","namespace":"default","uid":"1"}'
        sim.put(loads(b'{"kind":"DeschedulingPolicy","metadata":%s,"spec":%s}' % (metadata, spec)))
    [verdict] = merge_resources(Policy(), sim.store.policies.values()).verdicts.values()
    assert (verdict.reason, verdict.message.startswith("spec")) == ("Invalid", True)
    saved = trim(sim.objects["DeschedulingPolicy", "deep"], POLICY)
    assert loads(orjson.dumps(saved))["metadata"]["name"] == "deep"
