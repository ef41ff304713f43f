"""What is alive in this process."""

import gc
from types import FunctionType, ModuleType

from reconciler.model.pods import SchedulingSpec, Template
from reconciler.wire import pods


def shared_parts():
    """How many of the parts that replicas share are alive, apart from those in the reader's small caches."""
    pods._template.cache_clear()
    pods._needs.cache_clear()
    gc.collect()
    return sum(type(each) in (SchedulingSpec, Template) for each in gc.get_objects())


def reachable(root, stop_at=()):
    """Every object that the root keeps alive, other than through code."""
    seen, pending = set(map(id, stop_at)), [root]
    while pending:
        each = pending.pop()
        if id(each) not in seen and not isinstance(each, type | ModuleType | FunctionType):
            seen.add(id(each))
            yield each
            # The collector does not follow the keys of a dict whose keys are all strings.
            pending += [*gc.get_referents(each), *(each if isinstance(each, dict) else ())]
