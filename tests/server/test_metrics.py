from types import SimpleNamespace

import anyio
import pytest
from prometheus_client.parser import text_string_to_metric_families

from reconciler.server.metrics import GRACE_SECONDS, IDLE_SECONDS, MAX_EVICTION_SERIES, Metrics, Readings

EVICTED = "descheduler_pods_evicted_total"


@pytest.fixture
def clock():
    return SimpleNamespace(now=0.0)


@pytest.fixture
def metrics(clock):
    return Metrics(lambda: clock.now)


def series(metrics, name, label=None):
    """One metric's values, keyed by one label."""
    families = text_string_to_metric_families(anyio.run(metrics.render).decode())
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return {sample.labels.get(label): sample.value for sample in samples}


def evict(metrics, node="n1", namespace="shop", id=""):
    metrics.eviction("success", "PodLifeTime", "default", id, namespace, node)


def test_upstreams_series_have_both_names(metrics):
    evict(metrics, node='odd"\n')
    evict(metrics, node='odd"\n')
    metrics.loop(300)
    metrics.review("PodLifeTime", "default", "daily", 0.02)
    for name in (EVICTED, "descheduler_pods_evicted"):
        assert series(metrics, name, "node") == {'odd"\n': 2}
    for prefix in ("descheduler", "descheduler_descheduler"):
        buckets = series(metrics, f"{prefix}_loop_duration_seconds_bucket", "le")
        assert (buckets["250.0"], buckets["500.0"]) == (0, 1)
        assert series(metrics, f"{prefix}_strategy_duration_seconds_sum", "profile") == {"default": 0.02}
    assert series(metrics, "descheduler_reviews_total", "id") == {"daily": 1}


def test_state_is_read_at_each_scrape(metrics):
    readings = Readings(held={"rate": 3}, leader=True, policy_errors={"file": 1}, watch_events={"pods": 9})
    metrics.observe(lambda: readings)
    assert series(metrics, "descheduler_held_pods", "guard") == {"rate": 3}
    assert series(metrics, "descheduler_leader") == {None: 1}
    assert series(metrics, "descheduler_policy_errors", "source") == {"file": 1, "resource": 0}
    assert series(metrics, "descheduler_watch_events_total", "resource") == {"pods": 9}
    readings = Readings()
    assert series(metrics, "descheduler_held_pods", "guard") == {}
    assert series(metrics, "descheduler_leader") == {None: 0}


def test_worst_lag_is_kept(metrics):
    for lag in (0.1, 0.4, -0.001):
        metrics.loop_lag(lag)
    assert series(metrics, "descheduler_event_loop_lag_max_seconds") == {None: 0.4}
    assert series(metrics, "descheduler_event_loop_lag_seconds_bucket", "le")["0.25"] == 2


def test_eviction_series_are_capped_and_their_sum_stays_right(metrics, clock):
    for number in range(MAX_EVICTION_SERIES + 50):
        evict(metrics, node=f"n{number}")
    evict(metrics, node="n0")
    counts = series(metrics, EVICTED, "node")
    assert (len(counts), counts[""], counts["n0"]) == (MAX_EVICTION_SERIES + 1, 50, 2)
    clock.now += IDLE_SECONDS
    evict(metrics, node="late")
    assert series(metrics, EVICTED, "node") == {"late": 1}


def test_busy_series_never_expires(metrics, clock):
    for _ in range(3):
        evict(metrics)
        clock.now += IDLE_SECONDS - 1
    assert series(metrics, EVICTED, "node") == {"n1": 3}


def test_forgotten_series_stay_long_enough_to_be_scraped(metrics, clock):
    evict(metrics, node="kept")
    evict(metrics, node="gone")
    evict(metrics, node="a", namespace="closed")
    evict(metrics, node="b", id="removed")
    metrics.forget_node("gone")
    metrics.forget_namespace("closed")
    metrics.forget_instance("PodLifeTime", "default", "removed")
    clock.now += GRACE_SECONDS - 1
    assert len(series(metrics, EVICTED, "node")) == 4
    clock.now += 1
    assert series(metrics, EVICTED, "node") == {"kept": 1}


def test_review_time_goes_with_the_last_instance(metrics):
    for id in ("a", "b"):
        metrics.review("PodLifeTime", "default", id, 0.1)
    metrics.forget_instance("PodLifeTime", "default", "a")
    assert series(metrics, "descheduler_reviews_total", "id") == {"b": 1}
    assert series(metrics, "descheduler_strategy_duration_seconds_count") == {None: 2}
    metrics.forget_instance("PodLifeTime", "default", "b")
    assert series(metrics, "descheduler_strategy_duration_seconds_count") == {}
