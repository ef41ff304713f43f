"""Rewrites a v1alpha1 document as v1alpha2, noting where each setting came from."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from reconciler.policy.document import KIND
from reconciler.policy.errors import Path, Problems
from reconciler.policy.known_keys import keys_of, restricts, suggest
from reconciler.policy.other_distributions import foreign_plugin
from reconciler.policy.profiles import point_of
from reconciler.policy.schema import (
    ARGS,
    EVICTOR,
    V1ALPHA1,
    V1ALPHA2,
    OldAges,
    OldDocument,
    OldStrategy,
    TopLevel,
)
from reconciler.policy.unknown_keys import UnknownKeys
from reconciler.policy.validate import validate
from reconciler.policy.values import REPEAT
from reconciler.strategies.registry import STRATEGIES

Data = dict[str, Any]

# This names the block of `params` that holds each strategy's own arguments.
_BLOCKS = {
    "LowNodeUtilization": "nodeResourceUtilizationThresholds",
    "HighNodeUtilization": "nodeResourceUtilizationThresholds",
    "RemovePodsHavingTooManyRestarts": "podsHavingTooManyRestarts",
    "RemoveDuplicates": "removeDuplicates",
    "RemoveFailedPods": "failedPods",
    "PodLifeTime": "podLifeTime",
}
_THRESHOLDS = {"thresholdPriority": "value", "thresholdPriorityClassName": "name"}


def upgrade(data: Data, problems: Problems) -> Data:
    unknown = UnknownKeys(problems, version=V1ALPHA1)
    data = unknown.prune(OldDocument, data, ())
    document = validate(OldDocument, data, (), problems)
    if document and document.max_no_of_pods_to_evict_per_node == 0:
        problems.warn(("maxNoOfPodsToEvictPerNode",), "0 allows no eviction; leave it out for no limit")
    shared = {key: value for key, value in data.items() if key in keys_of(TopLevel)}
    switches = {
        key: value for key, value in data.items() if key in keys_of(ARGS[EVICTOR]) and key not in shared
    }
    profiles: list[Data] = []
    origins: dict[Path, Path] = {}
    for name, number, params, path in _enabled(document.strategies if document else {}, unknown):
        rewrite = _Rewrite(name, (*path, "params"), ("profiles", len(profiles), "pluginConfig"), problems)
        profiles.append(rewrite.profile(number, params, switches))
        origins |= rewrite.origins
    problems.raise_errors()
    problems.origins = origins
    head = {"apiVersion": V1ALPHA2, "kind": KIND}
    return head | shared | head | {"profiles": profiles}


def _enabled(strategies: Data, unknown: UnknownKeys) -> Iterator[tuple[str, str, Data, Path]]:
    """Each enabled entry's strategy, id, params and path."""
    problems = unknown.problems
    written = Counter(key.partition(REPEAT)[0] for key in strategies)
    for key, entry in strategies.items():
        path = ("strategies", key)
        name, _, number = key.partition(REPEAT)
        if name not in STRATEGIES:
            problems.error(path, foreign_plugin(name) or f"unknown strategy; {suggest(name, STRATEGIES)}")
            continue
        if number:
            problems.warn(path, f"{name} is written again; each enabled entry runs as its own instance")
        if isinstance(entry, dict) and entry.get("enabled") in (None, False):
            if entry.get("enabled") is None:
                problems.warn(path, "it does not run; add enabled: true")
        elif entry is not None:
            entry = unknown.prune(OldStrategy, entry, path)
            if validate(OldStrategy, entry, path, problems):
                yield name, (number or "1") if written[name] > 1 else "", entry.get("params", {}), path


class _Rewrite:
    """The conversion of one strategy's params into a profile."""

    def __init__(self, name: str, params: Path, config: Path, problems: Problems) -> None:
        self._name, self._params, self._report = name, params, problems
        self._takes = keys_of(ARGS[name])
        self._evictor_path, self._args_path = (*config, 0, "args"), (*config, 1, "args")
        self._args: Data = {}
        block = (_BLOCKS[name],) if name in _BLOCKS else ()
        self.origins: dict[Path, Path] = {
            config[:-1]: params[:-1],
            self._evictor_path: params,
            self._args_path: (*params, *block),
        }

    def profile(self, number: str, params: Data, switches: Data) -> Data:
        name, params = self._name, dict(params)
        evictor = switches | self._take_evictor(params)
        self._take_block(params.pop(_BLOCKS.get(name, ""), {}))
        if "constraints" in self._takes:
            soft = ["ScheduleAnyway"] if params.pop("includeSoftConstraints", False) else []
            self._args["constraints"] = ["DoNotSchedule", *soft]
        for key, value in params.items():
            self._take_param(key, value)
        if name == "PodLifeTime" and "maxPodLifeTimeSeconds" not in self._args:
            self._report.error(
                (*self._params, "podLifeTime", "maxPodLifeTimeSeconds"), "it is required; add it"
            )
        return {
            "name": f"strategy-{name}-profile",
            "pluginConfig": [
                {"name": EVICTOR, "args": evictor},
                {"name": name, **({"id": number} if number else {}), "args": self._args},
            ],
            "plugins": {point_of(name): {"enabled": [name]}},
        }

    def _take_evictor(self, params: Data) -> Data:
        evictor: Data = {}
        for old, new in _THRESHOLDS.items():
            if (value := params.pop(old, "")) == "":
                continue
            if evictor:
                self._report.error((*self._params, old), f"set only one of {' and '.join(_THRESHOLDS)}")
            evictor["priorityThreshold"] = {new: value}
            self.origins[*self._evictor_path, "priorityThreshold"] = (*self._params, old)
        if params.pop("nodeFit", False):
            if self._name == "PodLifeTime":
                self._report.warn((*self._params, "nodeFit"), "v1alpha1 ignores it here; v1alpha2 does not")
            else:
                evictor["nodeFit"] = True
        return evictor

    def _take_block(self, block: Data) -> None:
        for key, value in block.items():
            where = (_BLOCKS[self._name], key)
            if key in ("podStatusPhases", "states"):
                self._set("states", [*self._args.get("states", []), *value], *where)
            elif key in self._takes:
                self._set(key, value, *where)
            else:
                self._unused(*where)
        if block.get("podStatusPhases") and block.get("states"):
            del self.origins[*self._args_path, "states"]

    def _take_param(self, key: str, value: Any) -> None:
        where = (*self._params, key)
        if key == "namespaces" and key not in self._takes:
            self._set("evictableNamespaces", value, key)
        elif key in _BLOCKS.values():
            # In another strategy's block, a restriction that fits this strategy was meant for it.
            lost = (each for each in value if each in self._takes and each not in self._args)
            if meant := next((each for each in lost if restricts(each, value[each])), None):
                fix = f"move it under params.{_BLOCKS[self._name]}"
                self._report.error((*where, meant), f"ignoring it could evict more pods; {fix}")
            else:
                self._unused(key)
        elif key not in self._takes:
            self._unused(key)
        elif key in self._args:
            if value != self._args[key]:
                self._report.error(where, f"{_BLOCKS[self._name]} sets it to another value; keep one")
        else:
            if key in keys_of(OldAges):
                self._report.warn(where, "this is an old spelling; move it under params.podLifeTime")
            self._set(key, value, key)

    def _set(self, key: str, value: Any, *origin: str) -> None:
        self._args[key] = value
        self.origins[*self._args_path, key] = (*self._params, *origin)

    def _unused(self, *where: str) -> None:
        self._report.warn((*self._params, *where), f"ignored, as {self._name} has no use for it")
