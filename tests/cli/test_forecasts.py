"""What `plan` and `explain` say of the nodes that would be freed, and of pods that wait for room."""

from reconciler.sandbox.objects import node
from reconciler.testing.objects import autoscaler_status
from tests.guards.scene import loner
from tests.planners.test_consolidation import consolidating, pool
from tests.planners.test_make_room import STEER, fragmented, making_room
from tests.support.commands import input_flags, json_of, text_of


def flags_of(tmp_path, sim, rules):
    return input_flags(
        tmp_path, rules, *(each for each in sim.objects.values() if each["kind"] != "Namespace")
    )


def two_to_free(tmp_path, **settings):
    others = (
        node("later", cpu="4", memory="16Gi", labels={"size": "small"}),
        loner("three", "later", cpu="500m"),
    )
    pinned = node("pinned", cpu="500m"), loner("bare", "pinned", owner=None)
    return flags_of(tmp_path, pool(*others, *pinned), consolidating() | settings)


def test_plan_shows_what_is_freed_and_what_pins_a_light_node(tmp_path):
    flags = two_to_free(tmp_path)
    plan = json_of("plan", *flags)
    assert [(each["name"], each["state"], each["cpu"], each["memory"]) for each in plan["freed"]] == [
        ("light", "emptying", 8, 32 << 30),
        ("later", "planned", 4, 16 << 30),
    ]
    assert [(each["name"], each["pinnedBy"]) for each in plan["staying"]] == [("pinned", "default/bare")]
    text = text_of("plan", *flags)
    assert "2 nodes would be freed: 12 CPU, 48 GiB" in text and "protection holds default/bare" in text


def test_plan_shows_money_only_for_the_nodes_that_have_a_price(tmp_path):
    flags = two_to_free(tmp_path)
    assert json_of("plan", *flags)["savings"]["money"] == []
    assert not {"HOURLY", "USD", "save"} & set(text_of("plan", *flags).split())
    prices = {"currency": "EUR", "nodes": [{"nodeSelector": "size=small", "hourly": 0.192}]}
    flags = two_to_free(tmp_path, prices=prices)
    plan = json_of("plan", *flags)
    assert {each["name"]: each["hourly"] for each in plan["freed"]} == {"light": None, "later": 0.192}
    assert plan["savings"] == {
        "nodes": 2,
        "cpu": 12,
        "memory": 48 << 30,
        "devices": {},
        "money": [{"currency": "EUR", "hourly": 0.192, "monthly": 140.16}],
        "unpriced": 1,
    }
    told = "would save 0.192 EUR an hour, or 140.16 EUR a month. The price of 1 node is not known."
    assert told in text_of("plan", *flags)


def test_a_trial_saves_nothing(tmp_path):
    [profile] = consolidating()["profiles"]
    plan = json_of("plan", *two_to_free(tmp_path, profiles=[profile | {"dryRun": True}]))
    assert (len(plan["freed"]), plan["savings"]["nodes"]) == (2, 0)


def test_explain_tells_the_forecast_of_the_pods_node(tmp_path):
    flags = two_to_free(tmp_path)
    assert json_of("explain", "default/one", *flags)["verdict"] == "evict"
    assert "each of its pods has a predicted landing" in text_of("explain", "default/three", *flags)
    assert "protection holds default/bare" in text_of("explain", "default/bare", *flags)


def test_plan_and_explain_say_where_room_is_made(tmp_path):
    flags = flags_of(tmp_path, fragmented(), making_room(**STEER))
    [pending] = json_of("plan", *flags)["pending"]
    assert (pending["name"], pending["node"], pending["why"]) == ("big", "a", "it fits on a after 2 moves")
    assert pending["why"] in text_of("plan", *flags) and pending["why"] in text_of(
        "explain", "default/big", *flags
    )


def test_snapshot_with_the_autoscalers_status_gives_the_same_plan_once_saved(tmp_path):
    sim, saved = fragmented(), tmp_path / "saved.json"
    sim.put(autoscaler_status({"web": (0, 0)}, config_map="ops/status") | {"data": {"status": "nonsense"}})
    assert json_of("plan", *flags_of(tmp_path, sim, making_room(**STEER)))["evictions"]
    flags = flags_of(tmp_path, sim, making_room(**STEER, clusterAutoscaler={"statusConfigMap": "ops/status"}))
    text = text_of("plan", *flags, f"--save-snapshot={saved}")
    assert "status cannot be understood" in " ".join(text.split())
    assert text_of("plan", flags[0], f"--snapshot={saved}") == text
