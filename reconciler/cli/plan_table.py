"""A plan as a table. It is drawn from the JSON form, so the two cannot differ."""

from collections import Counter
from collections.abc import Iterator

from reconciler.cli.device_text import device_use, print_supply
from reconciler.cli.forecast_table import print_forecasts
from reconciler.cli.phrases import (
    Entry,
    grouped,
    how_it_moves,
    instance_name,
    lifting,
    pause_line,
    profile_name,
)
from reconciler.cli.terminal import Page, Row, Styled, counted
from reconciler.report.fields import RESOURCES

MOST_HELD_ALIKE = 3
MOST_NODES = 20


def print_plan(plan: Entry, everything: bool) -> None:
    """Print every eviction. Similar holds, and nodes, are cut short unless `everything` is set."""
    page = Page()
    entries = [*plan["evictions"], *plan["trials"], *plan["held"]]
    for pause in plan["paused"]:
        page.line(pause_line(pause), "yellow")
    for own in grouped(entries, "profile", "strategy", "id", "dryRun").values():
        page.heading(instance_name(own[0]), profile_name(own[0]))
        rows: list[Row] = [[Styled(title, "dim") for title in ("", "POD", "FROM", "TO", "WHY")]]
        for (workload,), pods in sorted(grouped(own, "workload").items()):
            rows += [[Styled(workload, "bold")], *_workload_rows(pods, everything)]
        page.table(rows, indent=2)
    for each in plan["obstacles"]:
        page.heading(instance_name(each), profile_name(each))
        page.line(f"Cannot act: {each['why']}", "yellow", indent=2)
    if plan["nodes"]:
        _nodes(page, plan["nodes"], everything)
    print_forecasts(page, plan, everything)
    if plan["devices"]:
        print_supply(page, plan["devices"], everything)
    _summary(page, plan)
    page.show()


def _workload_rows(pods: list[Entry], everything: bool) -> Iterator[Row]:
    for pod in pods:
        if "heldBy" not in pod:
            to = pod["destination"] or Styled("-", "dim")
            verb = Styled("  would evict", "yellow") if pod["dryRun"] else Styled("  evict", "red")
            yield [verb, pod["name"], pod["node"] or "-", to, pod["reason"]]
            if steps := how_it_moves(pod):
                yield ["", Styled(steps, "cyan")]
    held = (pod for pod in pods if "heldBy" in pod)
    for (guard, why, *_), alike in grouped(held, "heldBy", "why", "liftedBy", "until").items():
        shown = alike if everything or len(alike) <= MOST_HELD_ALIKE + 1 else alike[:MOST_HELD_ALIKE]
        for pod in shown:
            yield [Styled("  hold", "yellow"), pod["name"], pod["node"] or "-", "", pod["reason"]]
        if more := len(alike) - len(shown):
            yield ["", Styled(f"and {more:,} more (--all lists them)", "dim")]
        yield ["", Styled(f"held by {guard}: {why}; {lifting(alike[0])}", "yellow")]


def _nodes(page: Page, nodes: list[Entry], everything: bool) -> None:
    def change(node: Entry) -> float:
        shifts = [node["after"][name] - node["before"][name] for name in RESOURCES]
        # A node whose device plugin has failed lists a total of zero, while its pods still request some.
        shifts += (
            100 * (each["after"] - each["before"]) / max(each["total"], 1)
            for each in node["devices"].values()
        )
        return float(max(map(abs, shifts)))

    shown = nodes if everything else sorted(nodes, key=change, reverse=True)[:MOST_NODES]
    page.heading("Nodes that change", "requests as a share of allocatable, before -> after")
    titles = ["node", *RESOURCES]
    if any(node["devices"] for node in shown):
        titles.append("devices in use")
    rows: list[Row] = [[Styled(title.upper(), "dim") for title in titles]]
    for node in sorted(shown, key=lambda node: node["name"]):
        cells = [_shift(node["before"][name], node["after"][name]) for name in RESOURCES]
        if node["devices"]:
            cells.append(_device_shift(node["devices"], everything))
        rows.append([node["name"], *cells])
    if more := len(nodes) - len(shown):
        rows.append([Styled(f"and {more:,} more that change less (--all lists them)", "dim")])
    page.table(rows, indent=2)


def _shift(before: float, after: float) -> Styled:
    return Styled(f"{before:3.0f}% -> {after:3.0f}%", _style(before, after))


def _device_shift(devices: Entry, everything: bool) -> Styled:
    before, after = (sum(each[moment] for each in devices.values()) for moment in ("before", "after"))
    return Styled(device_use(devices, everything), _style(before, after))


def _style(before: float, after: float) -> str:
    return "green" if after < before else "yellow" if after > before else "dim"


def _summary(page: Page, plan: Entry) -> None:
    # Several instances may hold one pod; it counts under the first's guard.
    live = [each for each in plan["held"] if not each["dryRun"]]
    held = {(each["namespace"], each["name"]): each["heldBy"] for each in reversed(live)}
    guards = ", ".join(f"{count:,} {guard}" for guard, count in Counter(held.values()).most_common())
    evictions, reviewed = len(plan["evictions"]), plan["reviewed"]
    outcome = f"One pass would evict {counted(evictions, 'pod') if evictions else 'nothing'}"
    page.line()
    page.line(outcome + (f" and hold {len(held):,} ({guards})." if held else "."), "bold")
    if plan["trials"]:
        page.line(
            f"Profiles on trial would report {counted(len(plan['trials']), 'eviction')}, and make none."
        )
    page.line(
        f"Reviewed {counted(reviewed['pods'], 'pod')} on {counted(reviewed['nodes'], 'node')}, "
        f"as of {plan['now']}. For one pod's reasons: reconciler explain NAMESPACE/POD",
        "dim",
    )
