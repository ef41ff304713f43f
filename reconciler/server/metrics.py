"""Prometheus metrics: upstream's series under both of their names, and ours."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import anyio.to_thread
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, UnknownMetricFamily

from reconciler import __version__

MAX_EVICTION_SERIES = 2000
IDLE_SECONDS = 3600.0
# A series outlives its node or namespace by this long, so that its last evictions are scraped.
GRACE_SECONDS = 300.0

_PREFIX = "descheduler"
_EVICTION_LABELS = ("result", "strategy", "profile", "id", "namespace", "node")
_UPSTREAM_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100)
_REACTION_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600)
_LAG_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_ALSO_DOUBLY_PREFIXED = ("descheduler_loop_duration_seconds", "descheduler_strategy_duration_seconds")

Labels = tuple[str, ...]


@dataclass(frozen=True)
class Readings:
    """The state that is read at each scrape. A key that is left out has no series."""

    queue_depth: int = 0
    held: Mapping[str, int] = field(default_factory=dict)  # by guard
    leader: bool = False
    synced: bool = False
    policy_errors: Mapping[str, int] = field(default_factory=dict)  # by source
    paused: Mapping[str, int] = field(default_factory=dict)  # by source
    cached: Mapping[str, int] = field(default_factory=dict)  # by kind
    watch_events: Mapping[str, int] = field(default_factory=dict)  # by resource, since the start
    nodes_without_usage: int = 0
    move_writes: Mapping[str, int] = field(default_factory=dict)  # by method
    stuck_moves: int = 0
    switched_off: int = 0
    emptied_nodes: int = 0
    emptied_devices: Collection[str] = ()  # These are the kinds on those nodes.
    emptied_currencies: Collection[str] = ()  # These are the currencies of their prices.


class _EvictionCounts:
    """The counts by label set. Pairs of node and namespace are unbounded, so sets expire and are capped."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._counts: dict[Labels, int] = {}
        self._expires: dict[Labels, float] = {}
        self._next_sweep = 0.0

    def add(self, labels: Labels) -> None:
        now = self._clock()
        if now >= self._next_sweep:
            self._sweep(now)
        if labels not in self._counts and len(self._counts) >= MAX_EVICTION_SERIES:
            # It is still counted, without namespace and node, so that sums stay right.
            labels = (*labels[:-2], "", "")
        self._counts[labels] = self._counts.get(labels, 0) + 1
        self._expires[labels] = now + IDLE_SECONDS

    def retire(self, first_label: str, *values: str) -> None:
        """Make the sets expire soon whose labels, from `first_label` on, have these values."""
        start = _EVICTION_LABELS.index(first_label)
        span = slice(start, start + len(values))
        soon = self._clock() + GRACE_SECONDS
        for labels in [labels for labels in self._counts if labels[span] == values]:
            self._expires[labels] = min(self._expires[labels], soon)

    def current(self) -> dict[Labels, int]:
        self._sweep(self._clock())
        return dict(self._counts)

    def _sweep(self, now: float) -> None:
        for labels in [labels for labels, expires in self._expires.items() if expires <= now]:
            del self._counts[labels], self._expires[labels]
        self._next_sweep = now + 60


