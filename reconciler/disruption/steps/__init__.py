"""The steps of a move, in the order in which those that a pod needs are taken."""

from reconciler.disruption.steps.base import Undoable, Write
from reconciler.disruption.steps.evict import Evict
from reconciler.disruption.steps.steer import Steer
from reconciler.disruption.steps.surge import Surge
from reconciler.disruption.steps.victim_mark import VictimMark

STEPS: list[type[Write] | type[Evict]] = [
    Steer,
    Surge,
    Evict,
]
assert STEPS[-2:] == [Surge, Evict], "nothing may come between a pod's release and its eviction, or after"
WRITES = [each for each in STEPS if issubclass(each, Write)]
# `clean-up` goes through these backwards. A mark is needed until its put-back is over.
UNDOABLE: list[type[Undoable]] = [VictimMark, *WRITES]
