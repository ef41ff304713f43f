"""Quantities, durations and selectors."""

import pytest

from reconciler.model.durations import parse_duration, parse_time, show_duration
from reconciler.model.quantities import read_resources
from reconciler.model.selectors import parse_selector
from reconciler.wire.protobuf.conversion import message_of
from reconciler.wire.values import read_selector


@pytest.mark.parametrize(
    ("resource", "quantity", "amount"),
    [
        ("cpu", "100m", 100),
        ("cpu", "0.1", 100),
        ("cpu", ".5", 500),
        ("cpu", 2, 2000),
        ("cpu", "1n", 1),
        ("cpu", "1500001u", 1501),
        ("memory", "1.5Gi", 3 * 2**29),
        ("memory", "129e6", 129_000_000),
        ("memory", "1E", 10**18),
        ("memory", "1E3", 1000),
        ("memory", "1Ei", 2**60),
        ("memory", "1500m", 2),
        ("memory", "9007199254740993", 2**53 + 1),
    ],
)
def test_quantities_are_exact_and_round_up(resource, quantity, amount):
    assert read_resources({resource: quantity}) == {resource: amount}


@pytest.mark.parametrize("quantity", ["", "-1", "1K", "1GB", "1 Gi", "1e999", "Gi", "\u0661", "nan", None])
def test_anything_else_is_no_quantity(quantity):
    with pytest.raises(ValueError, match="not a quantity"):
        read_resources({"memory": quantity})


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0", 0), ("1h30m", 5400), ("1.5h", 5400), ("250ms", 0.25), ("1m1s", 61), ("-2s", -2)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "5", "1d", "1h 30m", "m", "9999999999h"])
def test_bad_durations(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)


def test_durations_show_their_two_largest_units():
    assert [show_duration(s) for s in (0.25, 330, 3600, 273_601)] == ["0.25s", "5m30s", "1h", "3d4h"]


def test_a_time_needs_its_zone():
    assert parse_time("1970-01-01T01:00:10+01:00") == 10
    with pytest.raises(ValueError, match="no time zone"):
        parse_time("2030-01-01T00:00:00")


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        ("", True),
        ("pool=spot", True),
        ("pool == spot, size>3", True),
        ("size<4", False),
        ("pool>3", False),
        ("pool!=spot", False),
        ("absent!=x", True),
        ("pool in (base, spot),!gpu", True),
        ("pool notin (base,spot)", False),
        ("absent notin (a)", True),
        ("blank=", True),
        ("absent=", False),
        ("gpu", False),
    ],
)
def test_selector_strings(selector, matches):
    assert parse_selector(selector).matches({"pool": "spot", "size": "4", "blank": ""}) is matches


@pytest.mark.parametrize("selector", ["pool: spot", "a=b,", "a in (b", "!a=b", "a=b c", "a>b", "a=b=c"])
def test_bad_selector_strings(selector):
    with pytest.raises(ValueError):
        parse_selector(selector)


def test_a_missing_selector_matches_nothing_and_an_empty_one_everything():
    assert not read_selector(None).matches({})
    assert read_selector(message_of("Selector", {})).matches({})
