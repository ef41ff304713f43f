"""Says what the kinds that we may not read turn off, and which RBAC rules would turn it on."""

import json
from collections.abc import Mapping

from reconciler.wire.kinds import AnyKind
from reconciler.wire.server_version import DEVICE_GROUP, STORAGE_GROUP

_OFF_WITHOUT_GROUP = {
    STORAGE_GROUP: "attach limits and new volumes in placement (pods that need them have no destination)",
    DEVICE_GROUP: "devices in placement (pods with resource claims have no destination)",
}


def checks_off(problems: Mapping[AnyKind, str]) -> dict[str, str]:
    """Each check that is off, with its remedy. Disks have one entry, and so have devices."""
    off = {}
    for kind, problem in problems.items():
        plurals = [each.plural for each in problems if each.group == kind.group]
        if kind.group in _OFF_WITHOUT_GROUP and len(plurals) > 1:
            rule = _rule(kind.group, plurals)
            off[_OFF_WITHOUT_GROUP[kind.group]] = (
                f"not allowed to read {kind.group}; add the RBAC rule {rule}"
            )
        else:
            off[kind.off_without] = problem
    return off


def _rule(group: str, plurals: list[str]) -> str:
    return f'{{apiGroups: ["{group}"], resources: {json.dumps(plurals)}, verbs: ["list", "watch"]}}'
