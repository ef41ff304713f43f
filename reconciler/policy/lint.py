"""Warnings about arguments that are valid, but do not do what they seem to."""

import re
from collections.abc import Iterator

from reconciler.model.pods import PREFERRED, REQUIRED
from reconciler.policy.errors import Path
from reconciler.policy.known_keys import suggest
from reconciler.settings.evictor import EvictorArgs, PriorityThreshold
from reconciler.settings.section import Section
from reconciler.strategies.base import CommonArgs, NamespacedArgs
from reconciler.strategies.node_affinity import NodeAffinityArgs
from reconciler.strategies.node_taints import NodeTaintsArgs


def lint(args: Section) -> Iterator[tuple[Path, str]]:
    if isinstance(args, CommonArgs):
        key = "namespaces" if isinstance(args, NamespacedArgs) else "evictableNamespaces"
        for side, names in args.namespace_filter():
            for index, name in enumerate(names):
                if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name):
                    yield (key, side, index), f"no namespace can be called {name[:80]!a}; list exact names"
    if isinstance(args, EvictorArgs):
        on = args.protections()
        if args.node_selector and not args.node_fit:
            yield ("nodeSelector",), "it only limits nodeFit's destinations, and nodeFit is off"
        if args.priority_threshold != PriorityThreshold() and "SystemCriticalPods" not in on:
            yield ("priorityThreshold",), "it has no effect while system-critical pods are evictable"
        if args.pod_protections.config.pods_with_pvc.protected_storage_classes and "PodsWithPVC" not in on:
            yield ("podProtections", "config"), "it has no effect until PodsWithPVC is in extraEnabled"
    elif isinstance(args, NodeAffinityArgs):
        for index, entry in enumerate(args.node_affinity_type):
            if entry not in (REQUIRED, PREFERRED):
                fix = suggest(entry, [REQUIRED, PREFERRED])
                yield ("nodeAffinityType", index), f"unknown type {entry[:80]!a}, ignored; {fix}"
    elif isinstance(args, NodeTaintsArgs) and args.included_taints == []:
        yield ("includedTaints",), "an empty list matches no taint; leave it out to match them all"
