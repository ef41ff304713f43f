"""Runs a strategy that a test has written, in place of the first one of a policy."""

from dataclasses import replace

from reconciler.cluster.changes import Field
from reconciler.guards.holds import Motive, Proposal
from reconciler.strategies.base import NamespacedArgs, Strategy, on
from reconciler.testing.objects import policy
from reconciler.testing.simulation import loaded

TAINTS = "RemovePodsViolatingNodeTaints"


def running(strategy, args=None, team=None, **settings):
    rules = loaded(policy({TAINTS: args or {}}, **settings))
    [spec] = rules.instances
    return replace(
        rules, instances=(replace(spec, strategy=strategy, profile=replace(spec.profile, team=team)),)
    )


def scripted(script, **keywords):
    """A policy whose strategy has one scope, and calls `script(strategy, review)` when a taint changes."""

    class Scripted(Strategy):
        name, Args = "Scripted", NamespacedArgs

        def triggers(self):
            return on(lambda change: ["all"], Field.NODE_TAINTS)

        def scopes(self):
            return ["all"]

        def review(self, scope, review):
            yield from script(self, review) or ()

        def facts(self, pod, review):
            return ""

    return running(Scripted, **keywords)


def proposals(strategy, node="bad"):
    pods = sorted((pod for pod in strategy.cluster.pods_on(node) if not pod.leaving), key=str)
    return [Proposal(pod, "the test says so", Motive.MISPLACED) for pod in pods]


def together(strategy, review):
    """Proposes all that is on the node `bad` as one command, for as long as that is tainted."""
    if strategy.cluster.nodes["bad"].taints and (wanted := proposals(strategy)):
        review.propose(*wanted)
