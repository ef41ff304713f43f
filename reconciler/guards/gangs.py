"""Holds the members of a gang, since evicting one of them takes the whole gang down."""

from collections.abc import Iterator

from reconciler.cluster.wakeups import PodChanged
from reconciler.guards import marks
from reconciler.guards.context import GuardContext, Request
from reconciler.guards.holds import Hold, Motive
from reconciler.guards.roles import gang_of, templates_of
from reconciler.model.marks import EVICT
from reconciler.model.pods import Pod
from reconciler.model.roles import Gang

GUARD = "gangs"


def gang_holds(context: GuardContext, request: Request) -> Iterator[Hold]:
    pod = request.pod
    if pod.status.finished or not (gang := gang_of(context.cluster, context.settings, pod.template)):
        return
    if request.motive is Motive.BALANCE:
        # A scheduler's group stops being a gang when the pod is alone in it.
        witness = next(other_members(context, gang, pod), pod)
        why = f"it belongs to the gang {gang.name[:128]}, which is not stopped for balance or preference"
        yield Hold(GUARD, why, f'{EVICT}: "true", or guards.gangs: false', (PodChanged(witness.uid),))
    elif gang.restarts_whole and pod.status.ready:
        for member in other_members(context, gang, pod):
            if not member.leaving and (hold := _member_hold(context, member, pod, request.now)):
                why = f"its gang would be restarted with it, and {member} must stay, as {hold.why}"
                yield hold._replace(guard=GUARD, why=why).woken_also_by(PodChanged(member.uid))
                return


def other_members(context: GuardContext, gang: Gang, pod: Pod) -> Iterator[Pod]:
    members = context.cluster.replicas_of(templates_of(context.cluster, context.settings, gang))
    return (each for each in members if each.uid != pod.uid)


def _member_hold(context: GuardContext, member: Pod, victim: Pod, now: float) -> Hold | None:
    """The mark or the budget that forbids a member's deletion. Its operator would ask neither."""
    if hold := next(marks.opt_out_holds(context, member, now), None):
        return hold
    shares_budget = context.cluster.pdbs_of(member.template) == context.cluster.pdbs_of(victim.template)
    return None if shares_budget else context.state.pdbs.hold(member)
