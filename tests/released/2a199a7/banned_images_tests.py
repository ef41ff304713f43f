from banned_images import BannedImages

from reconciler.testing import Simulation, check_triggers, node, policy, replicas


def test_one_replica_goes_at_a_time():
    cluster = Simulation(node("a"), node("b"), *replicas("web", "a", "b"))
    cluster.start(policy({"RemovePodsWithBannedImages": {"images": ["app"]}}))
    assert cluster.evicted == ["web-0"]
    assert cluster.held == {"web-1": "maxUnavailable"}


def test_no_trigger_is_missing():
    check_triggers(BannedImages, {"images": ["app:2"]}, pods=["plain"])
