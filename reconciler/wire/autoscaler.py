"""Reads the cluster autoscaler's status ConfigMap: YAML from its release 1.30, and a text form before."""

import re
from collections.abc import Iterable
from functools import lru_cache

from reconciler.model.autoscaler import AutoscalerStatus, NodeGroup
from reconciler.model.durations import parse_time
from reconciler.wire.documents import Limits, YamlReader, value_of
from reconciler.wire.values import MALFORMED, Raw, describe, integer, name_of, namespace_of, text

STARTING = AutoscalerStatus(unknown="the cluster autoscaler is starting, and lists no node groups yet")

_LIMITS = Limits(depth=16, values=200_000, characters=2**21)
_TEXT_HEADING = "Cluster-autoscaler status at "
# These lines differ at each probe. Without them, an unchanged status is not parsed again.
_PROBE_TIMES = re.compile(rf"^(?:time:|{_TEXT_HEADING}| +[lL]astProbeTime:).*\n?", re.MULTILINE)
_TEXT_COUNT = re.compile(r"\b([A-Za-z]{1,30})=([0-9]{1,9})\b")
_TEXT_GROWING = re.compile(
    r"^ +ScaleUp: +InProgress\b.*\n(?: +LastTransitionTime: +(\S+) (\S+) (\S+))?", re.MULTILINE
)


def config_map_key(raw: Raw) -> str:
    return f"{namespace_of(raw)}/{name_of(raw)}"


def read_status(raw: Raw) -> AutoscalerStatus:
    """The status in a ConfigMap. One that cannot be understood gives a record that says so."""
    try:
        written = text((raw.get("data") or {})["status"])
    except MALFORMED as error:
        return _not_understood(error)
    return _parse(_PROBE_TIMES.sub("", written), written.startswith(_TEXT_HEADING))


@lru_cache(maxsize=1)
def _parse(written: str, is_text_form: bool) -> AutoscalerStatus:
    try:
        return _from_text(written) if is_text_form else _from_yaml(written)
    except MALFORMED as error:
        return _not_understood(error)


def _not_understood(error: Exception) -> AutoscalerStatus:
    return AutoscalerStatus(
        unknown=f"the cluster autoscaler's status cannot be understood ({describe(error)})"
    )


def _from_yaml(written: str) -> AutoscalerStatus:
    documents = [value_of(each) for each in YamlReader(written, _LIMITS).documents()]
    if len(documents) != 1 or not isinstance(status := documents[0], dict):
        raise ValueError("it is neither of the forms that the autoscaler writes")
    groups = status.get("nodeGroups") or ()
    if not groups and status["autoscalerStatus"] != "Running":
        return STARTING
    health = (status.get("clusterWide") or {}).get("health")
    return _status(map(_group_from_yaml, groups), _registered(health) if health else None)


def _group_from_yaml(group: Raw) -> NodeGroup:
    health, scale_up = group["health"], group.get("scaleUp") or {}
    is_growing = scale_up.get("status") == "InProgress"
    return NodeGroup(
        name=text(group["name"]),
        target=integer(health["cloudProviderTarget"]),
        registered=_registered(health),
        minimum=integer(health["minSize"]),
        growing_since=parse_time(text(scale_up["lastTransitionTime"])) if is_growing else None,
    )


def _registered(health: Raw) -> int:
    """The autoscaler leaves out a section whose counts are all zero."""
    return integer(((health.get("nodeCounts") or {}).get("registered") or {}).get("total", 0))


def _from_text(written: str) -> AutoscalerStatus:
    cluster_wide, *groups = re.split(r"^ +Name: +", written, flags=re.MULTILINE)
    if "Cluster-wide:" not in cluster_wide:
        return STARTING  # Until its first probe, it writes only a short message.
    return _status(map(_group_from_text, groups), _counts(cluster_wide)["registered"])


def _group_from_text(written: str) -> NodeGroup:
    name, _, conditions = written.partition("\n")
    counts, growing = _counts(conditions), _TEXT_GROWING.search(conditions)
    return NodeGroup(
        name=name.strip(),
        target=counts["cloudProviderTarget"],
        registered=counts["registered"],
        minimum=counts["minSize"],
        growing_since=parse_time("{}T{}{}".format(*growing.groups())) if growing else None,
    )


def _counts(written: str) -> dict[str, int]:
    """The first number under each name. Those of the condition Health come first."""
    return {name: int(number) for name, number in reversed(_TEXT_COUNT.findall(written))}


def _status(groups: Iterable[NodeGroup], nodes: int | None) -> AutoscalerStatus:
    by_name: dict[str, NodeGroup] = {}
    for group in groups:
        if not (group.name.isprintable() and 0 < len(group.name) <= 512) or group.name in by_name:
            raise ValueError(f"a node group has the invalid or repeated name {group.name!a:.40}")
        if not all(0 <= count < 2**31 for count in (group.target, group.registered, group.minimum)):
            raise ValueError(f"the node group {group.name!a:.40} has an impossible size")
        by_name[group.name] = group
    # Some clouds list their groups in another order each time.
    return AutoscalerStatus(tuple(by_name[name] for name in sorted(by_name)), nodes)
