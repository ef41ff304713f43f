"""A sandbox loaded with the world, with steady churn and a proxy in front."""

import base64
import itertools
import threading
import time
from contextlib import closing, contextmanager

from reconciler.sandbox import Sandbox, objects
from tests.benchmarks import templates
from tests.benchmarks.proxy import Proxy
from tests.benchmarks.subject import PATIENCE, Subject
from tests.benchmarks.world import SLOTS, World, node_name, policy
from tests.support.cluster import ignoring
from tests.support.etcd import Etcd
from tests.support.wait import wait_until

UPDATES_A_SECOND = 50
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"
HISTORY = "descheduler-history"


@contextmanager
def loaded(size, keep_in=None):
    """A Rig of `size` nodes. Under `keep_in`, etcd's data is kept, and reused by the next run."""
    world = World(size)
    directory = keep_in and keep_in / f"{size}-nodes"
    marker = directory and directory / "loaded"

    def fill(url):
        with closing(Etcd(url)) as etcd:
            if marker and marker.exists():
                # Undo what an interrupted run may have left.
                etcd.put(map(world.node, (*world.unrelated_nodes, *world.probe_nodes)))
                etcd.put(world.pod(number, slot) for number in world.unrelated_nodes for slot in range(SLOTS))
                etcd.delete(map(world.probe, world.probe_nodes))
            else:
                etcd.put(world.everything())

    if directory:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    sandbox = Sandbox(
        scheduler=False,
        controllers=(),
        kubelets=False,
        fill_etcd=fill,
        etcd_directory=directory,
        start_timeout=PATIENCE,
    )
    with sandbox, closing(Etcd(sandbox.etcd_url)) as etcd, closing(Proxy(sandbox)) as proxy:

        def cache_is_filled():
            with ignoring(429):
                return sandbox.api.list(
                    "/api/v1/pods", resourceVersion=0, fieldSelector="spec.nodeName=node-0"
                )

        wait_until(cache_is_filled, "the API server's cache", PATIENCE, interval=0.5)
        if marker:
            marker.touch()
        rig = Rig(world, sandbox, etcd, proxy)
        with background(rig.churn):
            yield rig


@contextmanager
def background(work):
    """Run `work(stopped)` in a thread while the block runs, and raise what it raised."""
    stopped, errors = threading.Event(), []

    def run():
        try:
            work(stopped)
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
    if errors:
        raise errors[0]


def ticks(period, stopped):
    """Counts from 0, once a period, without drift."""
    began = time.monotonic()
    for tick in itertools.count():
        if stopped.wait(max(0, began + tick * period - time.monotonic())):
            return
        yield tick


class Departures:
    """Notes when each pod of a node is first seen terminating, on a watch of our own."""

    def __init__(self, api, number, version):
        self.times = {}
        self._watch = api.watch("/api/v1/pods", version, fieldSelector=f"spec.nodeName={node_name(number)}")
        self._thread = threading.Thread(target=self._read, daemon=True)
        self._thread.start()

    def close(self):
        self._watch.stop()
        self._thread.join()

    def _read(self):
        for _, pod in self._watch.events:
            if "deletionTimestamp" in pod["metadata"]:
                self.times.setdefault(pod["metadata"]["uid"], time.monotonic())


class Rig:
    def __init__(self, world, sandbox, etcd, proxy):
        self.world, self.sandbox, self.etcd, self.proxy = world, sandbox, etcd, proxy
        self.api = sandbox.api
        self.updates = 0
        self._churned = sorted(set(world.other_nodes) - set(world.unrelated_nodes))
        self._churning, self._churn_lock = True, threading.Lock()
        self._update()

    def churn(self, stopped):
        for _ in ticks(1 / UPDATES_A_SECOND, stopped):
            with self._churn_lock:
                if self._churning:
                    self._update()

    @contextmanager
    def without_churn(self):
        with self._churn_lock:
            self._churning = False
        try:
            yield
        finally:
            self._churning = True

    def start(self, peer, *args, history=None, **options):
        """Start a program behind the proxy, with no memory of an earlier one but the `history` given."""
        records = "descheduler-ledger", HISTORY, f"{HISTORY}-pending"
        for path in (f"{LEASES}/descheduler", *(f"{CONFIG_MAPS}/{name}" for name in records)):
            with ignoring(404):
                self.api.delete(path)
        if history:
            content = {"binaryData": {"history.json.gz": base64.b64encode(history).decode()}}
            self.api.create(CONFIG_MAPS, {"metadata": {"name": HISTORY}} | content)
        return Subject(self.sandbox, peer, policy(), *args, kubeconfig=self.proxy.kubeconfig, **options)

    def taint(self, number, *taints):
        body = {"spec": {"taints": list(map(objects.taint, taints))}}
        self.api.patch(f"/api/v1/nodes/{node_name(number)}", body)

    def departures(self, number):
        # A fresh version, or the watch would replay the end of an earlier trial.
        return closing(Departures(self.api, number, self._update()))

    def trial(self, subject, number, taint, victims):
        """Taint a node until its victims are evicted. Returns the seconds to the first and the last."""
        with self.departures(number) as seen:
            sent = time.monotonic()
            self.taint(number, taint)
            subject.until(lambda: len(seen.times) >= victims, f"{victims} evictions from {node_name(number)}")
        self.taint(number)
        return min(seen.times.values()) - sent, max(seen.times.values()) - sent

    def refill(self, number):
        """Replace an emptied node's pods, so that no workload stays lopsided."""
        self.etcd.delete(self.world.pod(number, slot) for slot in range(SLOTS))
        self.world.generations.update((number, slot) for slot in range(SLOTS))
        self.etcd.put(self.world.pod(number, slot) for slot in range(SLOTS))

    @contextmanager
    def probes(self, numbers):
        """Put a probe pod on these nodes for the length of the block."""
        self.world.probe_turn += 1
        self.etcd.put(map(self.world.probe, numbers))
        yield
        self.etcd.delete(map(self.world.probe, numbers))

    def relist(self, subject):
        """Make the program list everything again, and return the seconds until it watches again."""
        began, resources = self.expire(subject)
        return self.relisted_at(subject, resources) - began

    def expire(self, subject):
        """Make the program's watches expire. Returns when that was, and their resources."""
        resources = subject.until(self.proxy.expire, "the watches of pods and nodes")
        return time.monotonic(), resources

    def relisted_at(self, subject, resources):
        """Wait until the program watches all of these again, and return when the last watch began."""
        subject.until(lambda: all(each in self.proxy.resumed_at for each in resources), "a relist")
        return max(self.proxy.resumed_at[each] for each in resources)

    def _update(self):
        """Only slot 0 is updated, which leaves the other slots to events that the proxy injects."""
        self.updates += 1
        count, nodes = self.updates, self._churned
        pod = templates.touched(self.world.pod(nodes[count % len(nodes)], 0), count)
        self.proxy.version = version = str(self.etcd.put([pod]))
        return version
