"""Chaos in which every review pauses at every `yield`, and the API server answers as it likes."""

from dataclasses import replace
from functools import partial

from reconciler.cluster.changes import Field
from reconciler.disruption import ledger
from reconciler.disruption.steps.base import Write
from reconciler.engine.engine import Engine
from reconciler.engine.options import EngineOptions
from reconciler.model.durations import show_time
from reconciler.testing.chaos import NODES
from tests.engine.replica_sets import ReplicaSets, is_deployed, is_ready, is_released
from tests.support.simulation import Chaos

WINDOW = 60
GOING = "deletionTimestamp"
ANSWERS = ["accepted"] * 4 + [
    "refused",
    "budget",
    "gone",
    "postponed",
    "lost",
    "lost but done",
    "lost and slow",
]


class Hesitant(Engine):
    """An engine that suspends each review at every `yield`."""

    def advance(self, review, *_):
        return super().advance(review, -1)


class Storm(Chaos):
    """A cluster in which changes, reviews, requests and replies happen in a random order."""

    def __init__(self, seed, policies, apps):
        super().__init__(seed, apps)
        self.policies = policies
        self.unanswered, self.slow = [], []
        self.replica_sets = ReplicaSets(self)
        self.sent = {}  # By the id of an eviction: itself, when it was sent, and the settings at the time.
        self.taken = []  # That time and those settings, with the pod, for each request that took effect.
        self.surged = []  # The names of the pods that were evicted while they were released.
        self.sent_released = set()  # The ids of the evictions whose pod was released when they were sent.
        self.engine = Hesitant(self.store, lambda: self.now, self.journal, EngineOptions(window=WINDOW))
        self.tracker = self.engine.tracker
        self.engine.set_policy(policies[0])
        self.engine.listen()
        self.engine.start()

    def blow(self):
        """One thing happens, to the engine or around it."""
        self.now += self.pick([0, 0, 0.002, 0.02, 0.2, 1])
        acts = [self.think] * 12 + [self.change] * 4 + [self.send, self.reply] * 3
        acts += [self.play_controllers, self.replica_sets.renew, self.hurry]
        rare = [self.edit_policy, self.lose_or_gain_lease, self.land_slow_request, self.engine.prune]
        self.pick(rare if self.random.random() < 0.04 else acts)()

    def think(self):
        for _ in range(self.pick([1, 1, 2, 8])):
            self.engine.step()

    def hurry(self):
        """Pods start quickly and requests go out, so that some surges finish before the storm spoils them."""
        for _ in range(2):
            self.replica_sets.play()
            self.now += 0.1
            self.engine.step()
            self.send()

    def run(self, seconds):
        """Chaos calls this to let time pass. Here the engine sleeps through it, as when it is blind."""
        self.now += seconds / 10

    def send(self):
        if self.engine.started:
            self.answer_dry_runs()
            self.tend_writes()
        if not self.tracker.outbox:
            return
        command = self.tracker.outbox.popleft()
        if not self.engine.started or not self.tracker.still_wanted(command):
            self.answer(command, "withdrawn")
        elif isinstance(command.step, Write):
            self.write(command, command.step)
        else:
            self.sent[id(command.eviction)] = command.eviction, self.now, self.engine.policy.settings
            self.unanswered.append(command)
            if (pod := self.stored(command.eviction)) and is_released(pod):
                self.sent_released.add(id(command.eviction))
                others = self.replica_sets.pods_of(pod["metadata"]["ownerReferences"][0]["name"])
                assert any(map(is_ready, others)), f"{command.eviction.pod} has no ready replacement"

    def reply(self, how=None):
        if not self.unanswered:
            return
        how = how or self.pick(ANSWERS)
        command = self.unanswered.pop(self.random.randrange(len(self.unanswered)))
        eviction = command.eviction
        if not self.stored(eviction):
            self.answer(command, "gone")
        elif how in ("accepted", "lost but done"):
            reply = partial(self.answer, command, "accepted" if how == "accepted" else "unknown")
            for happen in self.random.sample([reply, partial(self.take_effect, eviction)], 2):
                happen()
        elif how == "postponed":
            self.tracker.postponed(command, "its node has changed")
        elif how.startswith("lost"):
            self.answer(command, "unknown")
            if how == "lost and slow":
                self.slow.append(eviction)
        else:
            self.answer(command, how)

    def land_slow_request(self):
        if self.slow:
            self.take_effect(self.slow.pop(0))

    def stored(self, eviction):
        pod = self.objects.get(("Pod", eviction.pod.name))
        return pod and pod["metadata"]["uid"] == eviction.pod.uid and self.get("Pod", eviction.pod.name)

    def take_effect(self, eviction):
        if not (pod := self.stored(eviction)) or GOING in pod["metadata"]:
            return
        if is_released(pod):
            self.surged.append(eviction.pod.name)
        elif id(eviction) in self.sent_released:
            return  # The pod has been put back, so the request fails its precondition.
        self.taken.append((*self.sent[id(eviction)][1:], eviction.pod))
        pod["metadata"][GOING] = show_time(self.now)
        self.put(pod)

    def play_controllers(self):
        """A terminating pod exits, and is mostly replaced. A Deployment's pod is left to its ReplicaSet."""
        leaving = [name for name in self.names("Pod") if self.objects["Pod", name]["metadata"].get(GOING)]
        if leaving:
            pod = self.get("Pod", self.pick(leaving))
            self.delete("Pod", pod["metadata"]["name"])
            del pod["metadata"]["uid"], pod["metadata"][GOING]
            pod["spec"].pop("nodeName", None)
            pod["spec"] |= self.pick([{}, {"nodeName": self.pick(NODES)}])
            if not is_deployed(pod) and self.random.random() < 0.8:
                self.put(pod)
        self.change(Field.POD_BOUND)

    def edit_policy(self):
        policy = self.pick(self.policies)
        kept = tuple(each for each in policy.instances if self.random.random() < 0.8)
        self.engine.set_policy(replace(policy, instances=kept))

    def lose_or_gain_lease(self):
        if self.engine.started:
            self.ledger = ledger.encode(self.engine.accounting, self.now)
            self.engine.stop()
            if self.random.random() < 0.3:
                return
        ledger.restore(self.engine.accounting, ledger.read(self.ledger), self.now)
        self.engine.start("became leader")

    def calm(self, seconds):
        """Only time passes, for at least this long, and each request is accepted."""
        engine, end, self.slow = self.engine, self.now + seconds, []
        if not engine.started:
            self.lose_or_gain_lease()
        for _ in range(100_000):
            self.send()
            self.reply("accepted")
            if engine.step() or self.tracker.outbox or self.unanswered:
                continue
            if engine.due > max(end, self.now + 1):
                self.now = max(end, self.now)
                self.tend_writes()
                return
            self.now = max(self.now + 1e-6, engine.due)
        raise AssertionError("The engine never comes to rest")
