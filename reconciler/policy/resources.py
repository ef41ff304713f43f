"""Adds the teams' DeschedulingPolicy resources to the policy of the file."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from reconciler.policy.policy import InstanceSpec, Policy
from reconciler.policy.profiles import DEFAULT_EVICTOR
from reconciler.policy.team import Refusal, TeamSpec, read_team_policy
from reconciler.policy.v1alpha2 import in_pass_order
from reconciler.settings.evictor import EvictorArgs
from reconciler.settings.moves import MoveSettings
from reconciler.settings.profile import Profile

MAX_PER_NAMESPACE = 10
MAX_IN_CLUSTER = 500


class Acceptance(NamedTuple):
    """A resource's `Accepted` condition."""

    accepted: bool
    reason: str
    message: str


DELETING = Acceptance(False, "Deleting", "it is being deleted")


class Merged(NamedTuple):
    """The file's policy with the resources added, and the verdict on each resource."""

    policy: Policy
    verdicts: dict[str, Acceptance]  # The key is the UID. A resource that is being deleted gets no verdict.


def merge_resources(base: Policy, resources: Iterable[Mapping[str, Any]]) -> Merged:
    """Add the resources to the file's policy. A refused one adds nothing, and uses none of the quota."""
    # Profiles on trial bind too, or putting one on trial would let teams evict the pods that it protects.
    imposed = _distinct([DEFAULT_EVICTOR, *(each for profile in base.profiles for each in profile.evictors)])
    profiles, instances = list(base.profiles), list(base.instances)
    verdicts: dict[str, Acceptance] = {}
    accepted: Counter[str] = Counter()
    for resource in sorted(resources, key=_creation_order):
        if _metadata(resource, "deletionTimestamp"):
            continue
        namespace, name, uid = (_metadata(resource, key) for key in ("namespace", "name", "uid"))
        spec = _admit(resource, namespace, accepted[namespace], len(profiles) - len(base.profiles))
        if isinstance(spec, Refusal):
            verdicts[uid] = Acceptance(False, *spec)
            continue
        accepted[namespace] += 1
        own = () if spec.evictor in imposed else (spec.evictor,)
        profile = Profile(
            f"{namespace}/{name}",
            (imposed[0], *own, *imposed[1:]),
            tuple(spec.profile.windows),
            namespace,
            spec.profile.paused,
            spec.profile.dry_run,
            _within(spec.profile.moves, base.settings.moves),
        )
        profiles.append(profile)
        instances += [InstanceSpec(rule.strategy, rule.id, rule.args, profile) for rule in spec.rules]
        running = ", ".join(dict.fromkeys(rule.strategy.name for rule in spec.rules)) or "no strategy"
        verdicts[uid] = Acceptance(
            True, "Accepted", "\n".join([f"Runs {running}{profile.remark}", *spec.warnings])
        )
    return Merged(replace(base, instances=in_pass_order(instances), profiles=tuple(profiles)), verdicts)


def _within(own: MoveSettings, outer: MoveSettings) -> MoveSettings:
    """Merge a team's move settings with the file's. A team can shorten the timeout, but not lengthen it."""
    merged = own.over(outer)
    return merged.model_copy(update={"timeout": min(merged.timeout, outer.timeout)})


def _admit(
    resource: Mapping[str, Any], namespace: str, in_namespace: int, in_cluster: int
) -> TeamSpec | Refusal:
    if not namespace:
        return Refusal("Invalid", "metadata.namespace: it is required; add it")
    if in_namespace >= MAX_PER_NAMESPACE:
        return Refusal("TooMany", f"its namespace has {MAX_PER_NAMESPACE} older policies, which is the limit")
    if in_cluster >= MAX_IN_CLUSTER:
        return Refusal("TooMany", f"the cluster has {MAX_IN_CLUSTER} older policies, which is the limit")
    return read_team_policy(resource, namespace)


def _metadata(resource: Mapping[str, Any], key: str) -> str:
    metadata = resource.get("metadata")
    return str(metadata.get(key) or "") if isinstance(metadata, dict) else ""


def _creation_order(resource: Mapping[str, Any]) -> list[str]:
    """Return a key that puts the oldest first. The API server's times sort correctly as text."""
    return [_metadata(resource, key) for key in ("creationTimestamp", "namespace", "name")]


def _distinct(evictors: list[EvictorArgs]) -> list[EvictorArgs]:
    return [each for index, each in enumerate(evictors) if each not in evictors[:index]]
