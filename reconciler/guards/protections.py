"""The pods that one DefaultEvictor keeps from being evicted."""

from collections.abc import Iterator

from reconciler.cluster import topics
from reconciler.cluster.store import Store
from reconciler.cluster.topics import Topic
from reconciler.guards.holds import Hold
from reconciler.model.durations import show_duration
from reconciler.model.pods import BOOKED, Pod
from reconciler.settings.evictor import SYSTEM_CRITICAL_PRIORITY, EvictorArgs

GUARD = "protection"


def _hold(why: str, setting: str, *wakes: Topic, until: float | None = None) -> Hold:
    return Hold(GUARD, why, setting, until, wakes)


def _by_default(why: str, name: str) -> Hold:
    return _hold(why, f"{name} in podProtections.defaultDisabled")


def _opted_in(why: str, name: str, *wakes: Topic) -> Hold:
    return _hold(why, f"taking {name} out of podProtections.extraEnabled", *wakes)


_STATIC = _hold("it is a static or mirror pod", "nothing: its kubelet owns it")
_BARE = _hold("it has no owner to replace it", "an owner")
_FAILED_BARE = _by_default("it has no owner", "FailedBarePods")
_DAEMON = _by_default("a DaemonSet owns it", "DaemonSetPods")
_LOCAL = _by_default("it has local storage", "PodsWithLocalStorage")


class Protections:
    def __init__(self, args: EvictorArgs, store: Store) -> None:
        self._args, self._store = args, store
        self._on = args.protections()
        self._classes = {
            each.name for each in args.pod_protections.config.pods_with_pvc.protected_storage_classes
        }

    def holds(self, pod: Pod, now: float, forced: bool) -> Iterator[Hold]:
        if not forced:
            yield from self._of_kind(pod)
            yield from self._of_choice(pod, now)
        if (wanted := self._args.namespace_label_selector) and wanted.selector.requirements:
            namespace = self._store.namespaces.get(pod.namespace)
            if not namespace or not wanted.selector.matches(namespace.labels):
                why = "its namespace does not match the evictor's namespaceLabelSelector"
                yield _hold(
                    why, f"namespace labels {wanted.selector}", topics.about("namespace", pod.namespace)
                )

    def topics(self, pod: Pod) -> Iterator[Topic]:
        if "PodsWithoutPDB" in self._on:
            yield topics.about("budgets", pod.namespace)
        if self._classes and pod.template.claims:
            yield topics.about("claims", pod.namespace)
        if self._args.priority_threshold.name:
            yield topics.PRIORITY_CLASSES

    def _of_kind(self, pod: Pod) -> Iterator[Hold]:
        template, on = pod.template, self._on
        if template.marks.static:
            yield _STATIC
        if not template.owners:
            if pod.status.phase != "Failed":
                yield _BARE
            elif "FailedBarePods" in on:
                yield _FAILED_BARE
        if "DaemonSetPods" in on and any(owner.kind == "DaemonSet" for owner in template.owners):
            yield _DAEMON
        if template.local_storage and "PodsWithLocalStorage" in on:
            yield _LOCAL
        if "SystemCriticalPods" in on and (hold := self._priority(template.priority)):
            yield hold
        if "PodsWithPVC" in on and (claim := self._protected_claim(pod)):
            yield _opted_in(
                f"it mounts the claim {claim}", "PodsWithPVC", topics.about("claims", pod.namespace)
            )
        if "PodsWithoutPDB" in on and not self._store.budgets_of(template):
            yield _hold(
                "no PodDisruptionBudget covers it", "a budget", topics.about("budgets", pod.namespace)
            )
        if "PodsWithResourceClaims" in on and template.needs.resource_claims:
            yield _opted_in("it has resource claims", "PodsWithResourceClaims")

    def _of_choice(self, pod: Pod, now: float) -> Iterator[Hold]:
        template, args = pod.template, self._args
        if template.marks.prefers_to_stay and args.no_eviction_policy == "Mandatory":
            yield _hold("it is marked prefer-no-eviction, which is Mandatory", "removing the annotation")
        if args.label_selector and not args.label_selector.selector.matches(template.labels):
            yield _hold(
                "it does not match the evictor's labelSelector", f"labels {args.label_selector.selector}"
            )
        if args.min_replicas > 1 and len(template.owners) == 1 and not self._enough_replicas(pod):
            why = f"its owner has fewer than {args.min_replicas} pods (minReplicas)"
            yield _hold(why, "more replicas", topics.about("owner", template.owners[0]))
        if args.min_pod_age is not None:
            if pod.started is None:
                yield _hold("it has not started, and minPodAge is set", "its start")
            elif now < (until := pod.started + args.min_pod_age):
                why = f"it started less than {show_duration(args.min_pod_age)} ago (minPodAge)"
                yield _hold(why, "time", until=until)

    def _priority(self, priority: int | None) -> Hold | None:
        threshold = self._args.priority_threshold
        limit = SYSTEM_CRITICAL_PRIORITY if threshold.value is None else threshold.value
        if threshold.name:
            if not (known := self._store.priority_classes.get(threshold.name)):
                why = f"the PriorityClass {threshold.name} of priorityThreshold is not known"
                return _hold(why, "creating that class", topics.PRIORITY_CLASSES)
            limit = min(limit, known.value)
        if priority is None or priority < limit:
            return None
        why = f"its priority {priority} is not below {limit}"
        return _hold(why, "a higher priorityThreshold", topics.PRIORITY_CLASSES)

    def _protected_claim(self, pod: Pod) -> str | None:
        for name in pod.template.claims:
            claim = self._store.claims.get((pod.namespace, name))
            if (
                not self._classes
                or not claim
                or not claim.storage_class
                or claim.storage_class in self._classes
            ):
                return name
        return None

    def _enough_replicas(self, pod: Pod) -> bool:
        index, found = self._store.templates, 0
        for sibling in index.pods_of(index.by_owner[pod.template.owners[0]]):
            found += sibling.presence is not BOOKED
            if found >= self._args.min_replicas:
                return True
        return False
