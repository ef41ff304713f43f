"""The base of strategies that judge one pod at a time. Their scope is a node."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

from reconciler.cluster.changes import (
    Field,
    NodeChange,
    NodeField,
    PodChange,
    PodField,
)
from reconciler.guards.holds import Proposal
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.strategies.base import A, Review, Strategy, Trigger, on

STATE_WAIT = 300.0
# A crash loop or a failing pull leaves its state briefly at every retry. That is no recovery.
STATE_GAP = 60.0


class PodRule(Strategy[A]):
    """A strategy that judges each pod by itself, one node at a time."""

    pod_fields: ClassVar[tuple[PodField, ...]] = ()  # `violation` reads these fields of a pod.
    node_fields: ClassVar[tuple[NodeField, ...]] = ()  # It reads these of the pod's node.

    @abstractmethod
    def violation(self, pod: Pod, node: Node, review: Review) -> Proposal | None: ...

    def node_may_violate(self, node: Node) -> bool:
        """False if no pod on the node can be in violation, to skip looking."""
        return True

    def pod_may_violate(self, pod: Pod) -> bool:
        """False if the pod cannot be in violation. Its changes then wake nothing."""
        return True

    def rank(self, pod: Pod) -> tuple[Any, ...]:
        return self.order(pod)

    def triggers(self) -> list[Trigger]:
        pod_fields: set[PodField] = {
            Field.POD_BOUND,
            Field.POD_LEAVING,
            *self.pod_fields,
            *self.selector.pod_fields,
        }
        node_fields: set[NodeField] = {
            Field.NODE_ADDED,
            Field.NODE_REMOVED,
            Field.NODE_READY,
            *self.node_fields,
        }
        if self.selector.picks_nodes:
            node_fields.add(Field.NODE_LABELS)
        return on(self.its_node, *sorted(pod_fields)) + on(self._that_node, *sorted(node_fields))

    def scopes(self) -> Iterable[str]:
        unscheduled = [""] if self.selector.unscheduled else []
        if self.selector.team is None:
            return sorted(self.cluster.nodes) + unscheduled
        pods = self.cluster.pods_of(self.cluster.templates.by_namespace[self.selector.team])
        return sorted({pod.node for pod in pods if pod.node and self.pod_may_violate(pod)}) + unscheduled

    def needs_review(self, scope: str) -> bool:
        node, pods = self.cluster.node(scope), self.cluster.pods_on(scope)
        return node is not None and self.node_may_violate(node) and any(map(self.pod_may_violate, pods))

    def review(self, scope: str, review: Review) -> Iterator[None]:
        node = self.cluster.node(scope)
        if not node or not self.selector.covers(node) or not self.node_may_violate(node):
            return
        pods = self.cluster.pods_on(scope)
        suspects = [pod for pod in pods if self._eligible(pod) and self.violation(pod, node, review)]
        for suspect in sorted(suspects, key=self.rank):
            pod, node = self.cluster.pod(suspect.uid), self.cluster.node(scope)
            if not node or not self.selector.covers(node):
                return
            if (
                pod
                and pod.node == scope
                and self._eligible(pod)
                and (proposal := self.violation(pod, node, review))
            ):
                proposal.rank = self.rank(pod)
                review.propose(proposal)
                yield

    def judge_alone(self, pod: Pod, review: Review) -> Proposal | None:
        node = self.cluster.node(pod.node)
        suspect = node and self.node_may_violate(node) and self.pod_may_violate(pod)
        return self.violation(pod, node, review) if node and suspect else None

    def its_node(self, change: PodChange) -> Iterable[str]:
        pod = change.latest
        node = self.cluster.node(pod.node) if pod.node or self.selector.unscheduled else None
        return (pod.node,) if node and self.node_may_violate(node) and self._eligible(pod) else ()

    def bridge_retries(self, pod: Pod, review: Review) -> None:
        """Keep timing a violation across retries, which come every five minutes and would reset `for`."""
        if (self.args.for_ or 0) >= STATE_WAIT:
            review.since(pod.uid, STATE_GAP)

    def _eligible(self, pod: Pod) -> bool:
        return self.pod_may_violate(pod) and self.selects(pod)

    def _that_node(self, change: NodeChange) -> Iterable[str]:
        name = change.latest.name
        if self.selector.team is not None and not any(
            pod.namespace == self.selector.team for pod in self.cluster.pods_on(name)
        ):
            return ()
        return (name,)
