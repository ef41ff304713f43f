"""`spareCapacity` is read as a pod's requests and rules are, and a mistake in it is refused."""

import pytest

from reconciler.policy.policy import Policy
from reconciler.policy.resources import merge_resources
from reconciler.report.policy import describe_settings
from tests.policy.policies import load, profile, refusal, resource, v1, v2

GPU = "nvidia.com/gpu"
ENTRY = {"name": "training", "requests": {GPU: 8}}


@pytest.mark.parametrize("version", [v1, v2])
def test_numbers_and_strings_are_quantities(version):
    requests = {GPU: "8", "cpu": 0.5, "memory": "1Ki", "ephemeral-storage": 2000}
    policy, warnings = load(version(spareCapacity=[ENTRY | {"requests": requests}]))
    [entry] = policy.settings.spare_capacity
    assert (entry.count, warnings) == (1, [])
    assert entry.amounts == {GPU: 8, "cpu": 500, "memory": 1024, "ephemeral-storage": 2000}
    assert dict(describe_settings(policy, 60))["spareCapacity"].startswith("{name: training, requests: {")


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"name": None}, "name: it is required"),
        ({"name": "a b"}, "name: write a name"),
        ({"requests": None}, "requests: it is required"),
        ({"requests": {}}, "requests: it cannot be empty"),
        ({"requests": {"memory": "8GB"}}, "'8GB' is not a quantity"),
        ({"requests": {"cpu": True}}, "expected a quantity"),
        ({"requests": {"cpu": 0}}, "more than zero"),
        ({"requests": {"cpu": "-1"}}, "more than zero"),
        ({"requests": {GPU: "500m"}}, "a fraction of a device"),
        ({"requests": {"gpu": 8}}, "requests.gpu: a pod cannot request this"),
        ({"count": 0}, "count: it must be from 1 to 100"),
        ({"count": 101}, "count: it must be from 1 to 100"),
        ({"nodeSelector": "pool=gpu"}, "expected a mapping"),
        ({"nodeSelector": {"pool": "a b"}}, "not a valid label value"),
        ({"tolerations": [{"value": "x"}]}, "it needs a key"),
        ({"tolerations": [{"key": "a", "operator": "Exists", "value": "x"}]}, "takes no value"),
        ({"tolerations": [{"key": "a", "effect": "NoShedule"}]}, "did you mean NoSchedule?"),
        ({"toleration": []}, "did you mean tolerations?"),
        ({"limits": {GPU: 8}}, "directly under the entry's requests"),
    ],
)
def test_a_mistake_in_an_entry_is_refused(change, said):
    assert said in refusal(v2(spareCapacity=[ENTRY | change]))


def test_mistakes_in_the_list_and_its_place_are_refused():
    assert "[1]: an earlier entry has the same name" in refusal(v2(spareCapacity=[ENTRY, ENTRY]))
    assert "at most 16" in refusal(v2(spareCapacity=[ENTRY | {"name": f"n{each}"} for each in range(17)]))
    assert "did you mean spareCapacity?" in refusal(v2(spareCapacty=[ENTRY]))
    [verdict] = merge_resources(Policy(), [resource(profile(spareCapacity=[ENTRY]))]).verdicts.values()
    assert not verdict.accepted and "spareCapacity" in verdict.message
