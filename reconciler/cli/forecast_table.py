"""The part of a plan's table that looks past one pass: nodes that would be freed, and pods that get room."""

from collections import Counter

from reconciler.cli.device_text import device_amounts
from reconciler.cli.phrases import Entry, grouped, instance_name, profile_name
from reconciler.cli.terminal import Page, Row, Styled, counted
from reconciler.placement import spare

MOST_ROWS = 20
_WHEN = {"empty": "already empty", "emptying": "in this pass", "planned": "later"}


def print_forecasts(page: Page, plan: Entry, everything: bool) -> None:
    def table(title: str, entries: list[Entry], columns: str, rows: list[Row]) -> None:
        page.heading(title, f"{instance_name(entries[0])}, {profile_name(entries[0])}")
        shown = rows if everything else rows[:MOST_ROWS]
        if more := len(rows) - len(shown):
            shown.append([Styled(f"and {more:,} more (--all lists them)", "dim")])
        page.table([[Styled(each, "dim") for each in columns.split()], *shown], indent=2)

    for nodes in _by_instance(plan["freed"]):
        total = {name: sum(each[name] for each in nodes) for name in ("cpu", "memory")}
        cpu, memory = _size(total)
        title, columns = (
            f"{counted(len(nodes), 'node')} would be freed: {cpu} CPU, {memory}",
            "NODE CPU MEMORY WHEN",
        )
        devices: Counter[str] = Counter()
        rows: list[Row] = []
        for each in nodes:
            devices.update(each["devices"])
            row: list[str | Styled] = [Styled(each["name"], "green"), *_size(each), _WHEN[each["state"]]]
            if each["devices"]:
                row.append(device_amounts(each["devices"], everything))
            rows.append(row)
        if devices:
            title, columns = f"{title}, {device_amounts(devices, everything)}", f"{columns} DEVICES"
        table(title, nodes, columns, rows)
    for nodes in _by_instance(plan["staying"]):
        rows = [[each["name"], each["why"]] for each in nodes]
        table("Light nodes that stay", nodes, "NODE WHY", rows)
    for pods in _by_instance(plan["pending"]):
        rows = [[f"{each['namespace']}/{each['name']}", each["node"] or "-", each["why"]] for each in pods]
        has_spare = any(each["namespace"] == spare.NAMESPACE for each in pods)
        table("Unschedulable pods" + (" and spare capacity" if has_spare else ""), pods, "POD ROOM WHY", rows)


def _by_instance(entries: list[Entry]) -> list[list[Entry]]:
    return list(grouped(entries, "profile", "strategy", "id", "dryRun").values())


def _size(node: Entry) -> tuple[str, str]:
    return f"{round(node['cpu'], 1):,g}", f"{round(node['memory'] / 2**30, 1):,g} GiB"
