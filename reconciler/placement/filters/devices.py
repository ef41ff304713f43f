"""The rule that a node must have devices for a pod's resource claims."""

from collections.abc import Hashable, Iterable, Sequence, Set
from functools import cached_property

from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import AnyNodeChanged, DevicesChanged, WakeCondition
from reconciler.model.devices import DeviceId
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod, Template
from reconciler.model.schedulers import DEVICES
from reconciler.placement.devices.allocation import TooHard
from reconciler.placement.devices.claims import (
    arrivals_on,
    has_all_claims,
    nodes_reached_by,
    specs_of,
    unplaced_beyond,
)
from reconciler.placement.devices.contention import Contention, Undecidable
from reconciler.placement.devices.demand import Demand
from reconciler.placement.devices.supply import Selection, Supply
from reconciler.placement.filters.base import Doubt, SpecFilter, cannot_be_judged
from reconciler.placement.filters.node_rules import NodeRules
from reconciler.placement.room import Room

TOO_FEW = "too few free devices"
ALLOCATED_ELSEWHERE = "its shared claim is allocated on another node"
BOOKED = "its devices are booked for another pod"
STILL_IN_USE = Doubt("its devices are not free until pods have left")  # They may exit at any moment.
MAY_STAY = Doubt("its claim may stay allocated where it is")


