"""Gives each request of some claims its devices, out of those that one node has free."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence, Set
from itertools import product
from typing import NamedTuple

from reconciler.model.devices import ALL, ClaimSpec, Device, DeviceId, DeviceRequest, MatchAttribute
from reconciler.model.nodes import Taint, tolerates

MOST_PER_CLAIM = 32  # The API holds no more results for one claim.
MOST_TRIES = 16  # This many sets of choices and of constrained values are tried on one node.


class Offer(NamedTuple):
    """A device that a pod on some node can use."""

    id: DeviceId
    slice: str
    device: Device
    taints: tuple[Taint, ...]  # These include those of DeviceTaintRules.
    unmodelled: str  # This covers its pool too.
    attached: bool  # No other node can reach it.

    def suits(self, request: DeviceRequest) -> bool:
        """Whether the request tolerates the device's taints."""
        return all(tolerates(request.tolerations, taint) for taint in self.taints)


class Assignment(NamedTuple):
    """One way to meet the claims."""

    devices: frozenset[DeviceId]
    ranks: tuple[int, ...]  # For each request, this is the place of the choice that was met.


class TooHard(Exception):
    """A search that was given up, so that it is not known whether the claims can be met."""


class Want(NamedTuple):
    """One choice of a request, with the devices that it can take."""

    claim: int  # This is the claim's place in the list.
    rank: int
    request: DeviceRequest
    amount: int
    offers: list[Offer]


# It gives the node's devices that pass a request's selectors and those of its class, free or not.
Selected = Callable[[DeviceRequest], list[Offer]]


def allocate(specs: Sequence[ClaimSpec], selected: Selected, free: Set[DeviceId]) -> Assignment | None:
    """The first way to meet all the claims, in the scheduler's order of preference. Raises TooHard."""
    for count, wants in enumerate(ways_to_meet(specs, selected, free)):
        if count == MOST_TRIES:
            raise TooHard
        if wants is not None and (devices := _distinct_devices(wants)) is not None:
            return Assignment(devices, tuple(each.rank for each in wants))
    return None


def ways_to_meet(
    specs: Sequence[ClaimSpec], selected: Selected, free: Set[DeviceId]
) -> Iterator[list[Want] | None]:
    """Each way to pick the requests' choices and the constrained values. None stands for a dead end."""
    options = []
    for place, spec in enumerate(specs):
        for choices in spec.requests:
            wants = (_want(place, rank, each, selected(each), free) for rank, each in enumerate(choices))
            options.append([each for each in wants if 0 < each.amount <= len(each.offers)])
            if not options[-1]:
                return
    constraints = [(place, each) for place, spec in enumerate(specs) for each in spec.constraints]
    for chosen in product(*options):
        yield from _narrowed(list(chosen), constraints)


def _want(claim: int, rank: int, request: DeviceRequest, offers: list[Offer], free: Set[DeviceId]) -> Want:
    usable = [each for each in offers if each.id in free and each.suits(request)]
    return Want(claim, rank, request, len(offers) if request.amount == ALL else request.amount, usable)


def _narrowed(
    wants: list[Want], constraints: list[tuple[int, MatchAttribute]]
) -> Iterator[list[Want] | None]:
    """The wants for each way to fix the constrained values. None stands for a dead end, so that it counts."""
    if not constraints:
        yield wants
        return
    (claim, constraint), *others = constraints
    covered = [
        place for place, each in enumerate(wants) if each.claim == claim and constraint.covers(each.request)
    ]
    if not covered:
        yield from _narrowed(wants, others)
        return
    by_value = {place: _by_value(wants[place].offers, constraint.attribute) for place in covered}
    values = [
        value
        for value in by_value[covered[0]]
        if all(len(by_value[place].get(value, ())) >= wants[place].amount for place in covered)
    ]
    if not values:
        yield None
    for value in values:
        narrowed = [
            each._replace(offers=by_value[place][value]) if place in by_value else each
            for place, each in enumerate(wants)
        ]
        yield from _narrowed(narrowed, others)


def _by_value(offers: list[Offer], attribute: str) -> dict[object, list[Offer]]:
    """The devices that have the attribute, by its type and value."""
    found: dict[object, list[Offer]] = {}
    for offer in offers:
        for name, value in offer.device.traits.attributes:
            if name == attribute:
                found.setdefault((type(value), value), []).append(offer)
    return found


def _distinct_devices(wants: list[Want]) -> frozenset[DeviceId] | None:
    """Enough devices for each want, with none given twice; None if there is no such choice."""
    per_claim: Counter[int] = Counter()
    for want in wants:
        per_claim[want.claim] += want.amount
    if any(amount > MOST_PER_CLAIM for amount in per_claim.values()):
        return None
    holders: dict[DeviceId, Want] = {}

    def give_one(want: Want, tried: set[DeviceId]) -> bool:
        """Give it the first device that is left, or else one whose holder can take another instead."""
        if spare := next((each.id for each in want.offers if each.id not in holders), None):
            holders[spare] = want
            return True
        theirs = [each.id for each in want.offers if each.id not in tried and holders[each.id] is not want]
        tried.update(theirs)
        for device in theirs:
            if give_one(holders[device], tried):
                holders[device] = want
                return True
        return False

    is_met = all(give_one(want, set()) for want in wants for _ in range(want.amount))
    return frozenset(holders) if is_met else None
