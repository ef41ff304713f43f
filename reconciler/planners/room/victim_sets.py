"""Lists the sets of pods whose exit would leave one node with room for a pod, the cheapest first."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, islice
from operator import sub
from typing import Any, NamedTuple

from reconciler.cluster.view import ClusterView
from reconciler.model.devices import DeviceId
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.model.workloads import occupies_node
from reconciler.placement.devices.shortfall import DeviceShortfalls, devices_held_by
from reconciler.placement.filters import devices
from reconciler.placement.room import Room
from reconciler.placement.search import Placement, summarize
from reconciler.strategies.base import Steps

NODES_A_STEP = 50
SETS_OF_A_SIZE = 10  # This many sets are listed for one node and size,
MOST_STEPS = 300  # in this many steps.
_LACKS_DEVICES = devices.TOO_FEW, devices.BOOKED, devices.STILL_IN_USE

# This says how much is missing of each resource, and of each set of devices that the pod could use alike.
Lack = Mapping[str | frozenset[DeviceId], int]
_Amounts = tuple[int, ...]  # These are in the order of a Lack's keys.


class Rules(NamedTuple):
    """What decides which sets are listed, and in which order."""

    most_moves: Callable[[str], int]  # It is given a node's name.
    is_begun: Callable[[str], bool]  # Such a node comes before all others.
    why_it_stays: Callable[[Pod], str]  # It is costly, so only the pods of a promising set are asked about.
    is_too_large: Callable[[Pod], bool]  # This is a quick guess at `fits_elsewhere`, and never too strict.
    fits_elsewhere: Callable[[Pod], bool]
    is_alone: Callable[[Pod], bool]
    order: Callable[[Pod], tuple[Any, ...]]


class _Rank(NamedTuple):
    """A set's place in the order. For a node's sets that are not listed yet, it is the best possible."""

    is_new_node: bool
    moves: int  # It takes at least this many. A victim that fits nowhere needs one more to make way for it.
    fit_nowhere: int
    lone_pods: int
    share_lacking: float
    node: str


@dataclass(order=True, slots=True)
class _Entry:
    """A set of victims, or with none, all of a node's sets of one size."""

    rank: _Rank
    number: int
    lack: Lack = field(compare=False)
    size: int = field(compare=False)
    victims: tuple[Pod, ...] = field(compare=False, default=())


