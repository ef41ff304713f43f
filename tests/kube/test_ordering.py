"""Lists, watches and direct reads of a random history, interleaved at random."""

import random
from collections import Counter

from reconciler.cluster.store import Store
from reconciler.kube.listing import WHOLE, Part
from reconciler.kube.ordering import DirectRead, PodOrder
from reconciler.testing.objects import pod
from reconciler.wire.intake import Intake
from reconciler.wire.kinds import PODS

PARTS = [Part(namespace="a"), Part(namespace="b"), Part(node="x"), Part(node="y")]


class Server:
    """Each version's pods. A pod's label has its version, so that the store shows which state it holds."""

    def __init__(self, rng):
        self._rng = rng
        self.states, self.events = [{}, {}], [None, None]

    @property
    def version(self):
        return len(self.states) - 1

    def change(self):
        rng, pods, version = self._rng, dict(self.states[-1]), str(self.version + 1)
        uid = rng.choice([*pods, f"pod-{version}"])
        old = pods.get(uid)
        namespace = old["metadata"]["namespace"] if old else rng.choice("ab")
        node = (old and old["spec"].get("nodeName")) or rng.choice([None, "x", "y"])
        pods[uid] = new = pod(uid, node, namespace=namespace, labels={"version": version})
        new["metadata"] |= {"uid": uid, "resourceVersion": version}
        if old and rng.random() < 0.3:
            del pods[uid]
        self.states.append(pods)
        self.events.append((uid in pods, new))

    def pods(self, version, part):
        pods = [
            each
            for each in self.states[version].values()
            if part.namespace in ("", each["metadata"]["namespace"])
            and part.node in ("", each["spec"].get("nodeName"))
        ]
        return self._rng.sample(pods, len(pods))


def versions(store, part=WHOLE):
    return {
        uid: int(each.template.labels["version"])
        for uid, each in store.pods.items()
        if part.namespace in ("", each.namespace) and part.node in ("", each.node)
    }


class Run:
    """Each generator is a task, which yields wherever the real one may wait."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.server, self.store = Server(self.rng), Store(lambda: 0.0)
        self.order = PodOrder(self.store, Intake(self.store, PODS))
        self.calm = self.is_current = False
        self.reads = Counter()
        self.read_at = dict.fromkeys("ab", 0)

    def fails(self):
        return not self.calm and self.rng.random() < 0.05

    def list_into(self, sink, part):
        version = self.server.version
        for _ in range(self.rng.randrange(8)):
            yield
        sink.list_is_at(str(version))
        sink.begin_list()
        for each in self.server.pods(version, part):
            yield
            if self.fails():
                return None
            sink.put(each)
        for _ in sink.end_list():
            yield
            if self.fails() and part is not WHOLE:
                return None
        return version

    def follow(self):
        while True:
            self.is_current = False
            self.order.expect_list()
            version = yield from self.list_into(self.order, WHOLE)
            while version and not self.fails():
                self.is_current = version == self.server.version
                yield
                if version < self.server.version:
                    version += 1
                    exists, each = self.server.events[version]
                    (self.order.put if exists else self.order.remove)(each)
                    self.order.watch_is_at(str(version))

    def read(self):
        while True:
            read = DirectRead(self.order, part := self.rng.choice(PARTS))
            if version := (yield from self.list_into(read, part)):
                self.reads[read.is_overtaken] += 1
                if part.namespace and not read.is_overtaken:
                    self.read_at[part.namespace] = max(version, self.read_at[part.namespace])

    def check(self, newest, before):
        now = versions(self.store)
        for uid, version in now.items():
            assert version >= newest.get(uid, 0), "it went back in time"
            assert uid in before or uid not in newest, "it came back"
        assert not (before.keys() - now.keys()) & self.server.states[-1].keys(), "it was lost"
        for namespace, version in self.read_at.items():
            then = {each["metadata"]["uid"]: each for each in self.server.pods(version, Part(namespace))}
            for uid, stored in versions(self.store, Part(namespace)).items():
                is_as_read = uid in then and stored == int(then[uid]["metadata"]["resourceVersion"])
                assert is_as_read or stored > version, "it is older than a read of its namespace"
        newest.update(now)
        return now


def test_the_store_never_goes_back_and_ends_equal_to_the_server(sampled):
    reads = Counter()
    for seed in sampled(range(180)):
        run, newest, before = Run(seed), {}, {}
        follow = run.follow()
        tasks = [follow, run.read(), run.read(), run.read()]
        for _ in range(400):
            run.server.change() if run.rng.random() < 0.12 else next(run.rng.choice(tasks))
            before = run.check(newest, before)
        run.calm, run.is_current = True, False
        while not run.is_current:
            next(follow)
            before = run.check(newest, before)
        final = run.server.states[-1]
        assert before == {uid: int(each["metadata"]["resourceVersion"]) for uid, each in final.items()}, seed
        reads += run.reads
    assert reads[True] and reads[False]


def test_after_a_restore_of_etcd_the_next_list_replaces_what_was_read():
    def web(version):
        made = pod("web", "x", labels={"version": version})
        made["metadata"] |= {"uid": "web", "resourceVersion": version}
        return made

    store = Store(lambda: 0.0)
    order = PodOrder(store, Intake(store, PODS))
    order.put_read(web("90"), 100)
    order.expect_list()
    order.list_is_at("50")
    order.begin_list()
    order.put(web("40"))
    list(order.end_list())
    assert versions(store) == {"web": 40}
