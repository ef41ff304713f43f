"""The data of the status page. Unlike the other reports, it may change between releases."""

from typing import Any, TypedDict

from reconciler.report.fields import HoldFields, InstanceFields, PauseFields
from reconciler.report.history import MoveReport

# Name, zone, state, taints; percent of cpu, memory and pods; the number of pods, and of those held.
NodeRow = tuple[str, str, str, str, int, int, int, int, int]


class PodHold(InstanceFields, HoldFields):
    """What keeps a pod from one instance."""


class PodRow(TypedDict):
    """A pod of the node that is open."""

    name: str  # With its namespace.
    state: str
    holds: list[PodHold]


class MoveRow(InstanceFields):
    """A move that is under way."""

    pod: str  # With its namespace.
    node: str
    predicted: str
    since: float
    step: str


class HoldRow(InstanceFields, HoldFields):
    """One workload's pods that one guard keeps from one instance."""

    workload: str
    count: int
    pods: list[str]  # The first few.
    reason: str
    since: float


class HoldRows(TypedDict):
    """The largest groups of holds."""

    groups: int  # How many there are in all.
    rows: list[HoldRow]


class InstanceRow(InstanceFields):
    """An instance of the policy in force."""

    paused: bool
    args: list[str]
    obstacle: str | None
    switchedOff: bool


class PolicyStatus(TypedDict):
    """The policy in force, and what was refused."""

    file: str
    errors: list[str]
    settings: list[tuple[str, str]]
    instances: list[InstanceRow]


class Status(TypedDict):
    """All that the page shows."""

    version: str
    now: float
    dryRun: bool
    leader: bool
    holder: str | None  # None without leader election.
    blind: str | None  # Why the watches are not in step.
    paused: list[PauseFields]
    checksOff: dict[str, str]
    pods: int
    queue: int
    heldBy: dict[str, int]
    evictions: list[dict[str, Any]]  # This process's: the fields of their log lines, and `at`.
    underWay: list[MoveRow]
    history: list[MoveReport]  # The latest that match the search, newest first.
    openNode: tuple[str, list[PodRow]]
    policy: PolicyStatus
    nodes: list[NodeRow]
    holds: HoldRows
