"""Loads the CEL library and tries the selectors that are in use, so that no decision waits for that."""

from itertools import islice

from reconciler.cluster.view import ClusterView
from reconciler.kube.pacing import TimeSlice
from reconciler.placement.devices.supply import Selection

MOST_SPECS = 32


class SelectorWarmUp:
    """The selectors' verdicts, kept up to date. In a cluster with no claims it does nothing."""

    def __init__(self, cluster: ClusterView) -> None:
        self._cluster = cluster
        self._seen: object = None

    async def update(self) -> None:
        tables, time_slice = self._cluster.devices, TimeSlice()
        state = tables.slices.version, tables.classes.version, tables.claims.version
        if state == self._seen:
            return
        self._seen = state
        specs = {id(claim.spec): claim.spec for claim in tables.claims.values()}
        for spec in islice(dict.fromkeys(specs.values()), MOST_SPECS):
            Selection(self._cluster).problem([spec])
            if time_slice.over:
                await time_slice.checkpoint()
