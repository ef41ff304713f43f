"""The part of a plan's table that looks past one pass: nodes that would be freed, and pods that get room."""

from reconciler.cli.phrases import Entry, grouped, instance_name, profile_name
from reconciler.cli.savings_text import optional_cells, optional_titles, size_cells, size_phrase, would_save
from reconciler.cli.terminal import Page, Row, Styled, counted
from reconciler.placement import spare
from reconciler.report.savings import totals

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
        total = totals(nodes)
        rows: list[Row] = [
            [
                Styled(each["name"], "green"),
                *size_cells(each),
                _WHEN[each["state"]],
                *optional_cells(each, total, everything),
            ]
            for each in nodes
        ]
        title = f"{counted(len(nodes), 'node')} would be freed: {size_phrase(total, everything)}"
        table(title, nodes, " ".join(["NODE CPU MEMORY WHEN", *optional_titles(total)]), rows)
        if total["money"]:
            page.line(would_save(total), "green", indent=2)
    for nodes in _by_instance(plan["staying"]):
        rows = [[each["name"], each["why"]] for each in nodes]
        table("Light nodes that stay", nodes, "NODE WHY", rows)
    for pods in _by_instance(plan["pending"]):
        rows = [[f"{each['namespace']}/{each['name']}", each["node"] or "-", each["why"]] for each in pods]
        has_spare = any(each["namespace"] == spare.NAMESPACE for each in pods)
        table("Unschedulable pods" + (" and spare capacity" if has_spare else ""), pods, "POD ROOM WHY", rows)


def _by_instance(entries: list[Entry]) -> list[list[Entry]]:
    return list(grouped(entries, "profile", "strategy", "id", "dryRun").values())
