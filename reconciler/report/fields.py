"""How instances, holds and workloads appear, in `plan`, `explain` and the status page alike."""

import math
import re
from typing import Any

from reconciler.disruption.instance import StrategyInstance
from reconciler.guards.holds import Hold
from reconciler.guards.pause import PauseInForce
from reconciler.model.durations import show_time
from reconciler.model.owners import KNOWN_KINDS, kind_of
from reconciler.model.systems import JOB

Json = dict[str, Any]

RESOURCES = ("cpu", "memory", "pods")
SHORT_NAMES = {
    "cj": "cronjob",
    "deploy": "deployment",
    "ds": "daemonset",
    "lws": "leaderworkerset",
    "no": "node",
    "po": "pod",
    "rc": "replicationcontroller",
    "ro": "rollout",
    "rs": "replicaset",
    "sts": "statefulset",
    "vmi": "virtualmachineinstance",
}


def instance_fields(instance: StrategyInstance) -> Json:
    return {
        "profile": instance.profile,
        "strategy": instance.name,
        "id": instance.id,
        "dryRun": instance.on_trial,
    }


def hold_fields(hold: Hold) -> Json:
    until = show_time(hold.until) if hold.until and hold.until != math.inf else None
    return {"heldBy": hold.guard, "why": hold.why, "liftedBy": hold.lifted_by, "until": until}


def pause_fields(pause: PauseInForce) -> Json:
    return {
        "source": pause.source,
        "profile": pause.profile.name if pause.profile else None,
        **hold_fields(pause.hold),
    }


def names_kind(word: str, kind: str) -> bool:
    """Whether kubectl would take this word for the kind, as it does `deploy` or `deployments.apps`."""
    word, _, group = word.lower().partition(".")
    if group and (known := KNOWN_KINDS.get(kind)) and not f".{group}".endswith(f".{known.group or group}"):
        return False
    kind = kind.lower().partition(".")[0]
    return SHORT_NAMES.get(word, word) in (kind, f"{kind}s", f"{kind}es", f"{kind[:-1]}ies")


def names_workload(text: str, key: str) -> bool:
    """Whether NAME or KIND/NAME stands for the workload with this key."""
    word, _, name = text.rpartition("/")
    kind, own = kind_of(key), key.rpartition("/")[2]
    if kind == JOB.kind and names_kind(word, "CronJob"):  # It names each Job after itself and the time.
        return re.fullmatch(rf"{re.escape(name)}-\d+", own) is not None
    return name == own and (not word or names_kind(word, kind))


def is_known_kind(word: str) -> bool:
    return any(names_kind(word, kind) for kind in (*SHORT_NAMES.values(), *KNOWN_KINDS))
