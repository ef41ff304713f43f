import time

import pytest

from reconciler.kube import lease
from reconciler.kube.errors import ConnectError
from reconciler.kube.lease import Elector, LeaseSettings
from tests.support.wait import wait_until

GROUP = "coordination.k8s.io"
PATH = f"/apis/{GROUP}/v1/namespaces/default/leases/descheduler"
UPSTREAM_RULES = [(GROUP, "leases", "create update"), (GROUP, "leases", "get patch delete", "descheduler")]
OUR_RULES = [(GROUP, "leases", "create"), (GROUP, "leases", "get update list watch", "descheduler")]


@pytest.fixture
def elect(cluster, loop):
    """By default its periods outlast any wait, so that only a prompt reaction can pass."""

    def elect(kubeconfig=cluster.kubeconfig, periods=(137, 107, 80), namespace="default"):
        changes = []
        settings = LeaseSettings("descheduler", namespace, *periods)
        elector = Elector(
            loop.connect(kubeconfig), settings, lambda: changes.append((elector.leading, elector.term))
        )
        elector.changes = changes
        elector.task = loop.start(elector.run)
        return elector

    return elect


def held_by_another(seconds):
    spec = {
        "holderIdentity": "other",
        "leaseDurationSeconds": seconds,
        "renewTime": "2001-01-01T00:00:00.000000Z",
    }
    metadata = {"name": "descheduler", "namespace": "default"}
    return {"apiVersion": f"{GROUP}/v1", "kind": "Lease", "metadata": metadata, "spec": spec}


@pytest.mark.parametrize("rules", [UPSTREAM_RULES, OUR_RULES], ids=["polling", "watching"])
def test_a_standby_takes_over_a_released_lease(cluster, loop, elect, account, rules):
    account.allow(*rules)
    first = elect(account.kubeconfig)
    wait_until(lambda: first.leading)
    second = elect(account.kubeconfig)
    wait_until(lambda: second.holder == first.identity and (second._watching or rules is UPSTREAM_RULES))
    assert not second.leading

    loop.call(first.release)
    assert first.changes[:2] == [(True, 1), (False, 1)]
    wait_until(lambda: second.leading)
    loop.call(first.release)
    spec = cluster.api.get(PATH)["spec"]
    assert (spec["holderIdentity"], spec["leaseTransitions"]) == (second.identity, 1)
    assert spec["leaseDurationSeconds"] == 137


@pytest.mark.parametrize("deleted", [False, True])
def test_anothers_lease_is_waited_out_by_its_own_duration_on_our_clock(cluster, elect, deleted):
    cluster.create(held_by_another(2))
    started = time.monotonic()
    elector = elect(periods=(1, 0.9, 0.2))
    wait_until(lambda: elector.holder)
    if deleted:
        cluster.api.delete(PATH)
    wait_until(lambda: elector.term)
    assert time.monotonic() - started >= 2


def test_a_leader_that_cannot_renew_steps_down_and_later_starts_a_new_term(elect, proxy):
    elector = elect(proxy.kubeconfig, (3, 2, 0.2))
    wait_until(lambda: elector.leading)
    with proxy.hold(resource="leases"):
        wait_until(lambda: elector.changes == [(True, 1), (False, 1)])
    wait_until(lambda: elector.changes == [(True, 1), (False, 1), (True, 2)])


def test_a_lost_renewal_or_a_deleted_lease_does_not_end_the_term(cluster, elect, proxy):
    elector = elect(proxy.kubeconfig, (137, 107, 0.1))
    wait_until(lambda: elector.leading)
    proxy.lose_reply(method="PUT").wait()
    wait_until(lambda: proxy.seen(method="PUT", status=409))
    cluster.api.delete(PATH)
    wait_until(lambda: cluster.api.list(PATH.rpartition("/")[0]))
    assert elector.changes == [(True, 1)]


def test_a_leader_whose_lease_was_taken_steps_down_before_its_deadline(cluster, elect):
    elector = elect(periods=(137, 107, 0.1))
    wait_until(lambda: elector.leading)
    cluster.api.patch(PATH, {"spec": {"holderIdentity": "other"}})
    wait_until(lambda: elector.changes == [(True, 1), (False, 1)])


def test_the_deadline_counts_from_before_the_request_and_is_checked_when_read(elect, proxy, monkeypatch):
    now = 0
    monkeypatch.setattr(lease, "uptime", lambda: now)
    with proxy.hold(method="POST") as held:
        elector = elect(proxy.kubeconfig)
        held.wait()
        now = 10
    wait_until(lambda: elector.leading)
    now = 106.9
    assert elector.leading
    now = 107
    assert not elector.leading


def test_what_is_missing_at_start_is_named(cluster, elect, account):
    with pytest.raises(ConnectError, match='namespaces "absent" not found'):
        elect(namespace="absent").task.result(30)
    with pytest.raises(ConnectError, match="cannot get"):
        elect(account.kubeconfig).task.result(30)
    account.allow((GROUP, "leases", "get create"))
    cluster.create(held_by_another(137))
    with pytest.raises(ConnectError, match="cannot update"):
        elect(account.kubeconfig).task.result(30)
