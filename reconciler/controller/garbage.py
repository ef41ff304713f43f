"""Keeps the garbage collector's pauses short, and gives freed memory back to the system."""

import asyncio
import ctypes
import gc
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

SLOW_COLLECTION = 0.015
# Against Python's (700, 10, 10), these give fewer young collections, and a full one while the heap is small.
THRESHOLDS = 2000, 4, 4
LONGEST_PAUSE = 60.0  # Failed requests leave cycles, so a load that keeps failing needs the collector.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # These are from glibc's malloc.h.


def return_freed_memory() -> None:
    """Have glibc give back each large block when it is freed, and use one heap for all threads.

    Otherwise it stops doing so after the first such block, and later ones leave gaps of several MiB.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 192 << 10)
        mallopt(_M_TRIM_THRESHOLD, 512 << 10)
        mallopt(_M_ARENA_MAX, 1)


def shorten_collections() -> None:
    """Leave the survivors of a slow collection out of later ones, which would otherwise walk every pod.

    Records hold no cycles, so reference counts still free them.
    """
    began = 0.0

    def on_collection(phase: str, info: dict[str, int]) -> None:
        nonlocal began
        if phase == "start":
            began = time.perf_counter()
        elif info["generation"] == 2 and time.perf_counter() - began > SLOW_COLLECTION:
            gc.freeze()

    gc.freeze()  # This leaves out the modules and classes.
    gc.set_threshold(*THRESHOLDS)
    gc.callbacks.append(on_collection)


@contextmanager
def without_collections() -> Iterator[None]:
    """Collect only once a minute while the block makes many records, and leave them out afterwards."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def collect() -> None:
        nonlocal timer
        gc.collect()
        gc.freeze()
        timer = loop.call_later(LONGEST_PAUSE, collect)

    gc.disable()
    timer = loop.call_later(LONGEST_PAUSE, collect)
    try:
        yield
    finally:
        timer.cancel()
        gc.freeze()
        gc.enable()