class Metrics:
    """The process's metrics. Call every method from the event loop's thread."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._registry = registry = CollectorRegistry()
        self._read: Callable[[], Readings] = Readings
        self._evictions = _EvictionCounts(clock)
        self._instances: dict[Labels, tuple[Counter, Histogram]] = {}
        self._worst_lag = 0.0

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, _PREFIX, registry=registry)

        def histogram(name: str, text: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(name, text, labels, _PREFIX, registry=registry, buckets=buckets)

        self._reviews = counter("reviews", "Reviews of one scope.", "strategy", "profile", "id")
        self._moves = counter("moves", "Moves, by what they came to.", "strategy", "outcome")
        self._restarts = counter("watch_restarts", "Watches opened again.", "resource", "reason")
        self._removed_nodes = counter("removed_nodes", "Nodes removed after we emptied them.", "price")
        self._removed_devices = counter("removed_devices", "The devices of those nodes.", "device")
        self._removed_price = counter("removed_hourly_price", "The price of an hour of them.", "currency")
        for price in "known", "unknown":
            self._removed_nodes.labels(price)
        self._loop = histogram(
            "loop_duration_seconds", "Time to work off the queue.", (*_UPSTREAM_BUCKETS, 250, 500)
        )
        self._review_time = histogram(
            "strategy_duration_seconds", "Time of one review.", _UPSTREAM_BUCKETS, "strategy", "profile"
        )
        self._reaction = histogram(
            "reaction_seconds", "Time from a change to its eviction.", _REACTION_BUCKETS, "strategy"
        )
        self._lag = histogram("event_loop_lag_seconds", "How late the event loop runs timers.", _LAG_BUCKETS)
        Gauge(
            "event_loop_lag_max_seconds", "The worst lag since the start.", (), _PREFIX, registry=registry
        ).set_function(lambda: self._worst_lag)
        build = {
            "GoVersion": "",
            "AppVersion": __version__,
            "DeschedulerVersion": __version__,
            "GitBranch": "",
            "GitSha1": "",
        }
        Gauge("build_info", "The version. Always 0.", list(build), _PREFIX, registry=registry).labels(**build)
        ProcessCollector(registry=registry)

    def eviction(self, result: str, strategy: str, profile: str, id: str, namespace: str, node: str) -> None:
        self._evictions.add((result, strategy, profile, id, namespace, node))

    def move(self, strategy: str, outcome: str, count: int = 1) -> None:
        self._moves.labels(strategy, outcome).inc(count)

    def node_removed(self, devices: Mapping[str, int], hourly: float | None, currency: str) -> None:
        self._removed_nodes.labels("unknown" if hourly is None else "known").inc()
        for name, count in devices.items():
            self._removed_devices.labels(name).inc(count)
        if hourly is not None:
            self._removed_price.labels(currency).inc(hourly)

    def reaction(self, strategy: str, seconds: float) -> None:
        self._reaction.labels(strategy).observe(seconds)

    def review(self, strategy: str, profile: str, id: str, seconds: float) -> None:
        key = (strategy, profile, id)
        series = self._instances.get(key)
        if series is None:
            series = self._reviews.labels(*key), self._review_time.labels(strategy, profile)
            self._instances[key] = series
        series[0].inc()
        series[1].observe(seconds)

    def loop(self, seconds: float) -> None:
        self._loop.observe(seconds)

    def watch_restart(self, resource: str, reason: str) -> None:
        self._restarts.labels(resource, reason).inc()

    def loop_lag(self, seconds: float) -> None:
        self._lag.observe(max(seconds, 0.0))
        self._worst_lag = max(self._worst_lag, seconds)

    def forget_node(self, name: str) -> None:
        self._evictions.retire("node", name)

    def forget_namespace(self, name: str) -> None:
        self._evictions.retire("namespace", name)

    def forget_instance(self, strategy: str, profile: str, id: str) -> None:
        self._evictions.retire("strategy", strategy, profile, id)
        if self._instances.pop((strategy, profile, id), None) is None:
            return
        self._reviews.remove(strategy, profile, id)
        if not any(key[:2] == (strategy, profile) for key in self._instances):
            self._review_time.remove(strategy, profile)

    def observe(self, read: Callable[[], Readings]) -> None:
        """Set the function that reads the state. It is called on the event loop, once a scrape."""
        self._read = read

    async def render(self) -> bytes:
        """Return the metrics as text. They are copied on the event loop, and formatted in a thread."""
        readings = self._read()
        # These series start at 0 while a node awaits its removal, or `increase()` would miss the first.
        for name in readings.emptied_devices:
            self._removed_devices.labels(name)
        for currency in readings.emptied_currencies:
            self._removed_price.labels(currency)
        scrape = _Scrape(self._registry, list(_state(readings)), self._evictions.current())
        return await anyio.to_thread.run_sync(generate_latest, scrape)


def _state(readings: Readings) -> Iterator[Metric]:
    for name, text, value in (
        ("queue_depth", "Scopes waiting for a review.", readings.queue_depth),
        ("leader", "1 while this replica is the one that decides.", readings.leader),
        ("synced", "1 while the caches are filled.", readings.synced),
        ("nodes_without_usage", "Nodes left out for lack of a fresh sample.", readings.nodes_without_usage),
        ("emptied_nodes", "Nodes that we emptied, and that await their removal.", readings.emptied_nodes),
        ("stuck_moves", "Our taints and released pods that should have been undone.", readings.stuck_moves),
        (
            "switched_off_strategies",
            "Strategy instances that have raised an exception.",
            readings.switched_off,
        ),
    ):
        yield GaugeMetricFamily(f"{_PREFIX}_{name}", text, value=int(value))
    errors = {"file": 0, "resource": 0, **readings.policy_errors}
    writes = {"steer": 0, "surge": 0, **readings.move_writes}
    pauses = {"annotation": 0, "policy": 0, "profile": 0, **readings.paused}
    for kind, name, text, label, values in (
        (GaugeMetricFamily, "held_pods", "Pods whose eviction is held.", "guard", readings.held),
        (GaugeMetricFamily, "policy_errors", "Policies refused right now.", "source", errors),
        (GaugeMetricFamily, "paused", "Pauses in force.", "source", pauses),
        (GaugeMetricFamily, "move_writes", "Nodes that have our taint, and released pods.", "method", writes),
        (GaugeMetricFamily, "cached_objects", "Objects in the store.", "kind", readings.cached),
        (CounterMetricFamily, "watch_events", "Watch events received.", "resource", readings.watch_events),
    ):
        family = kind(f"{_PREFIX}_{name}", text, labels=[label])
        for key, count in values.items():
            family.add_metric([key], count)
        yield family


@dataclass(frozen=True)
class _Scrape:
    """A copy of the metrics that another thread can format."""

    registry: CollectorRegistry
    state: list[Metric]
    evictions: dict[Labels, int]

    def collect(self) -> Iterable[Metric]:
        yield from self.state
        # The client library ends every counter's name in _total, so the older name goes out untyped.
        for kind in (CounterMetricFamily, UnknownMetricFamily):
            evicted = kind(f"{_PREFIX}_pods_evicted", "Evictions, by result.", labels=_EVICTION_LABELS)
            for labels, count in self.evictions.items():
                evicted.add_metric(labels, count)
            yield evicted
        for family in self.registry.collect():
            family.samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
            yield family
            if family.name in _ALSO_DOUBLY_PREFIXED:
                twin = Metric(f"{_PREFIX}_{family.name}", family.documentation, family.type)
                twin.samples = [sample._replace(name=f"{_PREFIX}_{sample.name}") for sample in family.samples]
                yield twin
