"""`python -m tests.benchmarks.failover [--peer PATH]`: takeovers, outages and forced failovers."""

import signal
import statistics
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click

from reconciler.sandbox import Sandbox, SandboxError
from tests.deploy.rendered import upstream_kubeconfig
from tests.support import failover
from tests.support.cluster import Cluster
from tests.support.controller import RUN, Controller
from tests.support.installed import LEASE, shipped_args, shipped_token
from tests.support.scene import TAINTS, Scene
from tests.support.wait import wait_until

LEASE_SECONDS = 15
QUICK_LEASE = (
    f"--leader-elect-lease-duration={LEASE_SECONDS}s",
    "--leader-elect-renew-deadline=10s",
    "--leader-elect-retry-period=2s",
)
DOWN_SECONDS = 10
FAILOVERS = 20
SIGNALS = {"clean stop": signal.SIGTERM, "kill": signal.SIGKILL}


@contextmanager
def stage(sandbox):
    """An empty cluster, and a function that starts a controller as the chart installs it."""
    cluster, token = Cluster(sandbox), shipped_token(sandbox)
    with ExitStack() as stack:
        stack.callback(cluster.reset)

        def start(policy, *flags, kubeconfig=sandbox.kubeconfig, peer=None):
            directory = Path(tempfile.mkdtemp(dir=sandbox.directory))
            own = directory / "kubeconfig"
            own.write_text(kubeconfig.read_text().replace(sandbox.token, token))
            flags = (*shipped_args(), *flags, *(["--descheduling-interval=100ms"] if peer else []))
            started = Controller(
                sandbox, directory / "run", policy, flags, None, own, [peer] if peer else RUN
            )
            stack.callback(started.stop)
            wait_until(
                lambda: ("to acquire leader lease" if peer else "Synced") in started.output, timeout=60
            )
            return started

        yield cluster, start


def evicted_at(scene, name):
    return next(each.at for each in scene.cluster.recorder.wait_for(name, timeout=60) if each.name == name)


def renewal(cluster):
    """Return just after the next one: the worst moment for a leader to die."""
    before = cluster.api.get(LEASE)["spec"]["renewTime"]
    wait_until(lambda: cluster.api.get(LEASE)["spec"]["renewTime"] != before, interval=0.01)


def takeover(sandbox, blow, upstream_role=False, leading_peer=None, standby_peer=None):
    """Seconds from the signal to the standby's first eviction."""
    with stage(sandbox) as (cluster, start):
        scene = Scene(cluster, "first", "shared", "orphan")
        kubeconfig = upstream_kubeconfig(cluster) if upstream_role else sandbox.kubeconfig
        leader = start(TAINTS, *QUICK_LEASE, kubeconfig=kubeconfig, peer=leading_peer)
        scene.condemn("first")
        evicted_at(scene, "first")
        standby = start(TAINTS, *QUICK_LEASE, kubeconfig=kubeconfig, peer=standby_peer)
        renewal(cluster)
        scene.condemn("shared")
        evicted_at(scene, "shared")
        renewal(cluster)
        assert not standby.logs("Evicted pod"), "The standby evicted while another held the Lease."

        began = time.monotonic()
        leader.signal(SIGNALS[blow])
        if leading_peer:
            leader.wait()
        elif blow == "clean stop":
            wait_until(lambda: leader.logs("Stopping"), interval=0.005)
        scene.condemn("orphan")
        seconds = evicted_at(scene, "orphan") - began
        standby.wait_log("Evicted pod")
        assert len(leader.logs("Evicted pod")) == 2
        assert sorted(cluster.recorder.names) == sorted(scene.condemned)
        return seconds


def outage(sandbox):
    """Seconds from starting the API server's process to the eviction, by the controller's log."""
    with stage(sandbox) as (cluster, start):
        scene = Scene(cluster, "meanwhile")
        running = start(TAINTS)
        running.wait_log("Became leader")
        scene.condemn_with_server_down("meanwhile")
        time.sleep(DOWN_SECONDS)  # Until the controller's retries are at their slowest.
        began = time.time()
        sandbox.start_apiserver()
        scene.audit(running)
        return running.wait_log("Evicted pod")["ts"] / 1000 - began


def churn(sandbox):
    with stage(sandbox) as (cluster, start):
        requests = failover.force_failovers(cluster, start, FAILOVERS)
    strays, times = failover.evictions_without_the_lease(requests), failover.eviction_times(requests)
    most = failover.most_in_a_window(times)
    click.echo(
        f"{FAILOVERS} forced failovers: {len(times)} evictions, {len(strays)} without the Lease, "
        f"at most {most} in {failover.WINDOW} s (limit {failover.LIMIT})"
    )
    return not strays and most <= failover.LIMIT


@click.command(help="Measure failover on a real API server. Exits 1 if a target is missed.")
@click.option(
    "--peer",
    type=click.Path(exists=True, dir_okay=False, executable=True, resolve_path=True),
    help="Another program that takes upstream's flags, to share the Lease with.",
)
@click.option("--trials", default=3, show_default=True, type=click.IntRange(min=1))
def main(peer, trials):
    met = []

    def report(name, target, measure, *args, count=trials, **keywords):
        seconds = [measure(sandbox, *args, **keywords) for _ in range(count)]
        met.append(target is None or max(seconds) <= target)
        verdict = f"; target {target} s {'met' if met[-1] else 'MISSED'}" if target else ""
        click.echo(f"{name}: median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s{verdict}")

    try:
        with Sandbox() as sandbox:
            met.append(churn(sandbox))
            for blow, target in (("clean stop", 1), ("kill", LEASE_SECONDS + 1)):
                report(blow, target, takeover, blow)
                report(f"{blow}, upstream's role", target, takeover, blow, upstream_role=True)
                if peer:
                    report(f"{blow}, peer to ours", None, takeover, blow, leading_peer=peer, count=1)
                    report(f"{blow}, ours to peer", None, takeover, blow, standby_peer=peer, count=1)
            report("taint during an outage", 10, outage)
    except SandboxError as error:
        raise click.ClickException(str(error)) from error
    raise SystemExit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
