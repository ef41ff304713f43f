"""Drives the engine: decides while it may, and knows why when it may not."""

import time

import anyio
import structlog
from anyio.abc import TaskGroup

from reconciler.cluster.store import Store
from reconciler.controller.executor import Executor
from reconciler.controller.informers import Informers
from reconciler.controller.ledger_sync import LedgerSync
from reconciler.controller.loop_monitor import LoopMonitor
from reconciler.controller.options import RunOptions
from reconciler.controller.policy_source import PolicySource
from reconciler.controller.telemetry import Telemetry
from reconciler.controller.usage import UsagePoller
from reconciler.controller.wakeup import Wakeup
from reconciler.engine.clock import SteadyClock
from reconciler.engine.engine import Engine
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.events import EventWriter
from reconciler.kube.lease import Elector
from reconciler.kube.ledger import LedgerStore
from reconciler.kube.pacing import TimeSlice
from reconciler.policy.priority import check_priority_classes
from reconciler.server.metrics import Metrics, Readings
from reconciler.server.tracing import Tracer

log = structlog.get_logger()

STUCK_AFTER = 60.0
HOLD_EVENTS_A_SECOND = 10
TIDY_EVERY = 30
FINISH_WITHIN = 20.0


class Controller:
    def __init__(
        self, options: RunOptions, client: Client, policies: PolicySource, metrics: Metrics, tracer: Tracer
    ):
        self.options, self.policies, self.metrics = options, policies, metrics
        self._client = client
        self.clock = SteadyClock()
        self._follow_server()
        now = self.clock.now
        self.wakeup = Wakeup()
        self.events = None if options.dry_run else EventWriter(client, now)
        self.telemetry = Telemetry(metrics, tracer, self.events, now)
        self.store = Store(now)
        self.engine = Engine(self.store, now, self.telemetry, options.interval, one_pass=options.once)
        self.engine.flights.background_evictions = options.background_evictions
        self.engine.on_work = policies.on_change = self.wakeup.set
        self.informers = Informers(
            client, self.store, policies.resources, self.wakeup.set, metrics.watch_restart
        )
        self.elector = Elector(client, options.lease, self.wakeup.set) if options.elect else None
        ledger = LedgerStore(client, options.lease.namespace, f"{options.lease.name}-ledger")
        self.ledger_sync = None if options.dry_run else LedgerSync(ledger, self.engine)
        self.executor = Executor(client, self.engine, self.ledger_sync, self.may_act)
        self.usage = UsagePoller(client, self.engine)
        self.loop_monitor = LoopMonitor(metrics.loop_lag)
        self.loaded = False
        self._term: int | None = None  # The Lease's term for which the ledger was read.
        self._stopping = False
        self._decided_at = time.monotonic()
        self._checks_off: set[str] = set()

    @property
    def in_charge(self) -> bool:
        return self._term is not None and self._term == self._present_term()

    def may_act(self) -> bool:
        """Asked before each review and each request. A policy that has changed is applied first."""
        current = (
            not self.informers.unsynced_reason and not self.policies.stale and self.loop_monitor.responsive
        )
        return current and not self._stopping and self.in_charge

    def unhealthy(self) -> str | None:
        stuck = self.loaded and not self.options.once and time.monotonic() - self._decided_at > STUCK_AFTER
        return "the decision loop is stuck" if stuck else None

    def readings(self) -> Readings:
        intakes = self.informers.intakes
        refused = sum(not verdict.accepted for verdict in self.policies.verdicts.values())
        cached = {resource.kind: len(intake.table) for resource, intake in intakes.items()}
        cached["Pod"] = self.store.pod_count
        return Readings(
            queue_depth=len(self.engine.queue),
            held=dict(self.engine.findings.by_guard),
            leader=self.in_charge,
            synced=not self.informers.unsynced_reason,
            policy_errors={"file": int(self.policies.error is not None), "resource": refused},
            cached=cached,
            watch_events={resource.plural: intake.events for resource, intake in intakes.items()},
            nodes_without_usage=len(self.usage.unmeasured),
        )

    async def load(self, tasks: TaskGroup) -> None:
        """Start the tasks that every mode needs, and return once the store is whole."""
        tasks.start_soon(self.loop_monitor.run)
        self.informers.start(tasks)
        while self.informers.unsynced_reason:
            await self.wakeup.wait()
        check_priority_classes(self.policies.file, self.store.priority_classes)
        self.apply_policy()
        self.engine.listen()
        self.loaded, self._decided_at = True, time.monotonic()
        log.info("Synced", nodes=len(self.store.nodes), pods=len(self.store.pods))
        tasks.start_soon(self.executor.run)
        if self.events:
            tasks.start_soon(self.events.run)
        if self.ledger_sync:
            tasks.start_soon(self.ledger_sync.run, lambda: self.in_charge)

    async def run(self, tasks: TaskGroup) -> None:
        # Only now, so that a replica which is still loading never takes the Lease from a warm one.
        if self.elector:
            tasks.start_soon(self.elector.run)
        tasks.start_soon(self.policies.follow_file, self.store)
        tasks.start_soon(self.usage.run, lambda: self.in_charge)
        tasks.start_soon(self._maintenance_loop)
        if not self.options.dry_run:
            tasks.start_soon(
                self.policies.write_statuses, self._client, self.clock.now, lambda: self.in_charge
            )
        while True:
            self._decided_at = time.monotonic()
            if self.policies.stale and not self.informers.unsynced_reason:
                self.apply_policy()
            await self._follow_lease()
            await self._decide()
            wait = self.engine.due - self.clock.now() if self.may_act() else 0.25
            await self.wakeup.wait(min(max(wait, 0), 1.0))

    async def finish(self) -> None:
        """Let the requests under way end, then hand over."""
        self._stopping = True
        self.executor.wakeup.set()
        with anyio.move_on_after(FINISH_WITHIN):
            while not self.executor.idle:
                await anyio.sleep(0.01)
        if self.ledger_sync and self.in_charge:
            with anyio.move_on_after(3):
                await self.ledger_sync.save()
        if self.elector and self.loaded:
            await self.elector.release()
        if self.events:
            await self.events.flush(3)

    def apply_policy(self) -> None:
        policy = self.policies.merged()
        if policy != self.engine.policy:
            self.telemetry.policy = policy
            self.engine.set_policy(policy)
            self.usage.wakeup.set()

    async def take_charge(self) -> bool:
        term = self._present_term()
        try:
            if self.ledger_sync:
                await self.ledger_sync.load()
        except ApiError as error:
            log.warning("Waiting for the ledger before evicting", error=str(error))
            await anyio.sleep(1)
            return False
        self._term = term
        self._warn_of_checks_off()
        return True

    def _present_term(self) -> int | None:
        if not self.elector:
            return 0
        return self.elector.term if self.elector.leading else None

    async def _follow_lease(self) -> None:
        if self.in_charge:
            return
        if self._term is not None:
            self._term = None
            self.engine.stop()
            log.warning("Lost leadership")
        if (
            self._present_term() is not None
            and not self.informers.unsynced_reason
            and await self.take_charge()
        ):
            if self.elector:
                log.info("Became leader", identity=self.elector.identity)
            self.engine.start("became leader" if self.elector else "start")
            self.usage.wakeup.set()

    async def _decide(self) -> None:
        engine, time_slice, began = self.engine, TimeSlice(), time.monotonic()
        if not engine.started and not self.informers.unsynced_reason:
            engine.step()  # A standby reviews nothing, but still sees its last requests to their end.
        steps = 0
        while self.may_act() and engine.step():
            steps += 1
            if engine.flights.outbox:
                self.executor.wakeup.set()
            if time_slice.over:
                await time_slice.checkpoint()
                self._decided_at = time.monotonic()
        if steps:
            self.metrics.loop(time.monotonic() - began)

    async def _maintenance_loop(self) -> None:
        nodes, namespaces = set[str](), set[str]()
        while True:
            for _ in range(TIDY_EVERY):
                await anyio.sleep(1)
                self._follow_server()
                if self.ledger_sync:
                    await self.ledger_sync.probe()
                self._warn_of_checks_off()
                for held in self.engine.findings.take_lasting(self.clock.now(), HOLD_EVENTS_A_SECOND):
                    self.telemetry.lasting(held)
            self.engine.tidy()
            for name in nodes - self.store.nodes.keys():
                self.metrics.forget_node(name)
            for name in namespaces - self.store.namespaces.keys():
                self.metrics.forget_namespace(name)
            nodes, namespaces = set(self.store.nodes), set(self.store.namespaces)

    def _follow_server(self) -> None:
        if reading := self._client.server_time:
            self.clock.follow(reading[0] + 0.5 + time.monotonic() - reading[1])

    def _warn_of_checks_off(self) -> None:
        off = self.informers.checks_off()
        if self.ledger_sync and self.ledger_sync.forbidden:
            off["limits and back-offs that survive a restart"] = self.ledger_sync.forbidden
        if new := {check: remedy for check, remedy in off.items() if check not in self._checks_off}:
            log.warning("Some checks are off for lack of permission", checks=new)
        self._checks_off = set(off)
