"""A plan for making room: which node each pending pod is to get, and which pods must move for that."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from reconciler.cluster.simulator import Simulator
from reconciler.cluster.view import ClusterView
from reconciler.model.pods import Pod
from reconciler.model.roles import Gang
from reconciler.placement.filters.devices import STILL_IN_USE
from reconciler.placement.fit import Fit
from reconciler.placement.spare import is_spare

STUCK_AFTER = (
    300.0  # A pod that outlasts its grace period by this long is held by a finalizer or a dead node.
)


class PendingGroup(NamedTuple):
    """Pods that get room together or not at all: one pod, or the members of a gang that have no node."""

    pods: tuple[Pod, ...]
    since: float  # They have all waited since this time.
    gang: Gang | None = None

    @property
    def is_spare(self) -> bool:
        return is_spare(self.pods[0])

    def __str__(self) -> str:
        if self.gang:
            return f"the gang {self.gang.namespace}/{self.gang.name[:128]}"
        return f"the spare capacity {self.pods[0].name}" if self.is_spare else str(self.pods[0])


class Target(NamedTuple):
    """A pending pod, and the node that it is to get."""

    pod: Pod
    node: str
    group: PendingGroup


class PlannedMove(NamedTuple):
    """A pod that is to move, and the target that it moves for."""

    victim: Pod
    target: Target
    destination: str = ""  # Its replacement is predicted to land here.

    @property
    def is_indirect(self) -> bool:
        """Whether it leaves another node than the target's, so that a larger victim can go there."""
        return self.victim.node != self.target.node


class RoomPlan(NamedTuple):
    """The room that pending pods are to get. The moves are in an order in which they can all be made."""

    fitting: tuple[Target, ...] = ()  # These need no more moves.
    kept: frozenset[str] = frozenset()  # These nodes of theirs keep our taint, and no victim may land there.
    moves: tuple[PlannedMove, ...] = ()

    @property
    def cleared(self) -> list[Target]:
        """The targets that need moves."""
        return list({move.target.pod.uid: move.target for move in self.moves}.values())

    @property
    def nodes(self) -> frozenset[str]:
        """The nodes that have our taint while the moves are made."""
        return self.kept | {move.target.node for move in self.moves}

    def moves_for(self, group: PendingGroup) -> list[PlannedMove]:
        return [move for move in self.moves if move.target.group.pods[0].uid == group.pods[0].uid]

    def without_spare(self) -> "RoomPlan":
        """The plan in which victims may land on spare capacity."""
        real = tuple(each for each in self.fitting if not each.group.is_spare)
        return self._replace(fitting=real, kept=self.kept & {each.node for each in real})


def stuck_from(pod: Pod) -> float:
    """From when a leaving pod is no longer expected to exit."""
    return (pod.exit_due or math.inf) + STUCK_AFTER


def suppose_exited(cluster: ClusterView, simulator: Simulator, nodes: Iterable[str], now: float) -> None:
    """Suppose that the leaving pods of these nodes had gone, unless they are stuck."""
    for node in nodes:
        for pod in [each for each in cluster.pods_on(node) if each.leaving and now < stuck_from(each)]:
            simulator.replace(pod)


def suppose_bound(simulator: Simulator, target: Target) -> None:
    simulator.move(target.pod, target.node, exited=True)


def refusal_on(fit: Fit, name: str) -> str | None:
    """Why the node would not take the pod. Devices whose pods have gone count as free."""
    node = fit.incoming.cluster.nodes.get(name)
    refusal = fit.refusal(node) if node else "it has gone"
    return None if refusal == STILL_IN_USE else refusal
