"""Holds the members of a gang, since evicting one of them takes the whole gang down."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

from reconciler.cluster.wakeups import PdbChanged, PodChanged, Wakes
from reconciler.guards import marks
from reconciler.guards.context import GuardContext, Request
from reconciler.guards.gang_counts import other_gangs, stalled_gangs
from reconciler.guards.holds import Hold, Motive
from reconciler.guards.roles import gang_of, is_exempt, templates_of
from reconciler.guards.stalls import behind, lasting
from reconciler.guards.windows import pod_window_holds
from reconciler.model.marks import EVICT
from reconciler.model.pods import Pod
from reconciler.model.roles import Gang

GUARD = "gangs"


def gang_holds(context: GuardContext, request: Request) -> Iterator[Hold]:
    pod = request.pod
    if pod.status.finished or not (gang := gang_of(context.cluster, context.settings, pod.template)):
        return
    if request.motive is Motive.BALANCE and not is_exempt(pod.template):
        # A scheduler's group stops being a gang when the pod is alone in it.
        witness = next(other_members(context, gang, pod), pod)
        why = f"it belongs to the gang {gang.name[:128]}, which is not stopped for balance or preference"
        yield Hold(GUARD, why, f'{EVICT}: "true", or guards.gangs: false', (PodChanged(witness.uid),))
    elif gang.restarts_whole:
        members = (each for each in other_members(context, gang, pod) if not each.leaving)
        if hold := _member_hold(context, members, pod, request.now):
            yield hold


def other_members(context: GuardContext, gang: Gang, pod: Pod) -> Iterator[Pod]:
    members = context.cluster.replicas_of(templates_of(context.cluster, context.settings, gang))
    return (each for each in members if each.uid != pod.uid)


def _member_hold(context: GuardContext, members: Iterable[Pod], victim: Pod, now: float) -> Hold | None:
    """The first hold on another member. Their operator would delete them without asking."""
    own_budgets = context.cluster.pdbs_of(victim.template)
    for member in members:
        opt_outs = marks.opt_out_holds(context, member, now)
        hold = next(
            chain(opt_outs, context.protection_holds(member, now), pod_window_holds(member, now)), None
        )
        if not hold and victim.status.ready and context.cluster.pdbs_of(member.template) != own_budgets:
            hold = context.state.pdbs.hold(member)
        if hold:
            why = f"its gang would be restarted with it, and {member} must stay, as {hold.why}"
            return hold._replace(guard=GUARD, why=why).woken_also_by(PodChanged(member.uid))
    return None


def gang_budget_holds(context: GuardContext, request: Request) -> Iterator[Hold]:
    """The hold on a gang that a PodDisruptionBudget has no room for. The API server counts only one pod."""
    cluster, pod = context.cluster, request.pod
    gang = gang_of(cluster, context.settings, pod.template)
    if not gang or not gang.restarts_whole or not pod.status.ready:
        return
    members = [pod, *other_members(context, gang, pod)]
    covering = [pdb for each in members for pdb in cluster.pdbs_of(each.template)]
    if not covering:
        return
    others, sizes = other_gangs(context, gang), Counter(pdb.name for pdb in covering)
    wakes: Wakes = PdbChanged(gang.namespace), *others.wakes
    for pdb in covering:
        size, limit = sizes[pdb.name], f"PodDisruptionBudget {pdb.name} lets only {pdb.most_down} be down"
        if size > pdb.most_down:
            why = f"its gang would be restarted with it, which takes {size} pods down, and {limit}"
            remedy = "a budget with room for a whole gang, or guards.gangs: false"
            yield lasting(Hold(GUARD, why, "", wakes), remedy)
            return
        if (others.down + 1) * size > pdb.most_down:
            why = f"its gang's {size} pods would be restarted while {others.why_down}, and {limit}"
            hold = Hold(GUARD, why, "a gang turning ready", wakes, transient=True)
            stalls = stalled_gangs(context, gang, request.now)
            yield behind(hold, stalls, pdb.most_down // size - 1, "a looser budget")
            return
