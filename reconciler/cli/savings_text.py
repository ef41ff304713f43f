"""Nodes and their prices as text, for `plan` and `history`. Without prices, no money is shown."""

from collections.abc import Sequence

from reconciler.cli.device_text import device_amounts
from reconciler.cli.phrases import Entry
from reconciler.cli.terminal import Page, Row, Styled, counted


def size_cells(node: Entry) -> list[str]:
    return [f"{round(node['cpu'], 1):,g}", f"{round(node['memory'] / 2**30, 1):,g} GiB"]


def size_phrase(total: Entry, everything: bool = True) -> str:
    cpu, memory = size_cells(total)
    return ", ".join(filter(None, (f"{cpu} CPU", memory, device_amounts(total["devices"], everything))))


def optional_titles(total: Entry) -> list[str]:
    """The titles of the columns that only some clusters have."""
    return [title for title, key in (("HOURLY", "money"), ("DEVICES", "devices")) if total[key]]


def optional_cells(node: Entry, total: Entry, everything: bool = True) -> list[str]:
    """A node's cells under `optional_titles`."""
    cells = []
    if total["money"]:
        cells.append("unknown" if node["hourly"] is None else f"{_hourly(node['hourly'])} {node['currency']}")
    if total["devices"]:
        cells.append(device_amounts(node["devices"], everything))
    return cells


def would_save(total: Entry) -> str:
    """Say what these nodes would save. It needs the price of at least one."""
    [money] = total["money"]  # One policy has one currency.
    hourly, monthly = (
        f"{amount} {money['currency']}" for amount in (_hourly(money["hourly"]), f"{money['monthly']:,.2f}")
    )
    return f"Once removed, that would save {hourly} an hour, or {monthly} a month.{_unpriced(total)}"


def print_removed(page: Page, nodes: Sequence[Entry], total: Entry) -> None:
    """Show the nodes that were removed after we had emptied them."""
    titles = "REMOVED", "NODE", "EMPTIED", "CPU", "MEMORY", *optional_titles(total)
    rows: list[Row] = [[Styled(title, "dim") for title in titles]]
    for each in nodes:
        when = each["removedAt"] or f"by {each['goneBy']}"
        name = Styled(each["name"], "green")
        rows.append([when, name, each["emptiedAt"], *size_cells(each), *optional_cells(each, total)])
    page.line()
    page.table(rows)
    page.line()
    page.line(f"{counted(total['nodes'], 'emptied node')} removed: {size_phrase(total)}.", "bold")
    if total["money"]:
        amounts = " and ".join(f"{_hourly(each['hourly'])} {each['currency']}" for each in total["money"])
        page.line(f"That had cost {amounts} an hour.{_unpriced(total)} Nodes added since are not deducted.")


def _unpriced(total: Entry) -> str:
    return f" The price of {counted(total['unpriced'], 'node')} is not known." if total["unpriced"] else ""


def _hourly(amount: float) -> str:
    """An amount with two decimals, or up to four, as a small node costs less than a cent an hour."""
    return f"{amount:,.4f}".removesuffix("0").removesuffix("0")
