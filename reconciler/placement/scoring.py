"""The nodes' scores at one moment, and the pick that follows from them."""

import math
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import NamedTuple

from reconciler.model.nodes import Node
from reconciler.model.schedulers import SchedulerProfile
from reconciler.placement.columns import Columns
from reconciler.placement.sampling import Samples
from reconciler.placement.scores import SCORES
from reconciler.placement.scores.base import Moment, Score, Scores, added
from reconciler.placement.scores.resources import sensitivity
from reconciler.placement.totals import Ranking, weighted_sum

Harm = Callable[[Node], str | None]  # It says what is wrong with a landing on a node.


class Rival(NamedTuple):
    """A node that would win and do harm, and how it compares with the best node that would not."""

    node: str
    harm: str
    score: int
    runner_up: str  # It is empty if no harmless node passes the filters.
    runner_up_score: int
    plugin: str  # This plugin favours the node most. It is empty in a tie.
    is_guess: bool = False  # The node wins only if that plugin, whose scores are not known, favours it.


class Pick(NamedTuple):
    """The scheduler's likely choice."""

    chance: float  # The chance of a harmless landing is 0 or 1, unless the scheduler samples.
    node: str  # This is the likeliest harmless node, if there is one.
    rival: Rival | None
    # That node beats the best one with our soft taint by this many points. Where a node's load counts for
    # more than in the default profile, they are scaled down, so that equal leads are equally safe.
    lead: float = math.inf


class Scored(NamedTuple):
    """What one plugin gives the nodes."""

    plugin: Score
    weight: int
    scores: Scores | None  # They cannot be worked out if this is None.


class Scoring:
    """The scores of the nodes that pass the filters, at one moment."""

    def __init__(self, moment: Moment, columns: Columns, earlier: "Scoring | None" = None) -> None:
        """`earlier` has the same nodes at another moment. Its scores are used where they must be the same."""
        self._moment, self.columns = moment, columns
        self._reusable: list[Scored] = earlier._reusable if earlier else []
        self._scored = self._score(moment, reading_our_taint=False)

    @property
    def nodes(self) -> list[Node]:
        return self.columns.nodes_at(range(len(self.columns)))

    def scores(self, steered: Collection[str]) -> tuple[list[Scored], list[int]]:
        """What each plugin gives if the `steered` nodes have our soft taint, and the known totals."""
        scored = self._scored + self._score(self._moment._replace(steered=steered), reading_our_taint=True)
        known = [(weight, scores) for _, weight, scores in scored if scores]
        return scored, weighted_sum(known, len(self.columns))

    def pick(self, harm: Harm, steered: Collection[str], orders: list[Samples]) -> Pick:
        """The likely choice if the `steered` nodes have our soft taint.

        A harmful node wins a tie, and gets every point of a plugin whose scores are not known.
        """
        scored, known = self.scores(steered)
        totals = known
        if unknown := sum(100 * each.weight for each in scored if each.scores is None):
            totals = added(known, [unknown if harm(node) else 0 for node in self.nodes])
        ranking = Ranking(totals)
        chance, loser = min(
            (self._chance(ranking, harm, samples) for samples in orders), key=lambda pair: pair[0]
        )
        best = next((place for equals in ranking for place in equals if not harm(self._node(place))), None)
        name = "" if best is None else self._node(best).name
        if loser is not None:
            rival = Rival(self._node(loser).name, harm(self._node(loser)) or "", known[loser], name, 0, "")
            return Pick(chance, name, rival if best is None else _compared(rival, scored, loser, best, known))
        tainted = [totals[place] for place in self.columns.places_of(steered) if place != best]
        if best is None or not tainted:
            return Pick(chance, name, None)
        return Pick(chance, name, None, (totals[best] - max(tainted)) / sensitivity(self._moment.scheduler))

    def _node(self, place: int) -> Node:
        return self.columns.nodes_at([place])[0]

    def _score(self, moment: Moment, reading_our_taint: bool) -> list[Scored]:
        kinds = _enabled(moment.scheduler, reading_our_taint) if len(self.columns) else ()
        return [self._apply(plugin, weight) for kind, weight in kinds if (plugin := kind.at(moment))]

    def _apply(self, plugin: Score, weight: int) -> Scored:
        for each in self._reusable:
            if each.plugin == plugin:
                return each
        scored = Scored(plugin, weight, plugin.scores(self.columns))
        if not plugin.reads_loads:
            self._reusable.append(scored)
        return scored

    def _chance(self, ranking: Ranking, harm: Harm, samples: Samples) -> tuple[float, int | None]:
        """The share of samples that a harmless node wins, and the best node that wins one of the others."""
        undecided, good, loser = samples.all, 0, None
        for places in ranking:
            equals = self.columns.nodes_at(places)
            if not (starts := samples.including(equals) & undecided):
                continue
            lost = samples.including(list(filter(harm, equals))) & undecided
            if lost and loser is None:
                pairs = zip(places, equals, strict=True)
                loser = next(
                    place for place, node in pairs if harm(node) and samples.including([node]) & lost
                )
            good, undecided = good | (starts & ~lost), undecided & ~starts
            if not undecided:
                break
        return good.bit_count() / samples.all.bit_count(), loser


@lru_cache(maxsize=32)
def _enabled(scheduler: SchedulerProfile, reading_our_taint: bool) -> list[tuple[type[Score], int]]:
    kinds = (kind for kind in SCORES if kind.reads_our_taint == reading_our_taint)
    return [(kind, weight) for kind in kinds if (weight := scheduler.weights.get(kind.name))]


def _compared(rival: Rival, scored: list[Scored], place: int, best: int, totals: list[int]) -> Rival:
    """The rival at `place`, with what sets it ahead of the best harmless node."""
    rival = rival._replace(runner_up_score=totals[best])
    if totals[place] > totals[best]:
        leads = {
            each.name: (scores[place] - scores[best]) * weight for each, weight, scores in scored if scores
        }
        return rival._replace(plugin=max(leads, key=leads.__getitem__))
    unknown = [each.plugin.name for each in scored if each.scores is None]
    return rival._replace(plugin=unknown[0], is_guess=True) if unknown else rival