class Devices(SpecFilter):
    """Each claim must be allocated for the node already, or the node must have free devices that meet it."""

    plugins = (DEVICES,)
    is_supply = True
    remedy = "a change to that, to its claims or to the devices"

    @staticmethod
    def applies_to(cluster: ClusterView, pod: Pod) -> bool:
        return pod.template.needs.has_devices

    @staticmethod
    def cache_key(cluster: ClusterView, pod: Pod) -> Hashable:
        """Replicas share an answer if each gets claims of its own, for devices of its own node."""
        needs, tables = pod.template.needs, cluster.devices
        if not needs.has_devices:
            return None
        shares = tables.slices.has_unattached or any(each.claim for each in needs.resource_claims)
        has_its_claims = has_all_claims(cluster, pod)
        return None if pod.node and has_its_claims and not shares else pod.uid

    def unjudgeable(self) -> str | None:
        demand = self._demand
        if demand.unjudgeable or self._refusal_everywhere:
            return demand.unjudgeable
        return self._selection.problem(demand.specs)

    def refusal(self, node: Node, room: Room | None) -> str | None:
        demand = self._demand
        if self._doubt_everywhere:
            return TOO_FEW if self._has_no_device_for_it(node) else self._doubt_everywhere
        if self._refusal_everywhere:
            return self._refusal_everywhere
        if not all(claim.reaches(node) for claim in demand.lasting):
            return ALLOCATED_ELSEWHERE
        if plugin := next((name for name, _ in self._claimed if node.allocatable.get(name)), None):
            return cannot_be_judged(f"a device plugin serves {plugin} there, and not on its present node")
        if reason := self._shortage(node):
            # A replacement that joins its claim in time needs no new allocation.
            may_join = len(demand.ending_away_from(node)) < len(demand.ending)
            return Doubt(reason) if may_join else reason
        if demand.booked_on - {node.name}:
            return Doubt("another pod may take its shared claim to another node")
        return (
            MAY_STAY if any(each.name in self._may_stay for each in demand.ending_away_from(node)) else None
        )

    def wakes(self) -> Iterable[WakeCondition]:
        return DevicesChanged(), AnyNodeChanged()

    def refuses_beside(self, arrivals: list[Template], node: Node) -> bool:
        arrivals = [each for each in arrivals if each.needs.has_devices]
        is_judged = not (self._doubt_everywhere or self._refusal_everywhere)
        return bool(arrivals and is_judged and self._shortage(node, arrivals))

    def is_booked_out(self, node: Node) -> bool:
        if not any(each.template.needs.has_devices for each in self.cluster.bookings_on(node.name)):
            return False
        reason = self.refusal(node, None)
        return reason == BOOKED or isinstance(reason, Doubt)

    def _has_no_device_for_it(self, node: Node) -> bool:
        """Whether the node has no device at all, so that it refuses even claims that cannot be judged."""
        demand = self._demand
        needs_new_devices = any(each.requests for each in demand.specs) and not (
            demand.ending or self._claimed
        )
        return needs_new_devices and not (demand.unjudgeable or self.cluster.devices.slices.reaching(node))

    def _shortage(self, node: Node, waiting: Sequence[Template] = ()) -> str | None:
        """Why the node's devices do not meet the claims, beside its bookings and these waiting pods."""
        demand = self._demand
        if not (specs := demand.specs):
            return None
        supply = demand.supply_of(self._selection, node)
        if part := supply.unmodelled(specs):
            return cannot_be_judged(f"its devices have {part}")
        try:
            if ours := supply.allocate(specs, supply.free):
                return self._race_elsewhere(ours.devices, supply, node) or self._race(supply, node, waiting)
            if supply.soon_free and supply.allocate(specs, supply.free | supply.soon_free):
                return STILL_IN_USE
        except TooHard:
            return cannot_be_judged("its claims can be met in too many ways")
        except Undecidable as error:
            return cannot_be_judged(f"another pod may take its devices, and {error}")
        return TOO_FEW

    def _race(self, supply: Supply, node: Node, waiting: Sequence[Template]) -> str | None:
        """Why the pod and the others that are on their way to the node may not all get devices."""
        arrivals = arrivals_on(self.cluster, node.name, but=self.pod.uid)
        if not (claims := list(specs_of(self.cluster, [*arrivals, *waiting], self._demand.named))):
            return None
        contention = Contention(self._selection, supply, self._demand.specs)
        booked, others = claims[: len(arrivals)], claims[len(arrivals) :]
        # Which devices each pod gets depends on whether the leaving pods have gone by then.
        moments = [supply.free, supply.free | supply.soon_free] if supply.soon_free else [supply.free]
        return None if all(contention.leaves_enough(booked, others, free) for free in moments) else BOOKED

    def _race_elsewhere(self, ours: Set[DeviceId], supply: Supply, node: Node) -> Doubt | None:
        """The doubt about a device that other nodes reach too, if a pod that may land there selects it."""
        if not (unattached := {each.id for each in supply.offers if each.id in ours and not each.attached}):
            return None
        others = unplaced_beyond(self.cluster, node.name, but=self.pod.uid)
        for theirs in specs_of(self.cluster, others, self._demand.named):
            if self._selection.missing_class(theirs):
                continue
            if self._selection.problem(theirs) or any(
                each.id in unattached for each in supply.selected_by(theirs)
            ):
                return Doubt("a pod on another node may take its devices")
        return None

    @property
    def _claimed(self) -> tuple[tuple[str, int], ...]:
        return self.pod.template.needs.claimed

    @cached_property
    def _demand(self) -> Demand:
        return Demand(self.cluster, self.pod, self.incoming.overlap)

    @cached_property
    def _selection(self) -> Selection:
        return Selection(self.cluster)

    @cached_property
    def _doubt_everywhere(self) -> Doubt | None:
        return cannot_be_judged(why) if (why := self.unjudgeable()) else None

    @cached_property
    def _refusal_everywhere(self) -> str | None:
        name = self._selection.missing_class(self._demand.specs)
        return self._demand.refusal or (name and f"its DeviceClass {name} does not exist")

    @cached_property
    def _may_stay(self) -> set[str]:
        """The ending claims whose present nodes may take the replacement, which then keeps them allocated."""
        rules = NodeRules.of(self.pod.template.needs, self.incoming.scheduler)
        return {
            claim.name
            for claim in self._demand.ending
            if any(not rules.refusal(node) for node in nodes_reached_by(self.cluster, claim))
        }
