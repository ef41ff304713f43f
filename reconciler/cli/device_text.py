"""Devices as text, for `plan` and `explain`. A cluster without devices shows none of this."""

from collections.abc import Iterable, Mapping

from reconciler.cli.phrases import Entry, grouped
from reconciler.cli.terminal import Page, Row, Styled

MOST_KINDS = 3
MOST_REASONS = 3


def device_use(devices: Mapping[str, Entry], everything: bool = True) -> str:
    """Say how many of a node's devices are in use before and after the pass. Kinds that change come first."""

    def phrase(name: str) -> str:
        each = devices[name]
        shift = f" -> {each['after']:,}" if each["after"] != each["before"] else ""
        return f"{name} {each['before']:,}{shift} of {each['total']:,}"

    names = sorted(devices, key=lambda name: devices[name]["after"] == devices[name]["before"])
    return _listed(map(phrase, names), everything)


def device_amounts(devices: Mapping[str, int], everything: bool = True) -> str:
    return _listed((f"{amount:,} {name}" for name, amount in sorted(devices.items())), everything)


def print_supply(page: Page, kinds: list[Entry], everything: bool) -> None:
    """Show how many of the cluster's devices are free now, and after the pass where that differs."""
    titles = "DEVICE", "TOTAL", "IN USE", "FREE", "LARGEST REQUEST THAT WOULD START"
    rows: list[Row] = [[Styled(title, "dim") for title in titles]]
    for kind in kinds:
        now, after = kind["now"], kind["after"]
        rows.append([kind["name"], f"{kind['total']:,}", *_supply_cells(now)])
        rows += _unusable_rows(now["unusable"], everything)
        if after != now:
            rows.append(["  after the pass", "", *_supply_cells(after)])
        if after["unusable"] != now["unusable"]:
            rows += _unusable_rows(after["unusable"], everything)
    page.heading("Devices")
    page.table(rows, indent=2)


def _supply_cells(supply: Entry) -> list[str]:
    largest = f"{supply['largestRequest']:,} on {supply['node']}" if supply["node"] else "none"
    if supply["taints"]:
        largest += f", if it tolerates {', '.join(supply['taints'])}"
    return [f"{supply['used']:,}", f"{supply['free']:,}", largest]


def _unusable_rows(unusable: list[Entry], everything: bool) -> list[Row]:
    lines = [f"{each['count']:,} unusable: {each['why']}" for each in unusable]
    if not everything and len(lines) > MOST_REASONS + 1:
        more = sum(each["count"] for each in unusable[MOST_REASONS:])
        lines[MOST_REASONS:] = [f"and {more:,} for other reasons (--all lists them)"]
    return [["", Styled(line, "yellow")] for line in lines]


def print_requests(page: Page, result: Entry) -> None:
    """Show a pod's requests and its node's devices, if either has to do with devices."""
    requests, on_node = result["requests"], result["nodeDevices"]
    if not (requests["devices"] or requests["claims"] or on_node):
        return
    amounts = [f"{requests['cpu']:,g} CPU", _memory(requests["memory"]), device_amounts(requests["devices"])]
    rows: list[Row] = [["it requests", ", ".join(filter(None, amounts))]]
    for each in requests["claims"]:
        label = "its claim" if each["kind"] == "ResourceClaim" else "its claim template"
        rows.append([label, f"{each['name']} {_claim_state(each)}"])
    if on_node:
        in_use = (f"{name} {each['used']:,} of {each['total']:,}" for name, each in on_node.items())
        rows.append(["in use on its node", ", ".join(in_use)])
    page.heading("Requests and devices")
    page.table(rows, indent=2)


def _claim_state(claim: Entry) -> str:
    if claim["asks"] is None:
        return "was not found"
    if claim["holds"]:
        by_driver = grouped(claim["holds"], "driver").items()
        return "holds " + "; ".join(
            f"{', '.join(each['device'] for each in held)} of {driver}" for (driver,), held in by_driver
        )
    requests = (", or else ".join(map(_choice, choices)) for choices in claim["asks"])
    return f"asks for {'; and '.join(requests) or 'no device'}"


def _choice(choice: Entry) -> str:
    return f"{'all' if choice['count'] is None else choice['count']} of the class {choice['deviceClass']}"


def _memory(amount: int) -> str:
    size, unit = (2**30, "GiB") if amount >= 2**30 else (2**20, "MiB")
    return f"{round(amount / size, 1):,g} {unit}"


def _listed(phrases: Iterable[str], everything: bool) -> str:
    shown = list(phrases)
    if not everything and len(shown) > MOST_KINDS + 1:
        shown[MOST_KINDS:] = [f"and {len(shown) - MOST_KINDS:,} more kinds"]
    return ", ".join(shown)
