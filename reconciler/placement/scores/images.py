"""The score for the pod's images that a node has already."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from reconciler.model.nodes import NO_NODE
from reconciler.model.schedulers import IMAGES
from reconciler.model.versions import Feature
from reconciler.placement.columns import Columns, Rows, shared
from reconciler.placement.scores.base import Moment, Score, Scores, added, per_value

_LEAST, _ENOUGH_FOR_EACH = 23 << 20, 1000 << 20


class Image(NamedTuple):
    """One of the pod's images that some node has."""

    name: str
    share: float  # This share of all nodes has it.
    adds: int | None  # It adds this much where it is. That is known if the pod's own node has it.


@dataclass
class ImageLocality(Score):
    """Each image adds its size, times the share of all nodes that have it. A small sum gets 0."""

    name = IMAGES

    images: list[Image]  # The most widespread comes first.
    enough: int  # This sum gets 100.

    @classmethod
    def at(cls, moment: Moment) -> Self | None:
        cluster, template = moment.cluster, moment.pod.template
        names = template.images + template.init_images
        counted = len(names)
        if cluster.has(Feature.IMAGE_VOLUMES_ARE_SCORED):
            names += template.volume_images
            counted = len(names) if cluster.has(Feature.IMAGE_VOLUMES_ARE_COUNTED) else counted
        images, home = [], cluster.nodes.get(moment.pod.node, NO_NODE)
        for name in map(_with_tag, names):
            if holders := cluster.node_index.image_holders.get(name):
                share, size = holders / len(cluster.nodes), home.image_size(name)
                images.append(Image(name, share, int(size * share) if size else None))
        images.sort(key=lambda image: -image.share)
        return cls(images, _ENOUGH_FOR_EACH * max(counted, 1)) if images else None

    def scores(self, nodes: Columns) -> Scores:
        sums, distinct = None, {0}
        for index, image in enumerate(self.images):
            # Seeking an image on every node is slow, and most are on too few nodes to earn one a point.
            if not self._may_matter(self.images[index:], distinct):
                break
            sizes = nodes.of_nodes(_sizes, image.name)
            adds = {size: int(size * image.share) for size in set(sizes)}
            sums = added(sums, list(map(adds.__getitem__, sizes)))
            distinct = set(sums)
        return per_value(self._score, sums, distinct) if sums else [0] * len(nodes)

    def _may_matter(self, images: list[Image], sums: set[int]) -> bool:
        """Whether these images could raise the score of a node that has one of these sums so far."""
        most = sum(self.enough if image.adds is None else image.adds for image in images)
        return any(self._score(each + most) > self._score(each) for each in sums)

    def _score(self, size: int) -> int:
        return 100 * (min(max(size, _LEAST), self.enough) - _LEAST) // (self.enough - _LEAST)


def _with_tag(image: str) -> str:
    return image if image.rfind(":") > image.rfind("/") else f"{image}:latest"


def _sizes(nodes: Rows, image: str) -> list[int]:
    return shared([node.image_size(image) for node in nodes.nodes])
