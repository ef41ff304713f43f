"""Predicts the API server's answer from PodDisruptionBudgets, so that no request is wasted."""

from reconciler.cluster import topics
from reconciler.cluster.indexes import Groups
from reconciler.cluster.store import Store
from reconciler.guards.holds import Hold
from reconciler.model.objects import Budget
from reconciler.model.pods import Pod

GUARD = "pdb"


class Budgets:
    def __init__(self, store: Store) -> None:
        self._store = store
        # Our evictions that a budget's status does not show yet.
        self._unshown: Groups[tuple[str, str], str] = Groups()
        self._charged: dict[str, tuple[tuple[str, str], str]] = {}

    def hold(self, pod: Pod) -> Hold | None:
        budgets = self._consulted(pod)
        if not budgets:
            return None
        budget, lifted_by = budgets[0], "the budget reopening"
        name = f"PodDisruptionBudget {budget.name}"
        if len(budgets) > 1:
            why = f"more than one PodDisruptionBudget covers it: {', '.join(sorted(b.name for b in budgets))}"
            lifted_by = "selectors that do not overlap"
        elif self._goes_free(pod, budget):
            return None
        elif not budget.current:
            why = f"the status of {name} is behind its spec"
        elif budget.allowed <= len(self._unshown[budget[:2]]):
            why = f"{name} allows no more disruptions"
        else:
            return None
        return Hold(GUARD, why, lifted_by, wakes=(topics.about("budgets", pod.namespace),))

    def charge(self, pod: Pod) -> None:
        for budget in self._consulted(pod)[:1]:
            if not self._goes_free(pod, budget):
                self._unshown.add(budget[:2], pod.uid)
                self._charged[pod.uid] = budget[:2], pod.name

    def release(self, uid: str) -> bool:
        if charged := self._charged.pop(uid, None):
            self._unshown.discard(charged[0], uid)
        return charged is not None

    def observe(self, budget: Budget) -> None:
        for uid in list(self._unshown[budget[:2]]):
            if self._charged[uid][1] in budget.disrupted:
                self.release(uid)

    def _consulted(self, pod: Pod) -> list[Budget]:
        if pod.status.finished or pod.status.phase == "Pending" or pod.template.marks.request_only:
            return []
        return self._store.budgets_of(pod.template)

    def _goes_free(self, pod: Pod, budget: Budget) -> bool:
        healthy = budget.healthy - len(self._unshown[budget[:2]])
        return not pod.status.ready and (budget.always_allow_unready or healthy >= budget.desired > 0)
