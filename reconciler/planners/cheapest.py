"""Searches for the nodes to empty that leave the cheapest pool, and then move the fewest pods.

They are chosen all together, so that no pod lands on another of them. The autoscaler's deletion
candidates come first. For the other nodes, `mixes.py` says how many of each kind would save the most, by
totals. Each such choice is simulated, and the nodes that fail are left out of the next.
"""

import random
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from reconciler.planners.choice import ENOUGH_LEAD, Choice
from reconciler.planners.mixes import SCARCE_RESOURCES, Kind, Member, Mix, best_mixes
from reconciler.planners.node_pool import WORTH_REFILLING, residents
from reconciler.planners.packing import NO_BETTER_CHOICE, Packing, Quota
from reconciler.planners.selection import Selection, zone_of
from reconciler.strategies.base import Review, Steps
from reconciler.strategies.forecast import Forecast

MOST_CHOICES = 8  # This many choices are tried for a mix in one order.
# If none of the best mixes can be packed, these shares of the pool's requests are left spare in the next.
MARGINS = 0.0, 0.02, 0.04, 0.08, 0.16, 0.32
# Which nodes stay decides where pods with soft rules can land. So while the best choice saves less than the
# totals allow, or has a small lead, shuffled orders are tried too.
MOST_SHUFFLES = 40
PATIENCE = 3000  # A search ends once this many steps have saved no more.
# A deletion candidate counts as this many times the costliest node, so that no other is emptied in its place.
CANDIDATE_FIRST = 100.0
# In a larger pool no room is kept for later pods, and much of a small node's is then lost. So a small node
# counts as saving up to this share more than its cost.
FEW_NODES, SMALL_FIRST = 40, 0.1


class Measures(NamedTuple):
    """How much emptying a node would move, in shares of a typical node."""

    pods: int
    load: float
    largest_pod: float


