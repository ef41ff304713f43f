"""Waiting for a condition, in place of sleeping."""

import inspect
import time


def wait_until(condition, what=None, timeout=30, interval=0.02):
    """Return the first true value of `condition()`, or fail and say what never happened."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            what = what or inspect.getsource(condition).strip()
            raise AssertionError(f"Waited {timeout} s in vain for: {what}")
        time.sleep(interval)
    return value
