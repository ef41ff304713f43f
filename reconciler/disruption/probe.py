"""A review that evicts nothing, with which a dry run asks what a strategy wants of the real cluster."""

from collections.abc import Collection, Hashable, Iterable, Sequence

from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import Always, WakeCondition
from reconciler.guards.holds import Hold, Proposal
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.placement.steering import NO_STEERING, Steering
from reconciler.strategies.base import Planning, Review, Steps, Verdict
from reconciler.strategies.forecast import FREED, Forecast

_HOLD = Hold("dryRun", "it is only being noted", "nothing", (Always.STRATEGY_TRIGGER,))
_NOTED, _NOTED_FOR_ALL = Verdict(_HOLD), _HOLD._replace(applies_to_all_pods=True)


class _ProbePlanning:
    """Planning in which only a lasting hold stops a move. A node that is to be emptied counts as proposed."""

    def __init__(self, planning: Planning, cluster: ClusterView, proposed: set[str]) -> None:
        self._cluster, self._proposed = cluster, proposed
        self.steers, self.lasting_hold = planning.steers, planning.lasting_hold
        self.surges, self.avoided_by_others = planning.surges, planning.avoided_by_others
        self.is_single_pass = planning.is_single_pass
        self.drains, self.enabled, self.untaintable = planning.drains, planning.enabled, planning.untaintable

    def note_emptied(self, node: Node, group: str) -> None:
        """Nothing has really moved, so no node is empty."""

    def simulate(
        self,
        proposals: Sequence[Proposal],
        avoided: frozenset[str] = frozenset(),
        steering: Steering = NO_STEERING,
    ) -> Steps[Verdict]:
        yield
        return _NOTED

    def destination(self, proposal: Proposal, avoided: frozenset[str]) -> str | Hold:
        # Which pods the guards let go is not known here, so each choice is noted, and the next asked for.
        self._proposed.add(proposal.pod.uid)
        return _HOLD

    def hold_on(self, pod: Pod) -> Hold | None:
        found = self.lasting_hold([pod])
        return found[1] if found else None

    def server_hold(self, pods: Sequence[Pod]) -> Hold | None:
        return None

    def needs_last_check(self, proposal: Proposal) -> bool:
        return False

    def start_hold(self, pods: Sequence[Pod], since: float) -> Hold | None:
        return _NOTED_FOR_ALL

    def avoid(self, nodes: frozenset[str]) -> Hold | None:
        return None

    def serve(self, pods: Iterable[Pod]) -> bool:
        return True

    def other_server_of(self, pod: Pod) -> str | None:
        return None

    def is_landing(self, victims: Collection[str]) -> bool:
        return False

    def judge(self, victims: Collection[str], unmet_because: str = "") -> None:
        """Nothing has really moved, so there is nothing to judge."""

    def back_off(self, pod: Pod, moved_at: float, why: str) -> None:
        """Nothing has really moved, so nothing was futile."""

    def backoff_hold(self, pod: Pod) -> Hold | None:
        return None

    def report(self, forecast: Forecast) -> None:
        if forecast.kind in FREED:
            self._proposed.update(pod.uid for pod in self._cluster.pods_on(forecast.node))


class Probe:
    """A review that only notes which pods the strategy proposes."""

    def __init__(self, review: Review, cluster: ClusterView) -> None:
        self.proposed: set[str] = set()
        self._review, self._planning = review, _ProbePlanning(review.planning, cluster, self.proposed)

    @property
    def now(self) -> float:
        return self._review.now

    def propose(self, proposal: Proposal, *together: Proposal) -> Verdict:
        self.proposed.update(each.pod.uid for each in (proposal, *together))
        return _NOTED

    @property
    def planning(self) -> Planning:
        return self._planning

    def protected(self, pod: Pod) -> bool:
        return self._review.protected(pod)

    def since(self, token: Hashable, gap: float = 0) -> float:
        return self.now

    def source_cooldown_ends(self, node: str) -> float | None:
        return None

    def look_again(self, at: float) -> None:
        self._review.look_again(at)

    def wait_for(self, *conditions: WakeCondition) -> None:
        self._review.wait_for(*conditions)