class VictimSets:
    """The sets for one pod. Nodes are read only when their turn comes."""

    def __init__(self, view: ClusterView, pod: Pod, rules: Rules) -> None:
        self._view, self._pod, self._rules = view, pod, rules
        self._heap: list[_Entry] = []
        self._listed: set[object] = set()
        self._staying: set[str] = set()
        self._fit_nowhere: set[str] = set()
        self.work = 0  # A unit is a node, a pod or a set that was looked at.
        self.other_rules = ""  # If room is not the obstacle on any node, this says what is.
        # These say what ruled out the cheapest set. The key is True if that was a pod that never moves.
        self._misses: dict[bool, str] = {}

    @property
    def nearest_miss(self) -> str:
        return self._misses.get(False) or self._misses.get(True, "")

    def find_nodes(self, nodes: Sequence[Node]) -> Steps[None]:
        """Queue those of the nodes on which room is all that the pod lacks."""
        placement, pod, refused = Placement(self._view), self._pod, Counter[str]()
        for first in range(0, len(nodes), NODES_A_STEP):
            yield
            fit = placement.fit(pod)
            shortfalls = DeviceShortfalls(self._view, pod) if pod.template.needs.has_devices else None
            for node in nodes[first : first + NODES_A_STEP]:
                refusal = fit.refusal(node, Room.empty(node))
                if refusal and refusal not in _LACKS_DEVICES:
                    refused[refusal] += 1
                elif self._view.nominated_to(node.name):
                    refused["being cleared for a nominated pod"] += 1
                elif not self._queue_node(node, shortfalls):
                    refused[refusal or "not short of room"] += 1
        self.work += len(nodes) * (10 if pod.template.needs.has_devices else 1)
        self.other_rules = "" if self._heap else summarize(refused, len(nodes))

    def next_set(self, fewer_than: int, most_work: int) -> Steps[tuple[Pod, ...] | None]:
        """The next set, if it may take fewer moves than this."""
        while self._heap and self._heap[0].rank.moves < fewer_than and self.work < most_work:
            yield
            entry = heapq.heappop(self._heap)
            if not entry.victims:
                self._list_sets(entry)
            elif victims := self._checked(entry):
                return victims
        return None

    def needs_indirect_moves(self, victims: Sequence[Pod]) -> bool:
        return any(each.uid in self._fit_nowhere for each in victims)

    def _queue_node(self, node: Node, shortfalls: DeviceShortfalls | None) -> bool:
        resources = Room.now(self._view, node).shortfall(self._pod.template.needs.requests)
        share, queued = sum(amount / node.allocatable[name] for name, amount in resources.items()), False
        for of_devices in shortfalls.on(node) if shortfalls else [{}]:
            lack = dict[str | frozenset[DeviceId], int]([*resources.items(), *of_devices.items()])
            if lack:
                in_all = share + sum(amount / len(each) for each, amount in of_devices.items())
                self._push(_Rank(not self._rules.is_begun(node.name), 1, 0, 0, in_all, node.name), lack, 1)
                queued = True
        return queued

    def _push(self, rank: _Rank, lack: Lack, size: int, victims: tuple[Pod, ...] = ()) -> None:
        self.work += 1
        heapq.heappush(self._heap, _Entry(rank, self.work, lack, size, victims))

    def _list_sets(self, entry: _Entry) -> None:
        rank, lack, size, rules = entry.rank, entry.lack, entry.size, self._rules
        pods, missing = self._useful_pods(rank.node, lack), tuple(lack.values())
        if (fewest := _fewest(missing, [amounts for _, amounts in pods])) is None:
            if stuck := next((pod for pod in self._view.pods_on(rank.node) if pod.leaving), None):
                self._misses.setdefault(False, f"{stuck} is stuck terminating on {rank.node}")
            return
        if fewest > (most := rules.most_moves(rank.node)):
            self._misses.setdefault(
                False, f"it would take {fewest} moves off {rank.node}, and maxMoves allows {most}"
            )
            return
        if fewest <= size:
            self._fit_nowhere.update(pod.uid for pod, _ in pods if rules.is_too_large(pod))
            pods.sort(key=lambda pair: (pair[0].uid in self._fit_nowhere, rules.order(pair[0])))
            self.work += 4 * len(pods)
            for victims in islice(_sets_that_free(missing, pods, size), SETS_OF_A_SIZE):
                if self._is_new((id(lack), frozenset(each.uid for each in victims))):
                    self._push(self._ranked(rank, victims), lack, size, victims)
        larger = max(fewest, size + 1)
        if larger <= min(most, len(pods)) and self._is_new((id(lack), larger)):
            self._push(rank._replace(moves=larger), lack, larger)

    def _checked(self, entry: _Entry) -> tuple[Pod, ...] | None:
        """The set's pods as they are now, if they may move and the set is as cheap as it seemed."""
        rules, node = self._rules, entry.rank.node
        victims = tuple(
            pod for each in entry.victims if (pod := self._view.pod(each.uid)) and not pod.leaving
        )
        if len(victims) < entry.size or not self._staying.isdisjoint(each.uid for each in victims):
            return None
        self.work += 10 * len(victims)
        whole_node = entry.rank._replace(moves=entry.size, fit_nowhere=0, lone_pods=0)
        for pod in victims:
            if why := rules.why_it_stays(pod):
                never_moves = any(each.template.runs_once or not each.template.controlled for each in victims)
                self._misses.setdefault(never_moves, f"moving {len(victims)} off {node} would do, but {why}")
                self._staying.add(pod.uid)
                self._push(whole_node, entry.lack, entry.size)
                return None
        unplaced = {
            pod.uid for pod in victims if pod.uid not in self._fit_nowhere and not rules.fits_elsewhere(pod)
        }
        if unplaced:
            self._fit_nowhere |= unplaced
            self._push(whole_node, entry.lack, entry.size)
        if (rank := self._ranked(entry.rank, victims)).moves > entry.rank.moves:
            self._push(rank, entry.lack, entry.size, victims)
            return None
        return victims

    def _useful_pods(self, node: str, lack: Lack) -> list[tuple[Pod, _Amounts]]:
        """The pods that hold some of what is lacking, and are not known to stay."""
        view, found = self._view, []
        for pod in view.pods_on(node):
            self.work += 1
            if pod.leaving or pod.uid in self._staying or not occupies_node(pod):
                continue
            needs = pod.template.needs
            held = devices_held_by(view, pod) if needs.has_devices else set()
            amounts = tuple(
                needs.requests.get(key, 0) if isinstance(key, str) else len(key & held) for key in lack
            )
            if any(amounts):
                found.append((pod, amounts))
        return found

    def _ranked(self, of_node: _Rank, victims: Sequence[Pod]) -> _Rank:
        unplaced = sum(each.uid in self._fit_nowhere for each in victims)
        lone = sum(map(self._rules.is_alone, victims))
        return of_node._replace(moves=len(victims) + unplaced, fit_nowhere=unplaced, lone_pods=lone)

    def _is_new(self, key: object) -> bool:
        is_new = key not in self._listed
        self._listed.add(key)
        return is_new


def _fewest(missing: _Amounts, pods: Sequence[_Amounts]) -> int | None:
    """A lower bound on how many of the pods must go. It is None if all of them are not enough."""
    fewest = 0
    for place, amount in enumerate(missing):
        freed = accumulate(sorted((each[place] for each in pods), reverse=True), initial=0)
        if (count := next((count for count, total in enumerate(freed) if total >= amount), None)) is None:
            return None
        fewest = max(fewest, count)
    return fewest


def _sets_that_free(
    missing: _Amounts, pods: Sequence[tuple[Pod, _Amounts]], size: int
) -> Iterator[tuple[Pod, ...]]:
    """The sets of this size that free what is missing, and of which no pod could be spared."""
    amounts, steps = [each for _, each in pods], iter(range(MOST_STEPS))

    def extend(chosen: tuple[int, ...], left: _Amounts) -> Iterator[tuple[Pod, ...]]:
        if max(left) <= 0:
            is_needed = (
                any(mine > -rest for mine, rest in zip(amounts[each], left, strict=True)) for each in chosen
            )
            if len(chosen) == size and all(is_needed):
                yield tuple(pods[each][0] for each in chosen)
            return
        first = chosen[-1] + 1 if chosen else 0
        for place in range(first, len(pods)):
            fewest = _fewest(left, amounts[place:])
            if fewest is None or len(chosen) + fewest > size or next(steps, None) is None:
                return
            # A sibling that holds the same would give the same set again.
            is_repeat = place > first and amounts[place] == amounts[place - 1]
            if not (is_repeat and pods[place][0].template is pods[place - 1][0].template):
                yield from extend((*chosen, place), tuple(map(sub, left, amounts[place])))

    return extend((), missing)
