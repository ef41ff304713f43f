"""Forced failovers under churn. Each replica has a proxy of its own, which shows who sent what."""

import signal
from contextlib import ExitStack
from itertools import cycle, islice

from reconciler.sandbox.objects import deployment
from reconciler.testing.objects import policy
from tests.support.proxy import Proxy
from tests.support.wait import wait_until

LIMIT, WINDOW = 12, 4
BLOWS = ("stop", "kill", "freeze", "cut off")
CHURN = policy(
    {"PodLifeTime": {"maxPodLifeTimeSeconds": 1}},
    maxNoOfPodsToEvictTotal=LIMIT,
    guards={"maxUnavailable": "100%", "rate": {"perSecond": 15, "burst": 1}},
)


def lease_flags(duration):
    return (
        f"--leader-elect-lease-duration={duration}s",
        f"--leader-elect-renew-deadline={duration * 700}ms",
        f"--leader-elect-retry-period={duration * 150}ms",
    )


def force_failovers(cluster, start, count):
    """Strike the leader in mid-burst, `count` times. Returns each replica's requests.

    `start(policy, *flags, kubeconfig=path)` gives a controller that has synced.
    """
    cluster.add_nodes(3)
    cluster.deploy(deployment("churn", 2 * LIMIT))
    proxies, replicas = [], {}
    with ExitStack() as stack:

        def add_replica():
            proxies.append(proxy := stack.enter_context(Proxy(cluster.sandbox)))
            flags = (*lease_flags(2), f"--descheduling-interval={WINDOW}s")
            replicas[proxy] = start(CHURN, *flags, kubeconfig=proxy.kubeconfig)
            stack.callback(replicas[proxy].stop)

        def next_to_evict(but=None):
            before = {proxy: len(proxy.seen(resource="eviction")) for proxy in replicas if proxy is not but}

            def busy():
                return [proxy for proxy in before if len(proxy.seen(resource="eviction")) > before[proxy] + 1]

            return wait_until(busy, "two more evictions", timeout=60)[0]

        add_replica()
        add_replica()
        for blow in islice(cycle(BLOWS), count):
            proxy = next_to_evict()
            leader = replicas[proxy]
            losses = len(leader.logs("Lost leadership"))
            if blow == "cut off":
                proxy.down()
            else:
                leader.signal(
                    {"stop": signal.SIGTERM, "kill": signal.SIGKILL, "freeze": signal.SIGSTOP}[blow]
                )
            if blow in ("stop", "kill"):
                del replicas[proxy]
                add_replica()
                assert leader.wait() == (0 if blow == "stop" else -signal.SIGKILL)
            else:
                next_to_evict(but=proxy)
                proxy.up() if blow == "cut off" else leader.signal(signal.SIGCONT)
                leader.wait_log("Lost leadership", count=losses + 1)
        next_to_evict()
        assert [each.process.poll() for each in replicas.values()] == [None, None]
    return [proxy.requests for proxy in proxies]


def evictions_without_the_lease(requests_by_replica):
    """Those whose sender was not the last to have written itself into the Lease."""
    timeline = [(each, replica) for replica, requests in enumerate(requests_by_replica) for each in requests]
    holder, strays = None, []
    for request, replica in sorted(timeline, key=lambda pair: pair[0].at):
        if request.resource == "eviction" and replica != holder:
            strays.append(request)
        written = request.method != "GET" and request.status in (200, 201) and "dryRun" not in request.query
        if request.resource == "leases" and written:
            holder = replica if request.body["spec"]["holderIdentity"] else None
    return strays


def eviction_times(requests_by_replica):
    """When each pod was last asked for. A request that its sender did not live to see answered counts."""
    asked = [each for requests in requests_by_replica for each in requests if each.resource == "eviction"]
    taken = [each for each in sorted(asked, key=lambda each: each.at) if each.status in (None, 200, 201)]
    return sorted({each.path: each.at for each in taken}.values())


def most_in_a_window(times):
    return max(sum(start <= at < start + WINDOW for at in times) for start in times)
