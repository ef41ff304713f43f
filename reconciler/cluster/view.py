"""The cluster as strategies and guards see it."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from types import MappingProxyType
from typing import Any, TypeVar

from reconciler.cluster.changes import Change
from reconciler.cluster.indexes import SMALL
from reconciler.cluster.nodes import NodeQueries
from reconciler.cluster.overlay import Overlay
from reconciler.cluster.pods import spec_key, waits
from reconciler.cluster.simulator import Simulator
from reconciler.cluster.templates import Templates
from reconciler.cluster.totals import Load, Replicas, RunningLoad
from reconciler.model.autoscaler import AutoscalerStatus
from reconciler.model.nodes import NO_NODE, Node
from reconciler.model.objects import PodDisruptionBudget, Service, Volume
from reconciler.model.owners import Owner
from reconciler.model.pods import Booking, Pod, Spread, Template
from reconciler.model.storage import Attachment
from reconciler.model.systems import DEPLOYMENT, JOB, STATEFUL_SET
from reconciler.model.versions import ASSUMED_MINOR, SINCE, Feature
from reconciler.model.workloads import Workload

T = TypeVar("T")

_NO_LOAD = Load()
_NO_PODS: Mapping[str, Pod] = {}


class ClusterView:
    """A store and one overlay, read together. Nothing can be changed through it for good.

    A pod whose eviction is admitted shows as leaving, whatever the watch says.
    """

    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay
        self._store = store = overlay.store
        self._loads: dict[str, tuple[int, Load]] = {}  # This has only the nodes that the overlay touches.
        self._answers: dict[Hashable, tuple[Hashable, Any]] = {}
        self.namespaces = MappingProxyType(store.namespaces)
        self.claims = MappingProxyType(store.claims)
        self.volumes = MappingProxyType(store.volumes)
        self.storage_classes = MappingProxyType(store.storage_classes)
        self.csi_nodes = MappingProxyType(store.csi_nodes)
        self.csi_drivers = MappingProxyType(store.csi_drivers)
        self.priority_classes = MappingProxyType(store.priority_classes)
        self.usage = MappingProxyType(store.usage)
        self.devices = store.devices
        self.schedulers = MappingProxyType(store.schedulers)
        self.templates: Templates = store.templates

    @property
    def nodes(self) -> Mapping[str, Node]:
        return self._overlay.nodes

    @property
    def node_index(self) -> NodeQueries:
        return self._overlay.node_table.index

    @property
    def version(self) -> Hashable:
        """A value that stays equal for as long as everything in the view does."""
        return self._store.version, self._overlay.version

    def has(self, feature: Feature) -> bool:
        """Whether the cluster's version of Kubernetes has the feature."""
        return self._store.kubernetes_minor.get("", ASSUMED_MINOR) >= SINCE[feature]

    @property
    def knows_claims(self) -> bool:
        return self._store.claims.available

    @property
    def knows_volumes(self) -> bool:
        return self._store.claims.available and self._store.volumes.available

    @property
    def knows_storage_classes(self) -> bool:
        return self._store.storage_classes.available

    @property
    def knows_csi_nodes(self) -> bool:
        return self._store.csi_nodes.available

    @property
    def knows_csi_drivers(self) -> bool:
        return self._store.csi_drivers.available

    @property
    def knows_attachments(self) -> bool:
        return self._store.attachments.available

    def queried_prices(self, query: str) -> Mapping[str, float]:
        """The hourly price of each node that this Prometheus query has given one."""
        return self._store.prices.get(query, {})

    def autoscaler_status(self, config_map: str) -> AutoscalerStatus | None:
        """The status in the ConfigMap with this NAMESPACE/NAME. None if there is none that we may read."""
        return self._store.autoscaler.get(config_map)

    def attachments_on(self, node: str) -> list[Attachment]:
        return self._store.attachments.on_node(node)

    def most_disks_on(self, node: str) -> int:
        """A quick upper bound on the disks of the node's pods and VolumeAttachments together."""
        return self._store.pods.volumes_on.get(node, 0) + self._store.attachments.count_on(node)

    def volumes_offered_in(self, storage_class: str) -> list[Volume]:
        """The volumes of the class that no claim is bound to yet."""
        return self._store.volumes.offered_in(storage_class)

    @property
    def knows_selectors(self) -> bool:
        """Whether all Services and PodDisruptionBudgets are known."""
        return self._store.services.available and self._store.pdbs.available

    @property
    def knows_services(self) -> bool:
        """Every cluster has some Service, so with none at all we have not been told of them."""
        return self._store.services.available and bool(self._store.services)

    @property
    def knows_jobs(self) -> bool:
        return self._store.workloads[JOB.kind].available

    @property
    def deployments_are_behind(self) -> bool:
        """Whether Deployments cannot be read just now, though that may pass by itself."""
        return self._store.workloads[DEPLOYMENT.kind].behind

    @property
    def pods_are_behind(self) -> bool:
        """Whether any pod may be out of date, missing or gone, unless it has just been read directly."""
        return self._store.pods_are_behind

    def count_in(self, namespace: str) -> int:
        """How many pods the namespace has, in any phase."""
        return sum(len(self._store.pods.by_template[each]) for each in self.templates.by_namespace[namespace])

    @property
    def steered(self) -> set[str]:
        """The nodes that have our soft taint, or are about to."""
        overlay = self._overlay
        return (self.node_index.steered - overlay.untainted).union(overlay.steered, overlay.avoided)

    @property
    def avoided(self) -> frozenset[str]:
        """The nodes that any installation empties or keeps empty, and that so keep our soft taint."""
        return self._overlay.avoided_by_anyone

    @property
    def bookings(self) -> Collection[Booking]:
        return self._overlay.bookings.values()

    @contextmanager
    def draft(self) -> Iterator[Simulator]:
        """A simulator whose changes this very view shows, until the block ends."""
        with self._overlay.rolled_back(), closing(Simulator(self._overlay)) as simulator:
            yield simulator

    @contextmanager
    def fork(self) -> Iterator[tuple["ClusterView", Simulator]]:
        """A view that follows the same watches, and the simulator that changes it alone."""
        with self._overlay.copied() as overlay, closing(Simulator(overlay)) as simulator:
            yield ClusterView(overlay), simulator

    def shows(self, change: Change) -> bool:
        return change.origin is None or change.origin is self._overlay

    def node(self, name: str) -> Node | None:
        """As `nodes.get`, but the name "" gives NO_NODE."""
        return self.nodes.get(name) if name else NO_NODE

    def pod(self, uid: str) -> Pod | None:
        return self._overlay.pods.get(uid, self._store.pods.get(uid))

    def is_victim(self, uid: str) -> bool:
        """Whether we have admitted this pod's eviction, and have not called it off."""
        return uid in self._overlay.pods

    def is_supposed_gone(self, uid: str) -> bool:
        """Whether a simulation supposes that this pod has exited."""
        return uid in self._overlay.pods and self._overlay.pods[uid] is None

    def pods_on(self, node: str) -> Collection[Pod]:
        """The node "" holds the unscheduled."""
        pods = self._store.pods.on_node.get(node, _NO_PODS)
        return self._overlaid(pods.values()) if node in self._overlay.victims_on else pods.values()

    def pods_supposed_gone(self, node: str) -> list[Pod]:
        """The pods that the watch reports on the node, and that a simulation has removed."""
        overlay = self._overlay
        return [self._store.pods[uid] for uid in overlay.victims_on[node] if overlay.pods[uid] is None]

    def pods_of(self, templates: Iterable[Template]) -> Iterator[Pod]:
        by_template = self._store.pods.by_template
        for template in templates:
            pods = by_template[template]
            yield from self._overlaid(pods) if self._overlay.pods else pods

    def replicas_of(self, templates: Iterable[Template]) -> Iterator[Pod]:
        """Their unfinished pods, as `replicas` counts them: one that a dry run has replaced is ready."""
        pods = (pod for template in templates for pod in self._store.pods.by_template[template])
        return (self._overlay.as_replica(pod) for pod in pods if not pod.status.finished)

    def waiting(self, differs: Callable[[Pod], bool]) -> Iterator[tuple[Pod, int]]:
        """The pods that wait for the scheduler and have no booking, each standing for a number like it.

        Where many have one `spec_key`, as those of Jobs do, the first stands for them all, unless `differs`
        says that more than this key decides where it fits.
        """
        store, overlay = self._store.pods, self._overlay
        apart = {*overlay.expected, *overlay.victims_on[""]}
        gone = Counter(spec_key(store[uid]) for uid in apart if uid in store and waits(store[uid]))
        for key in store.waiting:
            group = store.waiting[key]
            pods = (pod for pod in group if pod.uid not in apart)
            if not (first := next(pods, None)):
                continue
            if len(group) > SMALL and not differs(first):
                yield first, len(group) - gone[key]
            else:
                yield from ((pod, 1) for pod in (first, *pods))

    @property
    def is_drafting(self) -> bool:
        return bool(self._overlay.drafting)

    @property
    def has_nominated_pods(self) -> bool:
        return bool(self._store.pods.nominated)

    def nominated_to(self, node: str) -> list[Pod]:
        return [self._store.pods[uid] for uid in self._store.pods.nominated[node]]

    def pods_being_removed(self, namespace: str) -> list[Pod]:
        """The pods that their operators have marked for a move or a restart."""
        return [self._store.pods[uid] for uid in self._store.pods.in_progress[namespace]]

    def bookings_on(self, node: str) -> list[Booking]:
        return [self._overlay.bookings[uid] for uid in self._overlay.bookings_on[node]]

    def bookings_of(self, templates: Iterable[Template]) -> Iterator[Booking]:
        overlay = self._overlay
        return (overlay.bookings[uid] for template in templates for uid in overlay.bookings_of[template])

    def is_expected(self, uid: str) -> bool:
        """Whether this is an unbound replacement that a booking already stands for."""
        return uid in self._overlay.expected

    def counted_by(self, spread: Spread) -> Iterator[Pod | Booking]:
        """Unfinished pods that stay, and bookings. To the scheduler an empty selector counts nothing."""
        if spread.selector.requirements:
            templates = list(self.templates.selected(spread.namespace, spread.selector))
            yield from (pod for pod in self.pods_of(templates) if not (pod.leaving or pod.status.finished))
            yield from self.bookings_of(templates)

    def pdbs_of(self, template: Template) -> list[PodDisruptionBudget]:
        return self._store.pdbs.covering(template)

    def services_of(self, template: Template) -> list[Service]:
        return self._store.services.covering(template)

    def released_pods(self, workload: str) -> Collection[str]:
        """The UIDs of its pods that a move has taken out of their ReplicaSet."""
        return self._store.pods.released.of_workload[workload]

    def surplus_until(self, workload: str) -> float:
        """Until when its ReplicaSet may be deleting a pod, having got a released one back."""
        return self._store.pods.released.surplus_until.get(workload, 0.0)

    def load(self, node: str) -> Load:
        if node not in self._overlay.victims_on and node not in self._overlay.bookings_on:
            self._loads.pop(node, None)
            return self._store.pods.loads.get(node, _NO_LOAD)
        stamp = self._store.room_log.stamp(node)
        if node not in self._loads or self._loads[node][0] != stamp:
            self._loads[node] = stamp, self._add_up(node)
        return self._loads[node][1]

    def room_changes(self, since: int) -> tuple[list[str] | None, int]:
        """The nodes whose free room may have changed, or None for all; and the next call's `since`."""
        return self._store.room_log.since(since), self._store.room_log.latest

    def replicas(self, workload: str) -> Replicas | None:
        if not (totals := self._store.pods.workloads.get(workload)):
            return None
        overlay = self._overlay
        leaving_ready = overlay.leaving_ready.get(workload, 0)
        return Replicas(
            total=totals.total,
            staying=totals.staying - overlay.leaving.get(workload, 0),
            ready=totals.ready - leaving_ready,
            revisions=totals.revisions,
            newest=totals.newest,
            admitted=overlay.admitted.get(workload, 0),
            admitted_ready=max(0, leaving_ready),
        )

    def workload(self, key: str) -> Workload | None:
        """The owner's record as it was last seen, even if its watch has broken since."""
        return self._store.workloads.last_seen(key)

    def declared_size(self, workload: str) -> int | None:
        """How many pods the owner wants now; None if that is not known."""
        return self._store.workloads.size(workload)

    def owner_of(self, template: Template) -> Workload | None:
        """The last seen record that such a pod's replacement is made from, checked by its UID."""
        return self._store.workloads.owner_of(template)

    def declared_size_of(self, template: Template) -> int | None:
        """How many pods such a pod's workload wants now, if one owner's record says so."""
        owner = self.owner_of(template)
        return self.declared_size(owner.key) if owner and owner.key == template.workload else None

    def size_of_parts(self, workload: str) -> int:
        """How many pods the StatefulSets that are part of this workload want together."""
        return self._store.workloads.size_of_parts(workload)

    def sibling_sets(self, template: Template) -> Collection[str]:
        """The keys of all StatefulSets with the same controller as such a pod's, if there are several."""
        owner = self.owner_of(template)
        if not owner or owner.key != template.workload:
            return ()
        keys = self._store.workloads[STATEFUL_SET.kind].by_controller[owner.controller]
        return keys if len(keys) > 1 else ()

    def replacement(self, pod: Pod, by_owner: bool) -> Pod:
        """The pod as its replacement will be. With `by_owner`, its owner's template counts too."""
        template = self._store.workloads.replacement(pod.template) if by_owner else pod.template
        return pod if template is pod.template else pod._replace(template=template)

    def uncounted_failures(self, job: str) -> list[float]:
        """For each pod of the Job that is lost, though its status lacks it: until when that is assumed."""
        return self._store.pods.job_failures.lacking(job)

    def awaited_pods(self, workload: str) -> dict[str, float]:
        """By name, each member that has finished or gone and is not replaced: until when it is expected."""
        pods = self._store.pods
        return {
            name: loss.until
            for name, loss in pods.lost_members.awaited(workload).items()
            if loss.uid not in pods or pods[loss.uid].status.finished
        }

    def has_pods(self, owner: Owner, at_least: int) -> bool:
        """Whether the owner has this many pods, in any phase and leaving or not."""
        for template in self.templates.by_owner[owner]:
            at_least -= len(self._store.pods.by_template[template])
            if at_least <= 0:
                return True
        return False

    def last_exit(self, node: str) -> float:
        """When the last pod that we evicted from the node exited; infinite while one has yet to."""
        exiting = any(not self._store.pods[uid].status.finished for uid in self._overlay.victims_on[node])
        return math.inf if exiting else self._overlay.vacated.get(node, 0.0)

    def last_arrival(self, pod: Pod) -> float:
        """When a balancing move last brought it or a sibling to its node; zero if none has in an hour."""
        return self._overlay.arrived.get((pod.template.workload, pod.node), 0.0)

    def cached(self, question: Hashable, work_out: Callable[[], T], basis: Hashable = None) -> T:
        """The last answer to a costly question, while `basis`, or else the whole view, is the same."""
        basis = self.version if basis is None else basis
        if question not in self._answers or self._answers[question][0] != basis:
            self._answers[question] = basis, work_out()
        answer: T = self._answers[question][1]
        return answer

    def prune(self) -> None:
        """Drop what was cached."""
        self._answers.clear()
        self._loads.clear()

    def _overlaid(self, pods: Iterable[Pod]) -> list[Pod]:
        victims = self._overlay.pods
        return [seen for pod in pods if (seen := victims.get(pod.uid, pod))]

    def _add_up(self, node: str) -> Load:
        """The store's total, corrected for the overlay."""
        load = RunningLoad(self._store.pods.loads.get(node))
        for uid in self._overlay.victims_on[node]:
            if not (pod := self._store.pods[uid]).status.finished:
                load.add_pod(pod, -1)
                if seen := self._overlay.pods[uid]:
                    load.add_pod(seen)
        for booking in self.bookings_on(node):
            load.add_booking(booking.template.needs)
        return load
