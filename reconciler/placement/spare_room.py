"""Where the stand-in pods of `spareCapacity` fit, and whether a landing would leave room for fewer."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, filterfalse, tee
from operator import itemgetter

from reconciler.cluster.view import ClusterView
from reconciler.model.devices import DeviceId
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod, Template
from reconciler.placement.devices.allocation import TooHard
from reconciler.placement.devices.claims import Use, arrivals_on, specs_of, use_of
from reconciler.placement.devices.supply import Selection, Supply
from reconciler.placement.filters.node_rules import NodeRules
from reconciler.placement.filters.resources import too_little
from reconciler.placement.room import Room
from reconciler.placement.schedulers import scheduler_of
from reconciler.placement.search import Placement, summarize
from reconciler.placement.spare import spare_pods
from reconciler.settings.spare import SpareEntry

Layout = dict[str, tuple[Template, ...]]  # It has the stand-ins on each node that has any.


def last_room(entry: str) -> str:
    return f"the last room for spareCapacity {entry}"


class SpareRoom:
    """The room that the entries have in one view. It is valid until the view changes.

    A leaving pod may exit at once or never, so the room is counted both with and without such pods.
    """

    def __init__(
        self, placement: Placement, entries: Sequence[SpareEntry], emptied: Iterable[str] = ()
    ) -> None:
        """The `emptied` nodes are to be removed, the first most surely. Their room is a last resort."""
        cluster = placement.cluster
        self.names: dict[Template, str] = {}  # It has each entry's name, by the template of its stand-ins.
        wanted: Counter[Template] = Counter()
        for entry in entries:
            template = spare_pods(cluster, [entry])[0].template
            self.names[template] = entry.name
            # A planner's simulation may have given some stand-ins their room already.
            wanted[template] = entry.count - sum(1 for each in cluster.bookings_of([template]) if each.node)
        last_resort = dict.fromkeys(chain(emptied, sorted(cluster.avoided)))
        self._now = _Placed(placement, +wanted, last_resort, settled=False)
        self._settled = _Placed(placement, +wanted, last_resort, settled=True)

    @property
    def nodes(self) -> set[str]:
        """The nodes that have stand-ins. A landing on any other takes nothing from them."""
        return {*self._now.layout, *self._settled.layout}

    @cached_property
    def entry_on(self) -> dict[str, str]:
        """An entry for each node that has stand-ins now. It has some on an emptied node only if it must."""
        return {name: self.names[templates[0]] for name, templates in self._now.layout.items()}

    @cached_property
    def without_room(self) -> list[Template]:
        """The stand-ins of the entries that have no room at all."""
        placed = {each for templates in self._settled.layout.values() for each in templates}
        return [each for each in self._settled.wanted if each not in placed]

    def taken_by(self, pod: Pod, node: Node) -> str | None:
        """The entry that would have room for fewer pods if this one landed on the node.

        The room that the pod leaves behind makes up for nothing: it comes later, or not at all.
        """
        for placed in self._now, self._settled:
            if node.name != pod.node and (lost := placed.lost_to(pod.template, node.name)):
                return self.names[lost]
        return None


class _Nodes:
    """The nodes' room, with or without the leaving pods."""

    def __init__(self, cluster: ClusterView, settled: bool) -> None:
        self._cluster, self._settled, self._selection = cluster, settled, Selection(cluster)
        self._verdicts: dict[tuple[str, tuple[Template, ...]], bool] = {}

    def having_room(self, names: Iterable[str], template: Template) -> Iterator[str]:
        """Those of these nodes that would take one such stand-in."""
        cluster, needs = self._cluster, template.needs
        rules, devices = _rules(cluster, template), sum(amount for _, amount in needs.claimed)
        short = _known_short(cluster, devices) if devices else set()
        for name in filterfalse(short.__contains__, names):
            node = cluster.nodes[name]
            if devices and not _may_have_devices(cluster, node, devices):
                short.add(name)
            elif not rules.refusal(node) and self.fits(name, (template,)):
                yield name

    def fits(self, name: str, pods: tuple[Template, ...]) -> bool:
        """Whether the node has room for the last of these pods once it has the others."""
        if (verdict := self._verdicts.get((name, pods))) is None:
            verdict = self._verdicts[name, pods] = self._fits(name, pods)
        return verdict

    def _fits(self, name: str, pods: tuple[Template, ...]) -> bool:
        cluster, node = self._cluster, self._cluster.nodes[name]
        *ahead, last = *(each.template for each in cluster.nominated_to(name)), *pods
        room = Room.settled(cluster, node) if self._settled else Room.now(cluster, node)
        for template, count in Counter(ahead).items():
            room = room.after_adding(template.needs.requests, count)
        if room.lacking(last.needs.requests):
            return False
        if not last.needs.has_devices:
            return True
        supply = Supply(self._selection, node)
        free = supply.free | supply.soon_free if self._settled else supply.free
        return _gets_devices(self._selection, supply, free, [*arrivals_on(cluster, name), *ahead, last])


