"""CONTRIBUTING.md's new strategy."""

from tests.strategies.walk_through import block, plan_with


def test_a_strategy_takes_one_file_and_one_line(tmp_path):
    plan = plan_with(block("python"), tmp_path)
    assert {each["reason"] for each in plan["evictions"]} == {"it runs web"}
