"""The one check of a policy that needs the cluster."""

from collections.abc import Mapping

from reconciler.model.objects import PriorityClass
from reconciler.policy.errors import PolicyError
from reconciler.policy.policy import Policy
from reconciler.settings.evictor import SYSTEM_CRITICAL_PRIORITY


def check_priority_classes(policy: Policy, classes: Mapping[str, PriorityClass]) -> None:
    for profile in policy.profiles:
        for name in filter(None, (evictor.priority_threshold.name for evictor in profile.evictors)):
            where = f"profile {profile.name!r}: priorityThreshold names the PriorityClass {name!r}"
            if name not in classes:
                raise PolicyError(f"{where}, which does not exist or cannot be read")
            if classes[name].value > SYSTEM_CRITICAL_PRIORITY:
                raise PolicyError(f"{where}, whose value is above {SYSTEM_CRITICAL_PRIORITY}")