class _Placed:
    """As many stand-ins as fit, each in room of its own."""

    def __init__(
        self,
        placement: Placement,
        wanted: Mapping[Template, int],
        last_resort: dict[str, None],
        settled: bool,
    ) -> None:
        self.wanted, self._last_resort, self._nodes = wanted, last_resort, _Nodes(placement.cluster, settled)
        # A copy of a `tee` starts from the beginning, so each node is tried once, and only if it is needed.
        self._with_room = {
            each: tee(self._nodes.having_room(_worth_trying(placement, each, settled), each), 1)[0]
            for each in wanted
        }
        self._losses: dict[tuple[Template, str], Template | None] = {}
        self.layout: Layout = {}
        for template, count in wanted.items():
            self._place(template, count)

    def lost_to(self, arrival: Template, node: str) -> Template | None:
        """A stand-in of the node that would fit nowhere after this arrival."""
        if node in self.layout and (arrival, node) not in self._losses:
            self._losses[arrival, node] = self._make_way(dict(self.layout), node, arrival)
        return self._losses.get((arrival, node))

    def _place(self, template: Template, count: int) -> None:
        """Add stand-ins where they fit, then where others can make way, and then on the last resorts."""
        count = self._fill(self.layout, template, count, self._usual_nodes(template))
        if not count:
            return
        roomy = set(copy(self._with_room[template]))
        for name in [name for name in self.layout if name in roomy]:
            while count and self._nodes.fits(name, (template,) * (self.layout[name].count(template) + 1)):
                trial = dict(self.layout)
                if self._make_way(trial, name, template):
                    break
                self.layout, count = trial, count - 1
        self._fill(
            self.layout, template, count, (name for name in reversed(self._last_resort) if name in roomy)
        )

    def _make_way(self, layout: Layout, node: str, arrival: Template) -> Template | None:
        """Put the arrival on the node, and move the stand-ins that it crowds out. Return one that is lost."""
        staying, crowded_out = [arrival], Counter[Template]()
        for each in layout[node]:
            if each not in crowded_out and self._nodes.fits(node, (*staying, each)):
                staying.append(each)
            else:
                crowded_out[each] += 1
        layout[node] = tuple(staying)
        for template, count in crowded_out.items():
            others = (name for name in self._usual_nodes(template) if name != node)
            if self._fill(layout, template, count, others):
                return template
        return None

    def _fill(self, layout: Layout, template: Template, count: int, nodes: Iterable[str]) -> int:
        """Add up to `count` stand-ins to these nodes, and return how many are left over."""
        for name in nodes:
            while count and self._nodes.fits(name, more := (*layout.get(name, ()), template)):
                layout[name], count = more, count - 1
            if not count:
                break
        return count

    def _usual_nodes(self, template: Template) -> Iterator[str]:
        """The nodes with room for it, but for the last resorts that no stand-in needs yet."""
        return (
            name
            for name in copy(self._with_room[template])
            if name not in self._last_resort or name in self.layout
        )


def why_it_never_fits(cluster: ClusterView, template: Template) -> str | None:
    """Every node's reason for refusing this stand-in even if it were empty. None if some node would not."""
    rules, selection, refused = _rules(cluster, template), Selection(cluster), Counter[str]()
    for node in cluster.nodes.values():
        if reason := rules.refusal(node):
            refused[reason] += 1
        elif resource := Room.empty(node).lacking(template.needs.requests):
            refused[too_little(resource)] += 1
        elif not template.needs.has_devices:
            return None
        else:
            supply = Supply(selection, node)
            if _gets_devices(selection, supply, {each.id for each in supply.offers}, [template]):
                return None
            refused["too few devices"] += 1
    return summarize(refused, len(cluster.nodes))


def _rules(cluster: ClusterView, template: Template) -> NodeRules:
    return NodeRules.of(template.needs, scheduler_of(cluster, template.needs))


def _worth_trying(placement: Placement, template: Template, settled: bool) -> Iterator[str]:
    """The nodes that the indexes cannot rule out, the fullest first, which leaves large gaps to others."""
    _, order, enough = placement.room.scarcest(template.needs.requests)
    names: Iterator[str] = map(itemgetter(1), reversed(order[:enough]))
    if settled:
        unsettled = set(placement.room.columns().unsettled)
        names = chain(filterfalse(unsettled.__contains__, names), sorted(unsettled))
    allowed = placement.cluster.node_index.narrowed(template.needs.choice)
    return names if allowed is None else filter(allowed.__contains__, names)


@dataclass
class _Short:
    """The nodes that have failed `_may_have_devices`, and how far the room log has been read since."""

    nodes: set[str] = field(default_factory=set)
    read_until: int = 0


def _known_short(cluster: ClusterView, amount: int) -> set[str]:
    """The nodes that are known to lack this many devices. The caller adds those that it finds."""
    slices, claims = cluster.devices.slices, cluster.devices.claims
    if slices.has_unattached:  # A pod on any node can free such a device.
        return set()
    known = cluster.cached((_Short, amount), _Short, (slices.version, claims.version))
    changed, known.read_until = cluster.room_changes(known.read_until)
    if changed is None:
        known.nodes.clear()
    else:
        known.nodes.difference_update(changed)
    return known.nodes


def _may_have_devices(cluster: ClusterView, node: Node, amount: int) -> bool:
    """Whether the node reaches this many devices that no staying pod has. It is quicker than a Supply."""
    slices, claims = cluster.devices.slices.reaching(node), cluster.devices.claims
    to_spare = sum(len(each.devices) for each in slices) - amount
    for each in slices:
        for device in each.devices:
            holders = claims.holding((each.driver, each.pool, device.name))
            to_spare -= any(use_of(cluster, claim) is Use.LASTING for claim in holders)
            if to_spare < 0:
                return False
    return to_spare >= 0


def _gets_devices(
    selection: Selection, supply: Supply, free: set[DeviceId], pods: Sequence[Template]
) -> bool:
    """Whether the last of these pods gets devices after the others. In doubt, it does not."""
    taken = None
    for specs in specs_of(selection.cluster, [each for each in pods if each.needs.has_devices]):
        if selection.problem(specs):
            return False
        try:
            taken = supply.allocate(specs, free)
        except TooHard:
            return False
        if taken:
            free = free - taken.devices
    return taken is not None
