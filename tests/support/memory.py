"""What is alive in this process."""

import gc

from reconciler.model.pods import SchedulingSpec, Template


def shared_parts():
    """How many of the parts that replicas share are alive. Each is freed with its last pod."""
    gc.collect()
    return sum(type(each) in (SchedulingSpec, Template) for each in gc.get_objects())
