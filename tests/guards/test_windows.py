"""Maintenance windows across time zones and both daylight-saving changes."""

import json

import pytest

from reconciler.model.durations import parse_time, show_time
from reconciler.model.marks import WINDOW
from reconciler.settings.windows import Window, next_opening
from reconciler.testing.objects import namespace, policy, profile
from tests.guards.scene import TAINTS, enforcing, hold_of, loner, loners, run_to, scene

BERLIN, NEW_YORK, LORD_HOWE = "Europe/Berlin", "America/New_York", "Australia/Lord_Howe"
MIDNIGHT = parse_time("2031-01-01T00:00Z")


def window(schedule, duration="1h", zone="UTC"):
    return {"schedule": schedule, "duration": duration, "timeZone": zone}


def marked(*windows):
    return {"annotations": {WINDOW: json.dumps(windows)}}


def hours(sim):
    return [round((at - MIDNIGHT) / 3600, 3) for at in sim.evicted_at.values()]


# Berlin's clocks skip 02:00-03:00 on 30 March 2031 and repeat it on 26 October, both at 01:00 UTC.
# New York's change on 9 March and 2 November. Lord Howe's move by half an hour, on 6 April and 5 October.
@pytest.mark.parametrize(
    ("spec", "day", "spans"),
    [
        (window("0 2 * * *", "4h", BERLIN), "01-15", ["01:00-05:00"]),
        (window("0 2 * * *", "4h", BERLIN), "07-15", ["00:00-04:00"]),
        (window("0 9 * * *", "1h", "Asia/Kathmandu"), "01-15", ["03:15-04:15"]),
        (window("0 2 * * 6", "1h", "Pacific/Auckland"), "01-17", ["13:00-14:00"]),  # Friday in UTC.
        (window("0 2 * * 6", "1h", "Pacific/Auckland"), "01-18", []),
        (window("0 22 * * *", "4h"), "01-15", ["00:00-02:00", "22:00-24:00"]),
        (window("@hourly", "90m"), "01-15", ["00:00-24:00"]),
        # A start that the clocks skip comes as they jump.
        (window("30 2 * * *", "1h", BERLIN), "03-30", ["01:00-02:00"]),
        (window("30 2 * * *", "10m", NEW_YORK), "03-09", ["07:00-07:10"]),
        (window("15 2 * * *", "10m", LORD_HOWE), "10-04", ["15:30-15:40"]),
        # A start that they repeat comes once.
        (window("30 2 * * *", "10m", BERLIN), "10-26", ["00:30-00:40"]),
        (window("30 2 * * *", "1h", BERLIN), "10-26", ["00:30-01:30"]),
        (window("30 1 * * *", "10m", NEW_YORK), "11-02", ["05:30-05:40"]),
        (window("45 1 * * *", "10m", LORD_HOWE), "04-05", ["14:45-14:55"]),
        (window("0 3 * * *", "1h", BERLIN), "10-26", ["02:00-03:00"]),
        # The length is elapsed time.
        (window("0 1 * * *", "4h", BERLIN), "03-30", ["00:00-04:00", "23:00-24:00"]),
        (window("0 0 * * *", "4h", NEW_YORK), "11-02", ["04:00-08:00"]),
        # An hourly window misses no hour and gains none.
        (window("0 * * * *", "10m", BERLIN), "03-30", [f"{h:02}:00-{h:02}:10" for h in range(24)]),
        (window("0 * * * *", "10m", BERLIN), "10-26", [f"{h:02}:00-{h:02}:10" for h in range(24)]),
    ],
)
def test_open_minutes_of_a_utc_day(spec, day, spans):
    def moment(clock):
        return parse_time(f"2031-{day}T00:00Z") + int(clock[:2]) * 3600 + int(clock[3:]) * 60

    windows = [Window.model_validate(spec)]
    bounds = [tuple(map(moment, span.split("-"))) for span in spans]
    for minute in range(int(moment("00:00")), int(moment("24:00")), 300):
        for now in (minute, minute + 299.9):
            opening = next_opening(windows, now)
            assert (opening is None) == any(start <= now < end for start, end in bounds), show_time(now)
            if opening and (later := [start for start, _ in bounds if start > now]):
                assert opening == later[0], show_time(now)


@pytest.mark.parametrize(
    ("now", "opens"), [("2031-03-29T12:00Z", "2031-03-30T01:00Z"), ("2031-10-26T01:00Z", "2031-10-27T01:30Z")]
)
def test_opening_wakes_the_pod_across_a_clock_change(now, opens):
    sim = enforcing(loner(), now=parse_time(now), windows=[window("30 2 * * *", "10m", BERLIN)])
    assert sim.held == {"victim": "window"}
    assert show_time(parse_time(opens)) in hold_of(sim, "victim").lifted_by
    assert sim.run(2 * 86400).evicted_at["victim"] == pytest.approx(parse_time(opens), abs=0.5)


def test_every_level_must_be_open_and_one_window_of_a_level_is_enough():
    sim = enforcing(
        namespace("default", **marked(window("0 3 * * *", "10h"))),
        loner("plain"),
        loner("picky", **marked(window("0 1 * * *"), window("0 5 * * *"))),
        now=MIDNIGHT,
        windows=[window("0 1 * * *", "10h")],
        profiles=[profile(TAINTS) | {"windows": [window("0 2 * * *", "10h")]}],
    )
    assert hours(sim.run(86400)) == [3, 5]


def test_work_stops_at_closing_time_and_goes_on_at_the_next_opening():
    settings = {"windows": [window("0 1 * * *")], "maxNoOfPodsToEvictTotal": 1}
    assert hours(enforcing(*loners(3), now=MIDNIGHT, window=2700, **settings).run(2 * 86400)) == [1, 1.75, 25]


def test_decision_is_not_sent_after_closing_time():
    sim = scene(loner(), now=MIDNIGHT + 3598)
    sim.accepting = False
    tracker = sim.start(policy(TAINTS, windows=[window("@daily")])).engine.tracker
    assert tracker.still_wanted(tracker.outbox[0])
    run_to(sim, MIDNIGHT + 3600)
    assert not tracker.still_wanted(tracker.outbox[0])


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("at night", "not JSON"),
        ("", "not JSON"),
        ("[]", "between 1 and 16"),
        ("null", "window"),
        (" " * 5000, "longer than"),
        (json.dumps(window("0 0 30 2 *")), "schedule"),
        (json.dumps(window("* * * * *", "0s")), "duration"),
        (json.dumps(window("* * * * *", zone="Mars/Olympus")), "not a time zone"),
        (json.dumps(window("* * * * *", zone="Europe")), "not a time zone"),
        (json.dumps(window("* * * * *", zone="__init__/Berlin")), "not a time zone"),
        (json.dumps(window("* * * * *", zone="a/" * 1500 + "b")), "not a time zone"),
        (json.dumps([window("* * * * *"), {"schedule": "@daily"}]), "duration"),
    ],
    ids=lambda text: text[:40],
)
def test_unreadable_window_stays_shut_until_it_is_mended(text, why):
    sim = enforcing(namespace("default", annotations={WINDOW: text}), loner()).run(86400)
    assert sim.held == {"victim": "unreadableWindow"}
    assert why in hold_of(sim, "victim").why

    sim.put(namespace("default", **marked(window("* * * * *"))))
    assert sim.run().evicted == ["victim"]
