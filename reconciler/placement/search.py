"""Finds a destination through the store's indexes."""

from bisect import bisect_left
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

from reconciler.cluster import topics
from reconciler.cluster.store import Store
from reconciler.cluster.topics import Topic
from reconciler.model.nodes import Node
from reconciler.model.pods import STAYING, Pod, Template
from reconciler.model.quantities import add_to
from reconciler.model.selectors import Selector
from reconciler.placement import peers
from reconciler.placement.fit import NODE_AFFINITY, VOLUME_UNKNOWN, VOLUME_ZONE, Fit, NodeRules, Room
from reconciler.placement.room import RoomIndex, lacking, too_little

MAX_CACHED_RULES = 32
OWN_NODE = "its present node"
OUTSIDE_SELECTOR = "outside the evictor's nodeSelector"
KEPT_FOR_PENDING = "room kept for unscheduled pods"


@dataclass(frozen=True, eq=False)
class Goal:
    """What would make a move worth it."""

    otherwise: str  # What is wrong with a node that has no score.
    score: Callable[[Pod, Node], float | None]
    best: float = 0  # No score is higher, so the search may stop there.
    nodes: Collection[str] | None = None  # Only these can have a score.


class Found(NamedTuple):
    node: str | None
    why_not: str = ""
    wakes: tuple[Topic, ...] = ()


def summarize(refused: Mapping[str, int], nodes: int, fitting: int = 0) -> str:
    """As the scheduler puts it: `0/40 nodes: 37 too little memory, 3 cordoned`."""
    rules = sorted((pair for pair in refused.items() if pair[1]), key=lambda pair: (-pair[1], pair[0]))
    return (
        f"{fitting}/{nodes} nodes" + (": " if rules else "") + ", ".join(f"{n} {rule}" for rule, n in rules)
    )


class Placement:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.room = RoomIndex(store)
        self.examined = 0  # Nodes that a search has looked at.
        self._verdicts: OrderedDict[NodeRules, dict[str, str]] = OrderedDict()
        self._verdicts_version = -1
        self._unscheduled: list[tuple[Fit, Pod, int]] = []
        self._unscheduled_version = -1

    def fit(self, pod: Pod) -> Fit:
        if self._verdicts_version != self._store.node_index.version:
            self._verdicts_version = self._store.node_index.version
            self._verdicts.clear()
        rules = NodeRules.of(pod.template.needs)
        verdicts = self._verdicts.setdefault(rules, {})
        self._verdicts.move_to_end(rules)
        if len(self._verdicts) > MAX_CACHED_RULES:
            self._verdicts.popitem(last=False)
        return Fit(self._store, pod, verdicts)

    def refusals(self, pod: Pod) -> dict[str, str | None]:
        """Every node's verdict; None where the pod's replacement could land."""
        fit = self.fit(pod)
        return {
            name: OWN_NODE if name == pod.node else fit.refusal(n) for name, n in self._store.nodes.items()
        }

    def fitting(self, pod: Pod) -> Iterator[Node]:
        """The other nodes that would take the pod's replacement, roomiest first."""
        fit = self.fit(pod)
        return (node for node in self._candidates(pod, None, Counter()) if not fit.refusal(node))

    def search(self, pod: Pod, goal: Goal | None = None, within: Sequence[Selector] = ()) -> Found:
        """The best other node; among equals the roomiest, which the scheduler favours too."""
        fit = self.fit(pod)
        refused: Counter[str] = Counter()
        chosen, chosen_score = None, float("-inf")
        for node in self._candidates(pod, goal, refused):
            score = goal.score(pod, node) if goal else 0
            if goal and score is None:
                refused[goal.otherwise] += 1
            elif score is None or score <= chosen_score:
                continue
            elif within and not all(selector.matches(node.labels) for selector in within):
                refused[OUTSIDE_SELECTOR] += 1
            elif rule := fit.refusal(node):
                refused[rule] += 1
            elif goal and self._kept_for_unscheduled(pod, node):
                refused[KEPT_FOR_PENDING] += 1
            else:
                chosen, chosen_score = node.name, score
                if not goal or score >= goal.best:
                    break
        if chosen:
            return Found(chosen)
        return Found(None, summarize(refused, len(self._store.nodes)), tuple(self._wakes(pod, fit, refused)))

    def _candidates(self, pod: Pod, goal: Goal | None, refused: Counter[str]) -> Iterator[Node]:
        """Nodes that the indexes cannot rule out. The others are added to `refused`."""
        nodes, needs = self._store.nodes, pod.template.needs
        resource, order, enough = self.room.scarcest(needs.requests)
        allowed, rule = self._store.node_index.narrowed(needs.choice), NODE_AFFINITY
        if goal and goal.nodes is not None and (allowed is None or len(goal.nodes) < len(allowed)):
            allowed, rule = goal.nodes, goal.otherwise
        position = partial(self.room.position, resource)
        names: Iterator[str]
        if allowed is not None and len(allowed) * 8 < enough:
            known = [name for name in allowed if name in nodes]
            refused[rule] += len(nodes) - len(known)
            names = iter(sorted(known, key=position))
        else:
            own_is_short = pod.node in nodes and bisect_left(order, position(pod.node)) >= enough
            refused[OWN_NODE] += own_is_short
            refused[too_little(resource)] += len(nodes) - enough - own_is_short
            names = (name for _, name in islice(order, enough))
        for name in names:
            self.examined += 1
            if name == pod.node:
                refused[OWN_NODE] += 1
            elif allowed is not None and name not in allowed:
                refused[rule] += 1
            else:
                yield nodes[name]

    def _kept_for_unscheduled(self, pod: Pod, node: Node) -> bool:
        """Whether the pods that wait for the scheduler, and fit here, would leave this one no room."""
        if not self._store.pods_on(""):
            return False
        taken = dict(self._store.load(node.name).taken)
        for fit, waiting, replicas in self._waiting():
            requests = waiting.template.needs.requests
            if not lacking(requests, node, taken) and not fit.refusal(node):
                for _ in range(replicas):
                    add_to(taken, requests)
                    if lacking(requests, node, taken):
                        break
        return lacking(pod.template.needs.requests, node, taken) is not None

    def _waiting(self) -> list[tuple[Fit, Pod, int]]:
        store = self._store
        if self._unscheduled_version != store.version:
            self._unscheduled_version = store.version
            groups: dict[Template, list[Pod]] = {}
            for pod in store.pods_on(""):
                waits = pod.presence is STAYING and not pod.status.finished and not pod.template.needs.gated
                if waits and pod.uid not in store.expected:
                    groups.setdefault(pod.template, []).append(pod)
            self._unscheduled = [(Fit(store, pods[0], {}), pods[0], len(pods)) for pods in groups.values()]
        return self._unscheduled

    def _wakes(self, pod: Pod, fit: Fit, refused: Counter[str]) -> Iterator[Topic]:
        yield Room.of(pod.template.needs)
        if not peers.RULES.isdisjoint(refused):
            yield from fit.peer_topics()
        if VOLUME_ZONE in refused or VOLUME_UNKNOWN in refused:
            yield from fit.volume_topics()
        if KEPT_FOR_PENDING in refused:
            yield topics.UNSCHEDULED
