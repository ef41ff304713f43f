"""The part of a review that strategies use to plan several moves ahead."""

from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence

from reconciler.cluster.wakeups import AvoidedChanged, NamespaceChanged, TaintsSettled, Until
from reconciler.disruption.instance import StrategyInstance
from reconciler.disruption.steps.steer import Steer
from reconciler.guards import simulation
from reconciler.guards.backoff import kind_of_move
from reconciler.guards.context import Request
from reconciler.guards.drains import Drains, EmptiedNode
from reconciler.guards.holds import TAINTS_PENDING, Hold, Motive, Proposal
from reconciler.guards.landing import recent_bad_landing
from reconciler.guards.pause import pause_holds
from reconciler.guards.victim_choice import passes_by_itself
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.model.workloads import workload_of
from reconciler.placement.costs import hourly_price
from reconciler.placement.devices.usage import devices_settled
from reconciler.placement.steering import NO_STEERING, Steering
from reconciler.settings.args import CommonArgs
from reconciler.settings.moves import Method
from reconciler.strategies.base import Review, Steps, Verdict
from reconciler.strategies.forecast import Forecast


class ScopePlanning:
    """The engine's side of `Planning`, for one review. `await_hold` registers what lifts a hold."""

    def __init__(
        self,
        instance: StrategyInstance,
        review: Review,
        report: Callable[[Forecast], None],
        await_hold: Callable[[Hold], None],
    ) -> None:
        self._instance, self._review, self.report, self._await = instance, review, report, await_hold
        self._guards, self._context = instance.guards, instance.guards.context

    @property
    def steers(self) -> bool:
        return self._context.uses(Method.STEER)

    @property
    def surges(self) -> bool:
        return self._context.uses(Method.SURGE)

    @property
    def is_single_pass(self) -> bool:
        return self._context.one_pass

    @property
    def drains(self) -> Drains:
        return self._context.state.drains

    def note_emptied(self, node: Node, group: str) -> None:
        if self._instance.accounting.dry_run:
            return
        cluster, prices = self._context.cluster, self._context.settings.prices
        self.drains.emptied[node.name] = EmptiedNode(
            name=node.name,
            created=node.created,
            at=self._review.now,
            instance=self._context.instance,
            group=group,
            cpu=node.allocatable.get("cpu", 0) / 1000,
            memory=node.allocatable.get("memory", 0),
            devices={name: each.total for name, each in devices_settled(cluster, node).items()},
            hourly=hourly_price(cluster, prices, node),
            currency=prices.currency,
        )

    def enabled(self, strategy: str) -> list[CommonArgs]:
        self._review.wait_for(AvoidedChanged())
        return [spec.args for spec in self._instance.accounting.specs if spec.strategy.name == strategy]

    @property
    def untaintable(self) -> Mapping[str, str]:
        refusals = self._instance.accounting.taints.untaintable()
        for each in refusals.values():
            self._review.look_again(each.until)
        return {name: each.why for name, each in refusals.items()}

    @property
    def avoided_by_others(self) -> frozenset[str]:
        overlay = self._instance.accounting.overlay
        if overlay.avoided_by_anyone:
            self._review.wait_for(AvoidedChanged())
        own = overlay.avoided_by.get(self._context.instance, ())
        return overlay.avoided.difference(own) | overlay.kept_by_others

    def simulate(
        self,
        proposals: Sequence[Proposal],
        avoided: frozenset[str] = frozenset(),
        steering: Steering = NO_STEERING,
    ) -> Steps[Verdict]:
        tainted = self._tainted(avoided)
        hold, routes = yield from simulation.simulate(
            self._guards, proposals, self._review.now, tainted, steering
        )
        destinations = tuple(each.destination for each in routes)
        return Verdict(self._awaited(hold), destinations, routes)

    def destination(self, proposal: Proposal, avoided: frozenset[str]) -> str | Hold:
        tainted = self._tainted(avoided)
        found = simulation.route_in_turn(self._context, proposal, self._review.now, tainted)
        if isinstance(found, Hold):
            self._await(found)
            return found
        return found.destination or ""

    def hold_on(self, pod: Pod) -> Hold | None:
        return self._awaited(simulation.hold_on(self._guards, pod, self._review.now))

    def server_hold(self, pods: Sequence[Pod]) -> Hold | None:
        accounting = self._instance.accounting
        return (
            None
            if accounting.dry_run
            else self._awaited(accounting.eviction_checks.hold(pods, self._review.now))
        )

    def needs_last_check(self, proposal: Proposal) -> bool:
        review = self._review
        hold = next(self._guards.holds(Request(proposal, review.now, review.since(proposal.timed))), None)
        if hold and not passes_by_itself(hold):
            return False
        return not recent_bad_landing(self._context, proposal.pod, review.now)

    def lasting_hold(self, pods: Sequence[Pod], unasked: Container[str] = ()) -> tuple[Pod, Hold] | None:
        if found := simulation.lasting_hold(self._guards, pods, self._review.now, unasked):
            self._await(found[1])
        return found

    def start_hold(self, pods: Sequence[Pod], since: float) -> Hold | None:
        return self._awaited(next(simulation.start_holds(self._guards, pods, since, self._review.now), None))

    def avoid(self, nodes: frozenset[str]) -> Hold | None:
        context, review, accounting = self._context, self._review, self._instance.accounting
        if nodes and (self._awaited(next(pause_holds(context, review.now), None)) or not self.steers):
            nodes = frozenset()
        accounting.overlay.avoid(context.instance, nodes)
        if nodes:
            review.wait_for(NamespaceChanged(context.lease_namespace))  # A pause is an annotation on it.
        if not nodes or accounting.dry_run:
            return None
        untaintable, taints = self.untaintable, accounting.taints
        if behind := taints.await_patches(context.instance, self._instance.name):
            why = f"our soft taint has yet to be put on or taken off {behind} of the nodes"
            if refused := min(nodes.intersection(untaintable), default=None):
                why = f"our soft taint is refused on {refused}: {untaintable[refused]}"
            wakes = (TaintsSettled(),)
            return self._awaited(
                Hold(TAINTS_PENDING, why, "those nodes being patched", wakes, True, transient=True)
            )
        if review.now < (until := taints.changed_at + Steer.lag):
            why = "the scheduler may not have seen our soft taints yet"
            return self._awaited(Hold(TAINTS_PENDING, why, "time", (Until(until),), True, transient=True))
        return None

    def serve(self, pods: Iterable[Pod]) -> bool:
        wanted = list(pods)
        is_free = not any(map(self.other_server_of, wanted))
        uids = frozenset(pod.uid for pod in wanted if is_free)
        self._instance.accounting.overlay.serve(self._context.instance, uids)
        return is_free

    def other_server_of(self, pod: Pod) -> str | None:
        for name, uids in self._instance.accounting.overlay.served_by.items():
            if name != self._context.instance and pod.uid in uids:
                self._review.wait_for(AvoidedChanged())
                return name
        return None

    def is_landing(self, victims: Collection[str]) -> bool:
        accounting = self._instance.accounting
        return any(accounting.is_being_evicted(uid) or accounting.awaits_landing(uid) for uid in victims)

    def judge(self, victims: Collection[str], unmet_because: str = "") -> None:
        if not (accounting := self._instance.accounting).dry_run:
            for uid in victims:
                accounting.replacements.judge_purpose(uid, unmet_because)

    def back_off(self, pod: Pod, moved_at: float, why: str) -> None:
        kind = kind_of_move(Motive.MISPLACED, self._instance.name)
        self._context.state.backoffs.record(workload_of(pod), kind, moved_at, why, self._review.now)

    def backoff_hold(self, pod: Pod) -> Hold | None:
        backoffs, now = self._context.state.backoffs, self._review.now
        return self._awaited(backoffs.hold(workload_of(pod), "", Motive.MISPLACED, self._instance.name, now))

    def _tainted(self, avoided: frozenset[str]) -> frozenset[str]:
        """Those of these nodes that would have our taint, were they passed to `avoid`."""
        if not self.steers:
            return frozenset()
        refused = self._instance.accounting.taints.untaintable()
        return avoided.difference(refused) if refused else avoided

    def _awaited(self, hold: Hold | None) -> Hold | None:
        if hold:
            self._await(hold)
        return hold
