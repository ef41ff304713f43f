"""Keeps the garbage collector's pauses short."""

import gc
import time

SLOW_COLLECTION = 0.015
# Against Python's (700, 10, 10), these give fewer young collections, and a full one while the heap is small.
THRESHOLDS = 2000, 4, 4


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
