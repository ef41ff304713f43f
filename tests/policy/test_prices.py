"""Mistakes in `prices` and `clusterAutoscaler` are refused, with what to write."""

import pytest

from reconciler.policy.policy import Policy
from reconciler.policy.resources import merge_resources
from tests.policy.policies import profile, refusal, resource, v2

ENTRY = {"nodeSelector": "size=large", "hourly": 0.19}


@pytest.mark.parametrize(
    ("prices", "said"),
    [
        ({"nodes": [{"hourly": "0.19"}]}, "hourly: '0.19' is not a number; write it like 0.19"),
        ({"nodes": [{"hourly": "$0.19"}]}, "with no quotes or currency"),
        ({"nodes": [{"hourly": True}]}, "is not a number"),
        ({"nodes": [{"hourly": -1}]}, "cannot be negative"),
        ({"nodes": [{"hourly": 10**15}]}, "a number up to"),
        ({"nodes": [{"nodeSelector": "a=b"}]}, "hourly: it is required"),
        ({"nodes": [{"hourley": 1}]}, "did you mean hourly?"),
        ({"nodes": [{"instanceType": "m5", "hourly": 1}]}, "instanceType: unknown key"),
        ({"nodes": [{"monthly": 100}]}, "the price of one hour"),
        ({"nodes": [ENTRY | {"nodeSelector": "a=b c"}]}, "nodeSelector"),
        ({"nodes": [ENTRY, ENTRY]}, "[1]: an earlier entry has the same nodeSelector"),
        ({"nodes": [{"hourly": 1}, ENTRY]}, "[0]: with no nodeSelector it hides the later entries"),
        ({"nodes": [ENTRY] * 1001}, "at most 1000"),
        ({"currency": "\x1b[2J"}, "currency: write a code or a sign"),
        ({"currency": ""}, "currency: write a code or a sign"),
        ({"query": "node_total_hourly_cost"}, "add `- source: Prometheus` to metricsProviders"),
    ],
)
def test_a_mistake_in_prices_is_refused(prices, said):
    assert said in refusal(v2(prices=prices))


@pytest.mark.parametrize(
    ("section", "said"),
    [
        ({"statusConfigMap": "cluster-autoscaler-status"}, "is not NAMESPACE/NAME"),
        ({"statusConfigMap": "kube-system/../secrets"}, "is not NAMESPACE/NAME"),
        ({"statusConfigmap": "a/b"}, "did you mean statusConfigMap?"),
        ({"nodeGroupLabel": "pool=web"}, "only the label's key"),
        ({"nodeGroupLabel": "node pool"}, "not a valid label key"),
    ],
)
def test_a_mistake_about_the_autoscaler_is_refused(section, said):
    assert said in refusal(v2(clusterAutoscaler=section))


@pytest.mark.parametrize(
    ("key", "section"), [("prices", {"nodes": [ENTRY]}), ("clusterAutoscaler", {"statusConfigMap": "a/b"})]
)
def test_a_team_cannot_set_them_and_a_misspelt_section_is_refused(key, section):
    [verdict] = merge_resources(Policy(), [resource(profile(**{key: section}))]).verdicts.values()
    assert not verdict.accepted and key in verdict.message
    assert f"did you mean {key}?" in refusal(v2(**{key[:-1]: section}))
