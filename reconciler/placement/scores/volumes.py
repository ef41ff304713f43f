"""The score for free storage, which the scheduler gives when a pod has claims that are not bound yet."""

from dataclasses import dataclass
from typing import Self

from reconciler.model.schedulers import VOLUME_BINDING
from reconciler.model.versions import Feature
from reconciler.placement.columns import Columns
from reconciler.placement.scores.base import Moment, Score


@dataclass
class VolumeBinding(Score):
    """Free storage is not watched, so this cannot be worked out for a replacement's new ephemeral volumes.

    Where it is known to differ, the filter UnboundClaims cannot judge the pod, which is then never scored.
    """

    name = VOLUME_BINDING

    @classmethod
    def at(cls, moment: Moment) -> Self | None:
        cluster = moment.cluster
        if not (moment.pod.template.ephemeral_volumes and cluster.has(Feature.FREE_STORAGE_IS_SCORED)):
            return None
        return None if cluster.knows_storage_classes and cluster.knows_volumes else cls()

    def scores(self, nodes: Columns) -> None:
        return None
