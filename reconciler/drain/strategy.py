"""The strategy that moves every pod off the cordoned nodes of a drain. No policy can name it."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial

from pydantic import InstanceOf

from reconciler.cluster.changes import Field, NodeChange, PodChange
from reconciler.cluster.wakeups import Always
from reconciler.drain.request import DrainRequest
from reconciler.drain.turns import GUARD, TURN, RoomForOthers, other_drains_ahead, turn_hold
from reconciler.guards import leaders
from reconciler.guards.holds import Hold, Motive, Proposal
from reconciler.guards.roles import is_exempt
from reconciler.model.nodes import CORDON, tolerates
from reconciler.model.pods import Pod
from reconciler.placement.search import Goal
from reconciler.policy.policy import InstanceSpec, Policy
from reconciler.settings.moves import MoveSettings
from reconciler.settings.profile import Profile, Settings
from reconciler.strategies.base import CommonArgs, Review, Strategy, Trigger, on

ALL_NODES = "all"  # This is the only scope, since the pods of all nodes go in one order.

NOT_REPLACED = Hold(
    GUARD, "it has no controller, so nothing would replace it", "--force", (Always.POD_CHANGE,)
)
HAS_DATA = Hold(
    GUARD, "the data in its emptyDir volume would be lost", "--delete-emptydir-data", (Always.POD_CHANGE,)
)
CAME_BACK = Hold(
    GUARD,
    "it tolerates the cordon, and was placed here during the drain",
    "a pod template without that toleration, or --pod-selector",
    (Always.POD_CHANGE,),
)


class DrainArgs(CommonArgs):
    """The request, and what the drain's simulation has found."""

    request: InstanceOf[DrainRequest]
    nodes: frozenset[str]
    order: tuple[str, ...] = ()  # The pods are moved in the order of these UIDs.
    announced: frozenset[str] = frozenset()  # The user has been told that these workloads will go down.
    # These workloads have a problem, and the user goes on regardless.
    overridden: frozenset[str] = frozenset()

    def takes_all_pods(self) -> bool:
        return True

    def trusts_pods_on(self, node: str, is_cordoned: bool) -> bool:
        """Another drain may be evicting them. Of two drains, the later to cordon sees the other's cordon."""
        return node in self.nodes or not is_cordoned

    def gives_up_on(self, workload: str) -> bool:
        return workload in self.overridden


def drain_policy(args: DrainArgs) -> Policy:
    """A policy with the default guards, and no protections: a drain must move system pods too."""
    moves = MoveSettings(steer=True, surge=True)
    profile = Profile("drain", evictors=(), moves=moves)
    instance = InstanceSpec(Drain, "", args, profile)
    return Policy((instance,), (profile,), Settings(moves=moves), args.request.grace_seconds)


def is_left_to_finish(pod: Pod, force: bool) -> bool:
    """Whether the pod runs to completion, and is waited for. As in kubectl, `force` removes a bare one."""
    template = pod.template
    return template.runs_once and not is_exempt(template) and (template.controlled or not force)


class Drain(Strategy[DrainArgs]):
    """Proposes each pod that is left on the nodes."""

    name = "Drain"
    Args = DrainArgs

    def triggers(self) -> list[Trigger]:
        pods = on(
            self._if_on_its_nodes, Field.POD_BOUND, Field.POD_LEAVING, Field.POD_LABELS, Field.POD_OWNERS
        )
        return pods + on(self._if_its_node, Field.NODE_CORDON)

    def scopes(self) -> Iterable[str]:
        return [ALL_NODES]

    def review(self, scope: str, review: Review) -> Iterator[None]:
        force, places = self.args.request.force, self._places
        room = RoomForOthers(self.placement)
        pods = [pod for node in sorted(self.args.nodes) for pod in self.cluster.pods_on(node)]
        for uid in sorted((pod.uid for pod in pods), key=lambda uid: places.get(uid, len(places))):
            pod = self.cluster.pod(uid)
            if pod and not pod.leaving and self.violates_on_arrival(pod):
                proposal = self.proposal(pod, force)
                proposal.must_stay_up = not force and pod.template.workload not in self.args.announced
                proposal.last_check = partial(self._turn, pod, room, review)
                if uid not in places and _tolerates_cordon(pod):
                    proposal.obstacle = CAME_BACK
                hold = review.propose(proposal).hold
                # A leader waits for pods that come after it, so those must not wait for it.
                if hold and hold.awaits_workload and hold.guard != leaders.GUARD:
                    room.keep_for(self.replacement(pod))
                yield

    def proposal(self, pod: Pod, force: bool) -> Proposal:
        template, obstacle = pod.template, None
        if template.empty_dir and not self.args.request.delete_emptydir_data:
            obstacle = HAS_DATA
        elif not (template.controlled or force):
            obstacle = NOT_REPLACED
        return Proposal(
            pod,
            "its node is being drained",
            # The guards spare a pod that nothing replaces, unless its removal is an explicit wish.
            Motive.MISPLACED if template.controlled else Motive.AGE,
            goal=self._elsewhere,
            must_fit=template.controlled and not force,
            may_strand=force,
            must_land_well=template.controlled and not force and _tolerates_cordon(pod),
            obstacle=obstacle,
        )

    def violates_on_arrival(self, pod: Pod) -> bool:
        node, request = self.cluster.nodes.get(pod.node), self.args.request
        is_drained = node is not None and node.cordoned and node.name in self.args.nodes
        return is_drained and request.covers(pod) and not is_left_to_finish(pod, request.force)

    def facts(self, pod: Pod, review: Review) -> str:
        return "the drain does not move it"

    @cached_property
    def _places(self) -> dict[str, int]:
        return {uid: place for place, uid in enumerate(self.args.order)}

    @cached_property
    def _elsewhere(self) -> Goal:
        nodes = self.args.nodes
        return Goal("being drained", lambda node: None if node.name in nodes else 0)

    def _turn(self, pod: Pod, room: RoomForOthers, review: Review) -> Hold | None:
        if ahead := other_drains_ahead(self.cluster, pod, self.args.nodes):
            until = review.since(("turn", pod.uid)) + ahead * TURN
            if review.now < until:
                return turn_hold(until)
        return room.hold(self.replacement(pod))

    def _if_on_its_nodes(self, change: PodChange) -> Iterable[str]:
        return [ALL_NODES] if change.latest.node in self.args.nodes else []

    def _if_its_node(self, change: NodeChange) -> Iterable[str]:
        return [ALL_NODES] if change.latest.name in self.args.nodes else []


def _tolerates_cordon(pod: Pod) -> bool:
    return tolerates(pod.template.needs.tolerations, CORDON)