class Search:
    """One search for the best choice."""

    def __init__(self, packing: Packing, review: Review) -> None:
        self._packing, self._pool, self._review = packing, packing.pool, review
        self._first: list[str] = []  # These are emptied whatever the mix is.
        self._kinds: dict[str, Hashable] = {}  # This has each of the other nodes that can be emptied.
        self._savings: dict[str, float] = {}
        self._measures: dict[str, Measures] = {}
        self._obstacles: dict[str, Forecast] = {}
        self._failures: dict[str, Forecast] = {}  # This has each node's latest failure in a simulation.
        self._hard: set[str] = set()  # These workloads were hard to land earlier, so they go first.
        self._chance, self._is_shuffling = random.Random(0), False  # The seed is fixed, so that plans repeat.
        self._best: Choice | None = None
        self._gained_at = 0.0  # The best saving was first reached after this many steps.

    def best_choice(self, empty: list[str]) -> Steps[Choice]:
        """The best choice that was found. `empty` has the nodes with no pod that must move."""
        yield from self._sort_nodes(empty)
        orders = _orders(self._measures, self._kinds, self._chance)
        order = next(orders)
        seen: dict[frozenset[object], Mix] = {}
        for margin in MARGINS:
            mixes = yield from self._mixes(order, margin)
            for mix in mixes:
                if seen.setdefault(frozenset(mix.counts.items()), mix) is mix:
                    yield from self._try(mix, order)
            if self._is_over or self._saving(self._best or Choice()) >= round(mixes[-1].saving, 9):
                break
        # Other orders may succeed where the first has failed, most likely for the smallest gain.
        promising = sorted(seen.values(), key=lambda mix: mix.saving)
        for order in orders:
            promising = [mix for mix in promising if self._may_improve(mix.saving)]
            if not promising:
                break
            self._hard, self._is_shuffling = set(), True
            for mix in promising:
                yield from self._try(mix, order)
        assert self._best
        self._best.refilled = self._kinds.keys() & set(empty).difference(self._best.empty)
        stays = self._best.stays
        unexplained = (
            name for name in self._failures if name in stays and stays[name].why == NO_BETTER_CHOICE
        )
        stays |= {name: self._failures[name] for name in unexplained} | self._obstacles
        return self._best

    def _sort_nodes(self, empty: list[str]) -> Steps[None]:
        """Find the nodes that stay in any case, those that come first, and the kind of each other."""
        pool, packing, candidates = self._pool, self._packing, list[str]()
        for name in dict.fromkeys([*empty, *sorted(pool.nodes)]):
            yield
            if not pool.selects(node := pool.nodes[name]):
                continue
            pods = packing.replacements(name)
            if obstacle := packing.obstacle(node, pods, ask_guards=True):
                self._obstacles[name] = obstacle
                continue
            sizes = list(map(packing.size, pods))
            self._measures[name] = Measures(len(pods), sum(sizes), max(sizes, default=0.0))
            self._savings[name] = pool.costs[name] * (1 if pods else WORTH_REFILLING)
            if len(pool.nodes) > FEW_NODES:
                self._savings[name] *= 1 + SMALL_FIRST / (1 + sum(packing.shape(node)))
            if node.is_deletion_candidate:
                self._savings[name] += CANDIDATE_FIRST
                (candidates if pods else self._first).append(name)
            elif not pods and (name in pool.cluster.avoided or name in self._review.planning.drains.emptied):
                self._first.append(name)
            else:
                limits = zone_of(node), pool.groups.allowance_of(node)
                self._kinds[name] = self._savings[name], packing.shape(node), limits
        self._first += sorted(candidates, key=lambda name: (-pool.costs[name], self._measures[name].load))

    def _mixes(self, order: list[str], margin: float) -> Steps[list[Mix]]:
        """The mixes that there is room for after the nodes that come first, whose saving they include."""
        pool, packing, selection = self._pool, self._packing, Selection(self._pool)
        first = yield from packing.select(self._first, True, selection)
        members: dict[Hashable, list[Member]] = {}
        savings = {kind: self._savings[name] for name, kind in self._kinds.items()}
        for name in order:
            yield
            takes = selection.taken_by(pool.nodes[name], packing.replacements(name))
            members.setdefault(self._kinds[name], []).append(Member(takes, self._measures[name].pods))
        kinds = {kind: Kind(savings[kind], each) for kind, each in members.items()}
        left = selection.left(map(pool.nodes.__getitem__, order))
        for name in SCARCE_RESOURCES if margin else ():
            requested = sum(pool.cluster.load(each).settled.get(name, 0) for each in pool.nodes)
            left[name] = max(0.0, left[name] - margin * requested)
        mixes, saved = (yield from best_mixes(kinds, left)), self._saving(first)
        return [mix._replace(saving=mix.saving + saved) for mix in mixes]

    def _try(self, mix: Mix, order: list[str]) -> Steps[None]:
        """Simulate choices of this mix until one is sound, or none could beat the best so far."""
        if not self._may_improve(mix.saving):
            return
        packing, failed = self._packing, dict[str, Forecast]()
        # The floors may not allow the whole mix, so the nodes that save the most are taken first.
        names = [*self._first, *sorted(order, key=lambda name: -self._savings[name])]
        for _ in range(MOST_CHOICES):
            left = [name for name in names if name not in failed]
            choice = yield from packing.select(left, True, quota=Quota(self._kinds, mix.counts))
            choice.stays |= failed
            if not self._may_improve(self._saving(choice)) or (self._best and packing.is_hopeless(choice)):
                break
            choice.first, ranks = set(self._hard), {}
            for name in choice.order:
                yield
                ranks[name] = (
                    self._hardness(name) * self._jitter(),
                    self._measures[name].largest_pod * self._jitter(),
                )
            choice.order.sort(key=ranks.__getitem__, reverse=True)
            failures = yield from packing.simulate_until_sound(choice)
            self._hard |= choice.first
            failed |= {name: choice.stays[name] for name in failures}
            self._failures |= failed
            if self._is_better(choice):
                if not self._best or self._saving(choice) > self._saving(self._best):
                    self._gained_at = packing.steps
                self._best = choice
            if not failures:
                break

    @property
    def _is_over(self) -> bool:
        return self._packing.is_spent or self._packing.steps > self._gained_at + PATIENCE

    def _may_improve(self, saving: float) -> bool:
        best = self._best
        return not best or (
            not self._is_over and (round(saving, 9), ENOUGH_LEAD) > (self._saving(best), best.lead)
        )

    def _is_better(self, choice: Choice) -> bool:
        """Whether it beats the best so far. Nodes that no simulation has reached count only for the first."""
        if not (best := self._best):
            return True
        tried = round(sum(self._savings[name] for name in choice.nodes if name not in choice.untried), 9)
        return (tried, 0 if choice.untried else choice.lead) > (self._saving(best), best.lead)

    def _saving(self, choice: Choice) -> float:
        return round(sum(map(self._savings.__getitem__, choice.nodes)), 9)

    def _jitter(self) -> float:
        """A factor that varies the order of the drains, once the first order has been tried."""
        return self._chance.uniform(1, 3) if self._is_shuffling else 1

    def _hardness(self, node: str) -> float:
        """How many of the hard workloads it has, per share of load that emptying it adds elsewhere."""
        if not self._hard:
            return 0
        workloads = {pod.template.workload for pod in residents(self._pool.cluster, node)}
        return len(self._hard & workloads) / (self._measures[node].load or 1e-3)


def _orders(
    measures: Mapping[str, Measures], names: Mapping[str, object], chance: random.Random
) -> Iterator[list[str]]:
    """Orders in which to choose among the nodes of a kind."""
    yield sorted(names, key=lambda name: (measures[name].load, measures[name].pods))
    yield sorted(names, key=lambda name: (measures[name].largest_pod, measures[name].load))
    for _ in range(MOST_SHUFFLES):
        yield chance.sample(list(names), len(names))
