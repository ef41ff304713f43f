from reconciler import Field, Motive, NamespacedArgs, Node, Pod, PodRule, Proposal, Review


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
