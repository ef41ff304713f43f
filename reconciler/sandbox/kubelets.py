"""Simulated kubelets: they start bound pods and finish terminating ones. No container runs.

Annotations under `sandbox.descheduler.io/` steer a pod, when it is created or later:

    ready-after   seconds until it is ready, or "never"
    waiting       stay Pending with this waiting reason
    restarts      each container's restart count
    fail          end as Failed, with this as the pod's and the containers' reason
    exit-code     with `fail`, the containers' exit code (default 1)
    succeed       end as Succeeded
    stop-after    seconds that termination takes, or "never"
    hands-off     leave the pod alone, even when it terminates

Status is written only when these annotations call for a new one, so a status set by hand stays.
"""

from __future__ import annotations

import logging
import math
import threading
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from reconciler.kube.errors import ApiError
from reconciler.sandbox.follower import Follower
from reconciler.sandbox.objects import Object, path_of

if TYPE_CHECKING:
    from reconciler.sandbox.client import Client

PREFIX = "sandbox.descheduler.io/"
_RETRY_SECONDS = 0.2


@dataclass
class _Pod:
    """A kubelet's record of one pod."""

    latest: Object
    seen_at: float
    stopping_since: float | None = None
    written: tuple[dict[str, str], bool] | None = None


class Kubelets:
    """A thread that plays the kubelet of every node."""

    def __init__(self, api: Client) -> None:
        self._api = api
        self._changed = threading.Condition()
        self._pods: dict[str, _Pod] = {}
        self._due: dict[str, float] = {}
        self._stopped = False
        self._follower = Follower(api, "/api/v1/pods", self._note, fieldSelector="spec.nodeName!=")
        self._worker = threading.Thread(target=self._work, name="kubelets", daemon=True)
        self._worker.start()

    def stop(self) -> None:
        self._follower.stop()
        with self._changed:
            self._stopped = True
            self._changed.notify()
        self._worker.join()

    def _note(self, change: str, pod: Object) -> None:
        uid = pod["metadata"]["uid"]
        with self._changed:
            if change == "DELETED":
                self._pods.pop(uid, None)
                self._due.pop(uid, None)
            else:
                self._pods.setdefault(uid, _Pod(pod, time.monotonic())).latest = pod
                self._due[uid] = 0
                self._changed.notify()

    def _work(self) -> None:
        while pod := self._next():
            uid = pod.latest["metadata"]["uid"]
            try:
                again = self._sync(pod)
            except ApiError as error:
                gone_or_replaced = error.status in (404, 409, 422)
                again = math.inf if gone_or_replaced else time.monotonic() + _RETRY_SECONDS
            except ConnectionError:
                again = time.monotonic() + _RETRY_SECONDS
            except ValueError as error:
                name = pod.latest["metadata"]["name"]
                logging.getLogger(__name__).warning("Bad %s annotation on pod %s: %s", PREFIX, name, error)
                again = math.inf
            with self._changed:
                if again < math.inf and uid in self._pods:
                    self._due.setdefault(uid, again)

    def _next(self) -> _Pod | None:
        with self._changed:
            while not self._stopped:
                uid = min(self._due, key=self._due.__getitem__, default=None)
                if uid is not None and self._due[uid] <= time.monotonic():
                    del self._due[uid]
                    return self._pods[uid]
                self._changed.wait(None if uid is None else self._due[uid] - time.monotonic())
        return None

    def _sync(self, state: _Pod) -> float:
        """Do what is due for a pod, and return when to look again."""
        pod, now = state.latest, time.monotonic()
        metadata = pod["metadata"]
        orders = {
            key.removeprefix(PREFIX): value
            for key, value in metadata.get("annotations", {}).items()
            if key.startswith(PREFIX)
        }
        if "hands-off" in orders:
            return math.inf
        if "deletionTimestamp" in metadata:
            state.stopping_since = state.stopping_since or now
            stop_at = state.stopping_since + _seconds(orders.get("stop-after"))
            if now < stop_at:
                return stop_at
            if metadata.get("finalizers") and pod["status"]["phase"] not in ("Succeeded", "Failed"):
                # The Job controller lets go of a pod only once it has ended.
                self._write(pod, _status(pod, {"fail": "Error", "exit-code": "143"}, ready=False))
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
            self._api.delete(path_of(pod), options)
            return math.inf
        ready_at = state.seen_at + _seconds(orders.get("ready-after"))
        ready = now >= ready_at
        if state.written != (orders, ready) and pod["status"]["phase"] not in ("Succeeded", "Failed"):
            self._write(pod, _status(pod, orders, ready))
            state.written = (orders, ready)
        return math.inf if ready else ready_at

    def _write(self, pod: Object, status: Object) -> None:
        # With the UID, the server refuses the patch if another pod has taken this name.
        body = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}
        self._api.patch(f"{path_of(pod)}/status", body, "strategic")


def _seconds(text: str | None) -> float:
    return math.inf if text == "never" else float(text or 0)


def _status(pod: Object, orders: dict[str, str], ready: bool) -> Object:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    started = pod["status"].get("startTime", now)

    def ended(code: int, reason: str) -> Object:
        return {"terminated": {"exitCode": code, "reason": reason, "startedAt": started, "finishedAt": now}}

    if "fail" in orders:
        phase, state = "Failed", ended(int(orders.get("exit-code", 1)), orders["fail"])
    elif "succeed" in orders:
        phase, state = "Succeeded", ended(0, "Completed")
    elif "waiting" in orders:
        phase, state = "Pending", {"waiting": {"reason": orders["waiting"]}}
    else:
        phase, state = "Running", {"running": {"startedAt": started}}
    ready = ready and phase == "Running"

    def container(spec: Object, state: Object, restarts: int) -> Object:
        return {
            "name": spec["name"],
            "image": spec["image"],
            "imageID": "",
            "ready": ready,
            "started": "running" in state,
            "restartCount": restarts,
            "state": state,
        }

    wanted = {"Initialized": "True", "ContainersReady": str(ready), "Ready": str(ready)}
    current = {condition["type"]: condition["status"] for condition in pod["status"].get("conditions", ())}
    return {
        "phase": phase,
        "reason": orders.get("fail"),
        "startTime": started,
        "conditions": [
            {"type": name, "status": value, "lastTransitionTime": now}
            for name, value in (wanted | {"PodScheduled": "True"}).items()
            if current.get(name) != value
        ],
        "containerStatuses": [
            container(spec, state, int(orders.get("restarts", 0))) for spec in pod["spec"]["containers"]
        ],
        "initContainerStatuses": [
            container(spec, state if spec.get("restartPolicy") == "Always" else ended(0, "Completed"), 0)
            for spec in pod["spec"].get("initContainers", ())
        ],
    }
