"""The seeded clusters that an autoscaler is to shrink."""

import random
from functools import partial
from typing import NamedTuple

from tests.support import jobs
from tests.support.autoscaler import Group

WEB = Group("web", size=12, cores=8)
LARGE = Group("large", size=3, cores=16)
SMALL = Group("small", size=9, cores=4)
LONE_REPLICAS = 6
PLACEHOLDER = {
    "apiVersion": "scheduling.k8s.io/v1",
    "kind": "PriorityClass",
    "metadata": {"name": "placeholder"},
    "value": -10,
}


class Change(NamedTuple):
    """After these minutes, each app of several replicas gets this many times its first number of them."""

    after: float
    factor: int


class Case(NamedTuple):
    groups: list[Group]
    apps: list[jobs.App]
    changes: tuple[Change, ...] = ()


def _steady(groups, share, seed):
    """Apps that request this share of the CPU, of which six have one replica."""
    chance = random.Random(seed)
    sizes = [chance.choice([250, 500, 1000]) for _ in range(LONE_REPLICAS)]
    apps = [jobs.App(f"lone-{index}", 1, each, 2 * each, {}) for index, each in enumerate(sizes)]
    wanted = share * 1000 * sum(group.size * group.cores for group in groups)
    _, plenty = jobs.a_third_full(2 * seed, 4 * WEB.size)
    for app in plenty:
        if sum(each.replicas * each.millicores for each in (*apps, app)) <= wanted:
            apps.append(app)
    return Case(groups, apps)


def _placeholders(seed):
    """Two large pods that keep room free. They are older than the apps for even seeds, and else newer."""
    case = _steady([WEB], 1 / 3, seed)
    millicores = random.Random(seed).choice([3500, 4000, 4500, 5000])
    spare = jobs.App("placeholder", 2, millicores, 1024, {"priorityClassName": "placeholder"})
    return case._replace(apps=[*case.apps, spare] if seed % 2 else [spare, *case.apps])


def _waves(seed):
    """Three times over, the load is low for 30 minutes and then twice as high for 10."""
    wave = Change(30, 2), Change(10, 1)
    return _steady([WEB], 1 / 3, seed)._replace(changes=3 * wave)


# Each is a function from a seed to a Case.
LOADS = {"third-full": partial(_steady, [WEB], 1 / 3), "60%-full": partial(_steady, [WEB], 0.6)}
CASES = LOADS | {
    "placeholders": _placeholders,
    "waves": _waves,
    "at-minimum": partial(_steady, [WEB._replace(minimum=WEB.size)], 1 / 3),
    "small-unmanaged": partial(_steady, [LARGE, SMALL._replace(minimum=None)], 0.28),
    "small-reserved": partial(_steady, [LARGE, SMALL._replace(minimum=SMALL.size)], 0.28),
}
