"""Which of a node's devices must be given up before a pod's claims can be met there."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from reconciler.cluster.view import ClusterView
from reconciler.model.devices import DeviceId
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod, Template
from reconciler.placement.devices.allocation import MOST_TRIES, ways_to_meet
from reconciler.placement.devices.claims import arrivals_on, specs_of
from reconciler.placement.devices.demand import Demand
from reconciler.placement.devices.supply import Selection, Supply
from reconciler.placement.devices.usage import devices_taken_by

# For each set of devices that the pod could use alike, this has how many more of them must be free.
DeviceShortfall = dict[frozenset[DeviceId], int]


class DeviceShortfalls:
    """One pod's shortfall on any node, once leaving pods have gone. It is valid until the view changes."""

    def __init__(self, cluster: ClusterView, pod: Pod) -> None:
        self._cluster, self._selection = cluster, Selection(cluster)
        self._demand, self._uid = Demand(cluster, pod, overlap=False), pod.uid

    def on(self, node: Node) -> Iterator[DeviceShortfall]:
        """One shortfall for each way in which the node could meet the claims, were all its devices free."""
        if self._selection.problem(specs := self._demand.specs):
            return
        supply = self._demand.supply_of(self._selection, node)
        booked = devices_taken_by(self._cluster, node, arrivals_on(self._cluster, node.name, but=self._uid))
        free = (supply.free | supply.soon_free) - booked
        ways = ways_to_meet(specs, supply.selected, {each.id for each in supply.offers})
        for wants in filter(lambda each: each is not None, islice(ways, MOST_TRIES)):
            wanted: Counter[frozenset[DeviceId]] = Counter()
            for want in wants or ():
                wanted[frozenset(each.id for each in want.offers)] += want.amount
            missing = ((devices, amount - len(devices & free)) for devices, amount in wanted.items())
            yield {devices: amount for devices, amount in missing if amount > 0}


def devices_asked(cluster: ClusterView, template: Template) -> int:
    """The fewest devices that the claims of a new pod with this template take."""
    [specs] = specs_of(cluster, [template])
    return sum(min(each.amount for each in choices) for spec in specs for choices in spec.requests)


def devices_held_by(cluster: ClusterView, pod: Pod) -> set[DeviceId]:
    """The devices that the pod's exit would free: those of the claims that no other pod uses."""
    claims = cluster.devices.claims
    named = (claims.get((pod.namespace, each.claim)) for each in pod.template.needs.resource_claims)
    return {
        device
        for claim in (*claims.made_for(pod.uid), *named)
        if claim and claim.allocation and claim.users == (pod.uid,)
        for device in claim.allocation.devices
    }


def has_devices_being_freed(cluster: ClusterView, node: Node) -> bool:
    """Whether a claim still has devices of the node, though its pods are leaving or have gone."""
    return bool(Supply(Selection(cluster), node).soon_free)
