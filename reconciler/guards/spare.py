"""Keeps moves for balance out of the last of the room that `spareCapacity` keeps."""

from dataclasses import dataclass, replace
from functools import partial
from weakref import WeakSet

import structlog

from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import NominationChanged, PodTemplateChanged, ScoresChanged
from reconciler.guards.context import GuardContext
from reconciler.guards.holds import Hold, Motive, Proposal
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod, Template
from reconciler.placement.room import Room
from reconciler.placement.search import ANY_ROOM, Goal
from reconciler.placement.spare_room import SpareRoom, last_room, why_it_never_fits

log = structlog.get_logger()

GUARD = "placement"
MORE_ROOM = "room for that entry on another node"
_warned_of: WeakSet[Template] = WeakSet()  # These stand-ins fit no node, and the log has said so.


@dataclass(frozen=True, eq=False)
class EmptyingGoal(Goal):
    """The goal of a move that is to empty its node, so that an autoscaler can remove it."""

    emptied: tuple[str, ...] = ()  # These are all the nodes to empty, in order.


class SpareGuard:
    """The spare room that one move must leave. It is valid until the view changes."""

    def __init__(self, context: GuardContext, proposal: Proposal, replacement: Pod) -> None:
        self._context, self._proposal, self._pod = context, proposal, replacement
        self._emptied = proposal.goal.emptied if isinstance(proposal.goal, EmptyingGoal) else ()
        entries, cluster = context.settings.spare_capacity, context.cluster
        self._room = cluster.cached(
            SpareRoom,
            partial(SpareRoom, context.placement, entries, self._emptied),
            (cluster.version, entries, self._emptied),
        )
        for template in self._room.without_room:
            _warn_if_it_never_fits(cluster, template, self._room.names[template])

    @classmethod
    def of(cls, context: GuardContext, proposal: Proposal, replacement: Pod) -> "SpareGuard | None":
        """None for a move that may take any room: enforcement, or one for a real pending pod."""
        is_optional = proposal.motive is Motive.BALANCE or proposal.must_land_well
        applies = context.settings.spare_capacity and is_optional and not proposal.may_take_spare_room
        return cls(context, proposal, replacement) if applies else None

    def harm(self, node: Node) -> str | None:
        entry = self._room.taken_by(self._pod, node)
        return last_room(entry) if entry else None

    def harm_on(self, name: str | None) -> str | None:
        node = self._context.cluster.nodes.get(name or "")
        return self.harm(node) if node else None

    def sparing_proposal(self) -> Proposal:
        """The proposal, with a goal that leaves out the nodes on which it would do harm."""
        goal = self._proposal.goal or ANY_ROOM
        sparing = replace(goal, score=lambda node: None if self.harm(node) else goal.score(node))
        return replace(self._proposal, goal=sparing)

    def source_hold(self) -> Hold | None:
        """The hold on emptying a node that an entry cannot do without."""
        entry = self._room.entry_on.get(self._pod.node)
        if not entry or self._pod.node not in self._emptied:
            return None
        return self._hold(f"its node has {last_room(entry)}", MORE_ROOM)

    def unscored_hold(self) -> Hold | None:
        """The hold where the scheduler's pick is not predicted, so that it may be any node that fits."""
        fit, nodes = self._context.placement.fit(self._pod), self._context.cluster.nodes
        for name in sorted(self._room.nodes):
            # A leaving pod that is in its way now may have gone by then.
            room = Room.settled(self._context.cluster, nodes[name])
            if (harm := self.harm(nodes[name])) and fit.may_land(nodes[name], room):
                why = f"the scheduler may pick {name} ({harm}), and guards.placement is off"
                return self._hold(why, f"{MORE_ROOM}, or guards.placement: true")
        return None

    def only_destination_hold(self, name: str) -> Hold:
        why = f"it has nowhere to go but {name} ({self.harm_on(name)})"
        return self._hold(why, f"another node that has room and makes things better, or {MORE_ROOM}")

    def explained(self, hold: Hold) -> Hold:
        """A hold on the scheduler's pick, with what else lifts it if that pick takes spare room."""
        if not (harm := self.harm_on(hold.rival)) or harm not in hold.why:
            return hold
        return hold._replace(lifted_by=f"{hold.lifted_by}, or {MORE_ROOM}").woken_also_by(NominationChanged())

    def _hold(self, why: str, lifted_by: str) -> Hold:
        wakes = ScoresChanged(), NominationChanged(), PodTemplateChanged(self._pod.template.workload)
        return Hold(GUARD, why, lifted_by, wakes)


def _warn_if_it_never_fits(cluster: ClusterView, template: Template, entry: str) -> None:
    if template in _warned_of:
        return
    basis = cluster.node_index.version
    if why := cluster.cached(
        (why_it_never_fits, template), partial(why_it_never_fits, cluster, template), basis
    ):
        _warned_of.add(template)
        log.warning("Spare capacity fits no node, even an empty one, so none is kept", entry=entry, why=why)
