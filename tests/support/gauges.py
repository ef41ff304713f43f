"""Waiting on what a running controller's metrics say."""

from tests.support.wait import wait_until

EVICTED = "descheduler_pods_evicted_total"


def wait_metric(process, name, value, /, **labels):
    __tracebackhide__ = True
    what = f"{name} {labels} to be {value}"
    wait_until(lambda: process.metrics().value(name, **labels) == value, what, interval=0.1)


def holds(process):
    """How many pods each guard holds."""
    series = process.metrics().series("descheduler_held_pods")
    return {each.labels["guard"]: each.value for each in series if each.value}


def wait_holds(process, **by_guard):
    """Wait until exactly these guards hold exactly this many pods, and no review is waiting."""
    __tracebackhide__ = True

    def reached():
        return holds(process) == by_guard and not process.metrics().value("descheduler_queue_depth")

    try:
        wait_until(reached, interval=0.1)
    except AssertionError:
        raise AssertionError(f"The holds are {holds(process)}, not {by_guard}") from None
