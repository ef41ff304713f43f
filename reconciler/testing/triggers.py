"""Checks that after any sequence of changes, the engine has found what a fresh review finds."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from reconciler.cluster.changes import Field
from reconciler.engine.engine import Engine
from reconciler.engine.plan import PlanRun
from reconciler.policy.policy import Policy
from reconciler.strategies.base import Strategy
from reconciler.testing.chaos import APPS, FIELDS, NODES, Chaos
from reconciler.testing.objects import policy
from reconciler.testing.simulation import loaded

NARROW = {"nodeSelector": "pool=a", "labelSelector": {"matchLabels": {"team": "r"}}}
# Waits depend on history by design, so they are off.
NO_WAITS = {"settle": "0s", "backoff": False, "rate": False, "maxUnavailable": False}


def check_triggers(
    strategy: type[Strategy[Any]], args: Mapping[str, Any], pods: Sequence[str] = APPS
) -> None:
    """Play random changes, and raise AssertionError if the strategy misses one that it depends on.

    `args` are as in a policy, and must put some of the made-up pods in violation. `pods` names their kinds.
    """
    base = loaded(policy("RemovePodsViolatingNodeTaints", guards=NO_WAITS))
    instances = (
        replace(base.instances[0], strategy=strategy, id=str(place), args=strategy.Args.model_validate(each))
        for place, each in enumerate([dict(args), {**args, **NARROW}])
    )
    rules, violations = replace(base, instances=tuple(instances)), 0
    for seed, favoured in enumerate([*FIELDS, *[None] * 6]):
        for step, (right, wrong) in enumerate(
            disagreements(Chaos(seed, pods), rules, 25 if favoured else 60, favoured)
        ):
            if wrong:
                raise AssertionError(
                    f"{strategy.name} lacks a trigger: in sequence {seed}, whose changes are mostly to "
                    f"{favoured or 'anything'}, step {step} left it at odds with a fresh review about {wrong}"
                )
            violations += len(right)
    if not violations:
        raise AssertionError(
            f"{strategy.name} wanted no pod gone, so nothing was checked; choose other arguments"
        )


def disagreements(
    chaos: Chaos, rules: Policy, steps: int, favoured: Field | None = None, running: Policy | None = None
) -> Iterator[tuple[set[Hashable], set[Hashable]]]:
    """Yield what a fresh review finds after each step, and how the engine's findings differ from that.

    The engine runs the policy `running`, if that is given.
    """

    def holding_all(each: Policy) -> Policy:
        """The policy with a limit of zero, which holds every violation so that each can be compared."""
        return replace(each, settings=replace(each.settings, max_per_namespace=0))

    chaos.start(holding_all(running or rules))
    for _ in range(steps):
        for _ in range(chaos.pick([1, 1, 1, 3])):
            chaos.change(chaos.pick([favoured, favoured, None]))
        settle(chaos)
        right = fresh(chaos, holding_all(rules))
        yield right, found(chaos.engine) ^ right


def found(engine: Engine) -> set[Hashable]:
    findings = engine.findings.by_key.items()
    held = {(instance.id, scope, uid) for (instance, scope), finding in findings for uid in finding.holds}
    # Of two empty nodes that cannot both go, the one that has our taint keeps it. So nodes are only counted.
    counts = Counter(
        (instance.id, each.kind, "a node" if each.subject in NODES else each.subject)
        for instance, each in engine.findings.forecasts()
    )
    return {*held, *counts.items()}


def fresh(chaos: Chaos, plain: Policy) -> set[Hashable]:
    """What a review of everything finds, at the last moment that the engine has had time to act on."""
    plan_run = PlanRun(chaos.twin().store, plain)
    chaos.lay_over(plan_run.engine.accounting.overlay)
    plan_run.run()
    chaos.raise_errors(plan_run.engine)
    return found(plan_run.engine)


def settle(chaos: Chaos) -> None:
    chaos.run()
    while len(chaos.engine.scheduler.queue):
        chaos.run(0.2)
