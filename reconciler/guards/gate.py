"""Every check between a strategy's proposal and an eviction, in order."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from reconciler.cluster import topics
from reconciler.cluster.store import Store
from reconciler.cluster.topics import Topic
from reconciler.guards.accounts import Accounts
from reconciler.guards.holds import Hold, Motive, Proposal
from reconciler.guards.limits import TEAMS, TOTAL
from reconciler.guards.marks import mark_holds, window_holds
from reconciler.guards.protections import Protections
from reconciler.model.durations import show_duration
from reconciler.model.pods import Pod
from reconciler.model.selectors import parse_selector
from reconciler.placement.search import Found, Placement
from reconciler.settings.profile import Profile, Settings


@dataclass(frozen=True)
class Rule:
    """One strategy instance, as the guards see it."""

    name: str  # Stable across restarts: the ledger stores it.
    profile: Profile
    balancing: bool
    wait: float | None  # Its `for`.
    max_per_node: int | None


class Gate:
    """The guards of one strategy instance. It only reads; the engine charges the accounts."""

    def __init__(
        self, rule: Rule, settings: Settings, store: Store, accounts: Accounts, placement: Placement
    ):
        self.rule = rule
        self._settings, self._guards = settings, settings.guards
        self._store, self._accounts, self._placement = store, accounts, placement
        self._protections = [Protections(args, store) for args in rule.profile.evictors]
        self._node_fit = [
            parse_selector(args.node_selector) for args in rule.profile.evictors if args.node_fit
        ]

    def protections(self, pod: Pod, now: float) -> Iterator[Hold]:
        """The holds that come from what the pod is, not from the moment."""
        profile = self.rule.profile
        yield from mark_holds(pod, self._store, profile, self._settings)
        # Whoever writes a team's policy can annotate its pods, so there the mark forces nothing.
        forced = pod.template.marks.forced and profile.team is None
        for protections in self._protections:
            yield from protections.holds(pod, now, forced)

    def protection_topics(self, pod: Pod) -> list[Topic]:
        """Changes, other than to the pod or a node, that could put it under a protection."""
        return [
            topics.about("namespace", pod.namespace),
            *(t for each in self._protections for t in each.topics(pod)),
        ]

    def standing(self, pod: Pod, now: float) -> Iterator[Hold]:
        """The holds that our own admission does not affect, so they can be checked again before sending."""
        windows = window_holds(pod, self._store, self.rule.profile, self._settings, now)
        return chain(self.protections(pod, now), windows, self._cluster())

    def waits(self, proposal: Proposal, since: float, now: float) -> Iterator[Hold]:
        """`since` is when the violation was first seen. One pass counts all of these as served."""
        if proposal.wait:
            yield proposal.wait
        rule, settle = self.rule, self._guards.settle
        default = settle if rule.balancing else 0.0
        own = rule.wait is not None and (rule.profile.team is None or rule.wait > default)
        wait = (rule.wait or 0.0) if own else default
        if now < since + wait:
            why = (
                f"the {'imbalance' if rule.balancing else 'violation'} is younger than {show_duration(wait)}"
            )
            yield Hold("for" if own else "settle", why, "time", since + wait, blanket=rule.balancing)
        name = proposal.pod.template.workload
        workload = self._store.workloads.get(name)
        if rule.balancing and settle and workload and len(workload.revisions) > 1:
            until = workload.newest + 1 + settle  # Creation times are cut to the second.
            if now < until:
                wakes = (topics.about("workload", name),)
                yield Hold(
                    "settle", "its workload is rolling out", "the rollout ending or pausing", until, wakes
                )

    def budgets(self, pod: Pod, now: float) -> Iterator[Hold]:
        """The holds that come from earlier evictions."""
        accounts = self._accounts
        if (refusal := accounts.refusals.get(pod.uid)) and now < (refusal[0].until or 0):
            yield refusal[0]
        if hold := self.backoff(pod, now):
            yield hold
        if hold := accounts.budgets.hold(pod) or self._unavailable(pod):
            yield hold
        yield from self.limits(pod, now)
        yield from self._rate(now)

    def backoff(self, pod: Pod, now: float) -> Hold | None:
        """Clearing away a finished pod replaces nothing, so it cannot be futile."""
        return None if pod.status.finished else self._accounts.backoffs.hold(pod.template.workload, now)

    def limits(self, pod: Pod, now: float) -> Iterator[Hold]:
        settings, rule = self._settings, self.rule
        limits = [
            ("maxNoOfPodsToEvictTotal", settings.max_total, TOTAL),
            ("maxNoOfPodsToEvictPerNode", settings.max_per_node, ("node", pod.node)),
            ("maxNoOfPodsToEvictPerNamespace", settings.max_per_namespace, ("namespace", pod.namespace)),
            ("evictionLimits", rule.max_per_node, ("rule", rule.name, pod.node)),
        ]
        if rule.profile.team is not None and settings.max_total is not None:
            limits.append(("teamShare", settings.max_total // 2, TEAMS))
        for setting, limit, counter in limits:
            if hold := self._accounts.limits.hold(setting, limit, counter, pod.uid, now):
                yield hold

    def destination(self, proposal: Proposal) -> str | Hold | None:
        """The predicted node; None if the pod may go without one; or the hold for want of one."""
        pod, goal = proposal.pod, proposal.goal
        guarded = self._guards.placement and proposal.motive is Motive.BALANCE
        needs = pod.template.needs
        if guarded and (needs.resource_claims or needs.other_scheduler):
            what = (
                "it has resource claims" if needs.resource_claims else f"{needs.other_scheduler} schedules it"
            )
            return Hold(
                "placement", f"where it would land cannot be judged: {what}", "guards.placement: false"
            )
        required = guarded or proposal.must_fit
        if not required and not self._node_fit and (pod.status.finished or not pod.template.workload):
            return None
        found = self._placement.search(pod, goal, self._node_fit)
        if goal and not found.node and not required and self._node_fit:
            found = self._placement.search(pod, None, self._node_fit)
        if found.node or not (required or self._node_fit):
            return found.node
        return _no_destination("placement" if guarded else "nodeFit", found)

    def _cluster(self) -> Iterator[Hold]:
        index, share = self._store.node_index, self._guards.max_unready_nodes
        total = len(index.by_name) - index.unreadable
        unready, wakes = total - index.ready, (topics.READY_NODES,)
        if index.ready < 2:
            why = "the cluster has fewer than two ready nodes"
            yield Hold("tooFewNodes", why, "a second ready node", wakes=wakes, blanket=True)
        if share and unready > 3 and unready > share.of(total):
            why = f"more than {share} of the nodes are not ready"
            yield Hold("maxUnreadyNodes", why, "nodes turning ready", wakes=wakes, blanket=True)

    def _unavailable(self, pod: Pod) -> Hold | None:
        name, share = pod.template.workload, self._guards.max_unavailable
        workload = self._store.workloads.get(name)
        if not share or not workload or not pod.status.ready or pod.status.finished:
            return None
        size = workload.staying + self._accounts.moves.unreplaced(name)
        down = size - workload.ready
        if down < share.rounded_up(size) or self._store.budgets_of(pod.template):
            return None
        why = f"{down} of its workload's {size} pods are unready, pending or not yet replaced"
        wakes = topics.about("workload", name), topics.about("budgets", pod.namespace)
        return Hold("maxUnavailable", why, "a replica turning ready", wakes=wakes)

    def _rate(self, now: float) -> Iterator[Hold]:
        if not (rate := self._guards.rate):
            return
        buckets = [(self._accounts.rate, 1, "the cluster-wide rate")]
        if self.rule.profile.team is not None:
            buckets.append((self._accounts.team_rate, 2, "the policy resources' half of the rate"))
        for bucket, parts, what in buckets:
            if until := bucket.refills_at(rate.per_second / parts, max(1, rate.burst // parts), now):
                yield Hold("rate", f"{what} is used up", "time", until, blanket=True, in_line=True)


def _no_destination(guard: str, found: Found) -> Hold:
    lifted_by = "a node that has room and " + ("makes things better" if guard == "placement" else "takes it")
    return Hold(guard, f"it has nowhere to go ({found.why_not})", lifted_by, wakes=found.wakes)
