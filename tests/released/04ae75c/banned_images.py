"""Evicts pods that run a banned image."""

from reconciler.cluster.changes import Field
from reconciler.guards.holds import Motive, Proposal
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.strategies.base import NamespacedArgs, Review
from reconciler.strategies.pod_rule import PodRule


class BannedImagesArgs(NamespacedArgs):
    images: list[str]


class BannedImages(PodRule[BannedImagesArgs]):
    name = "RemovePodsWithBannedImages"
    Args = BannedImagesArgs
    pod_fields = (Field.POD_IMAGES,)

    def violation(self, pod: Pod, node: Node, review: Review) -> Proposal | None:
        banned = [image for image in pod.template.images if image in self.args.images]
        return Proposal(pod, f"it runs {banned[0]}", Motive.FAILURE) if banned else None

    def facts(self, pod: Pod, review: Review) -> str:
        return "it runs no banned image"
