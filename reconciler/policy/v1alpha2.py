"""Builds a policy from a v1alpha2 document."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from reconciler.model.selectors import parse_selector
from reconciler.policy.conflicts import conflicts, likely_mistakes, useless_steering
from reconciler.policy.errors import Path, Problems
from reconciler.policy.known_keys import suggest
from reconciler.policy.misplaced import refuse_leftover_restrictions, take_plugins_out_of_profiles
from reconciler.policy.policy import InstanceSpec, Policy
from reconciler.policy.profiles import EnabledStrategy, read_profile
from reconciler.policy.schedulers import scheduler_warnings
from reconciler.policy.schema import METRICS_SOURCES, Document, MetricsProvider
from reconciler.policy.unknown_keys import UnknownKeys
from reconciler.policy.validate import validate
from reconciler.settings.profile import Profile, Settings
from reconciler.strategies.low_utilization import LowUtilizationArgs


def build(data: dict[str, Any], problems: Problems) -> Policy:
    """Build the policy. This also removes the unknown keys from `data`."""
    unknown, leftover = UnknownKeys(problems), data.get("strategies")
    take_plugins_out_of_profiles(data, unknown)
    known = unknown.prune(Document, data, ())
    data.clear()
    data.update(known)
    document = validate(Document, data, (), problems)
    if document is None:
        return Policy()
    providers = _providers(document, problems)
    if document.prices.query and "Prometheus" not in providers:
        problems.error(
            ("prices", "query"), "it needs Prometheus; add `- source: Prometheus` to metricsProviders"
        )
    for path, text in scheduler_warnings(document.schedulers):
        problems.warn(path, text)
    profiles, instances, paths = [], [], []
    steering: dict[Path, None] = {}  # These are the places that turn it on.
    for index, spec in enumerate(document.profiles):
        evictor, rules = read_profile(spec, ("profiles", index), problems)
        profile = Profile(
            spec.name,
            (evictor,),
            tuple(spec.windows),
            paused=spec.paused,
            dry_run=spec.dry_run,
            moves=spec.moves.over(document.moves),
        )
        profiles.append(profile)
        if profile.moves.steer:
            steering[("profiles", index, "moves", "steer") if spec.moves.steer else ("moves", "steer")] = None
        usable = [rule for rule in rules if _has_its_metrics(rule, providers, problems)]
        instances += [InstanceSpec(rule.strategy, rule.id, rule.args, profile) for rule in usable]
        paths += [rule.path for rule in usable]
    refuse_leftover_restrictions(leftover, instances, unknown)
    if not instances:
        problems.warn((), "no strategy is enabled, so this file evicts nothing")
    policy = Policy(
        instances=in_pass_order(_with_unique_ids(instances)),
        profiles=tuple(profiles),
        settings=Settings(
            pool=parse_selector(document.node_selector),
            max_per_node=document.max_no_of_pods_to_evict_per_node,
            max_per_namespace=document.max_no_of_pods_to_evict_per_namespace,
            max_total=document.max_no_of_pods_to_evict_total,
            windows=tuple(document.windows),
            guards=document.guards,
            paused=document.paused,
            moves=document.moves,
            schedulers=tuple(document.schedulers),
            workloads=document.workloads,
            spare_capacity=tuple(document.spare_capacity),
            prices=document.prices,
            cluster_autoscaler=document.cluster_autoscaler,
        ),
        grace_seconds=document.grace_period_seconds,
        failure_events=document.eviction_failure_event_notification,
        prometheus=providers["Prometheus"].prometheus if "Prometheus" in providers else None,
    )
    for place in steering:
        for text in useless_steering(policy.settings):
            problems.warn(place, text)
    for instance, path in zip(instances, paths, strict=True):
        for text in conflicts(instance, instances, policy.settings):
            problems.error(path, f"{instance.strategy.name} cannot run: {text}")
        for text in likely_mistakes(instance, policy.settings):
            problems.warn(path, f"{instance.strategy.name}: {text}")
    return policy


def in_pass_order(instances: Iterable[InstanceSpec]) -> tuple[InstanceSpec, ...]:
    return tuple(sorted(instances, key=lambda instance: instance.strategy.balancing))


def _with_unique_ids(instances: list[InstanceSpec]) -> list[InstanceSpec]:
    """Give instances unique ids, since logs, metrics and the ledger need them if profiles share a name.

    Live instances choose their ids first. A trial that took one would reset that instance's own limit.
    """
    named, taken = list(instances), set()
    for index, spec in sorted(enumerate(instances), key=lambda pair: pair[1].profile.dry_run):
        chosen, count = spec.id, 1
        while (spec.profile.name, spec.strategy.name, chosen) in taken:
            count += 1
            chosen = f"{spec.id}-{count}" if spec.id else str(count)
        taken.add((spec.profile.name, spec.strategy.name, chosen))
        named[index] = replace(spec, id=chosen)
    return named


def _providers(document: Document, problems: Problems) -> dict[str, MetricsProvider]:
    providers: dict[str, MetricsProvider] = {}
    for index, provider in enumerate(document.metrics_providers):
        where = ("metricsProviders", index, "source")
        if provider.source in providers:
            problems.error(where, "an earlier provider has this source; keep one")
        elif provider.source not in METRICS_SOURCES:
            problems.warn(where, f"unknown source, ignored; {suggest(provider.source, METRICS_SOURCES)}")
        providers[provider.source] = provider
    if document.metrics_collector and document.metrics_collector.enabled:
        if "KubernetesMetrics" in providers:
            problems.error(("metricsCollector",), "it repeats the KubernetesMetrics provider; remove it")
        providers["KubernetesMetrics"] = MetricsProvider(source="KubernetesMetrics")
    return providers


def _has_its_metrics(
    rule: EnabledStrategy, providers: dict[str, MetricsProvider], problems: Problems
) -> bool:
    if not isinstance(rule.args, LowUtilizationArgs) or not (metrics := rule.args.metrics_utilization):
        return True
    if (source := metrics.source or "KubernetesMetrics") not in providers:
        problems.warn(
            (*rule.path, "args", "metricsUtilization"),
            f"this {rule.strategy.name} does not run; add `- source: {source}` to metricsProviders",
        )
    return source in providers
