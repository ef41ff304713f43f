"""Maps a change to the scopes that it can affect: by triggers, and by what holds wait for."""

from collections.abc import Callable, Iterable, Iterator

from reconciler.cluster import topics
from reconciler.cluster.changes import Change, Field
from reconciler.cluster.store import Store
from reconciler.cluster.topics import Topic
from reconciler.engine.findings import Findings
from reconciler.engine.worker import Key, Worker
from reconciler.model.pods import BOOKED, Pod
from reconciler.strategies.base import Scope

MAX_WISH_CHECKS = 100_000  # Beyond this many, waking every wisher stalls less than asking each.

_FREES_ROOM = {Field.POD_REMOVED, Field.POD_PHASE, Field.POD_REQUESTS}
_MOVES_PEERS = {*_FREES_ROOM, Field.POD_BOUND, Field.POD_LEAVING, Field.POD_LABELS, Field.POD_RULES}
_CHANGES_WORKLOAD = {Field.POD_CREATED, Field.POD_REMOVED, Field.POD_READY, Field.POD_PHASE, Field.POD_OWNERS}
_CHANGES_READY_NODES = {Field.NODE_ADDED, Field.NODE_REMOVED, Field.NODE_READY, Field.NODE_MARKS}

Route = tuple[Worker, Callable[[Change], Iterable[Scope]]]


class Router:
    def __init__(self, store: Store, findings: Findings) -> None:
        self._store, self._findings = store, findings
        self._routes: dict[tuple[Field, str | None], list[Route]] = {}
        self.changed_nodes: set[str] = set()  # Changed, or gained room, since wishes were last tried.

    def set_workers(self, workers: Iterable[Worker]) -> None:
        self._routes = {}
        for worker in workers:
            for field, scopes in worker.strategy.triggers():
                # A team's instance hears only of its own pods, however many teams there are.
                team = worker.rule.profile.team if field.name.startswith("POD") else None
                self._routes.setdefault((field, team), []).append((worker, scopes))

    def triggered(self, change: Change) -> Iterator[tuple[Key, Field]]:
        latest = change.latest
        teams = (None, latest.template.namespace) if type(latest) is Pod else (None,)
        asked: set[Route] = set()
        for field in change.fields:
            for team in teams:
                for route in self._routes.get((field, team), ()):
                    if route not in asked:
                        asked.add(route)
                        for scope in route[1](change):
                            yield (route[0], scope), field

    def woken(self, change: Change, running: Callable[[Key], bool]) -> list[Key]:
        findings = self._findings
        if not findings.waiters:
            return []
        if type(change.latest) is not Pod:
            return self.waiting_for(self._other_topics(change))
        pod: Pod = change.latest
        holders = findings.waiters[topics.about("held on", pod.node)]
        holding = [key for key in holders if pod.uid in findings.of(key).holds or running(key)]
        return holding + self.waiting_for(self._pod_topics(change))

    def waiting_for(self, wanted: Iterable[Topic]) -> list[Key]:
        return [key for topic in wanted for key in self._findings.waiters[topic]]

    def granted(self) -> list[Key]:
        store, wishes = self._store, self._findings.wishes
        changed = [
            (store.nodes[name], store.load(name).taken) for name in self.changed_nodes if name in store.nodes
        ]
        self.changed_nodes.clear()
        if len(changed) * len(wishes) > MAX_WISH_CHECKS:
            return self.waiting_for(wishes)
        return self.waiting_for(
            {wish for node, taken in changed for wish in wishes if wish.granted_by(node, taken)}
        )

    def _pod_topics(self, change: Change) -> Iterator[Topic]:
        pod: Pod = change.latest
        fields = change.fields
        if not _MOVES_PEERS.isdisjoint(fields):
            yield from (topics.about("peers", pod.namespace), topics.about("pods on", pod.node))
            if pod.node and not _FREES_ROOM.isdisjoint(fields):
                self._offer(pod.node)
            if change.old and not change.old.node:
                yield topics.UNSCHEDULED
        if pod.presence is BOOKED:
            return
        # A ready pod that starts to leave cannot lift a hold, and a big workload has many waiters.
        if not _CHANGES_WORKLOAD.isdisjoint(fields) or (Field.POD_LEAVING in fields and not pod.status.ready):
            for side in change.sides:
                yield topics.about("workload", side.template.workload)
                yield from (topics.about("owner", owner) for owner in side.template.owners)

    def _other_topics(self, change: Change) -> list[Topic]:
        latest = change.latest
        match change.fields[0]:
            case Field.NAMESPACE:
                return [topics.about("namespace", latest.name), topics.ANY_NAMESPACE]
            case Field.BUDGET:
                return [topics.about("budgets", latest.namespace)]
            case Field.CLAIM:
                return [topics.about("claims", latest.namespace)]
            case Field.VOLUME:
                return [topics.VOLUMES]
            case Field.PRIORITY_CLASS:
                return [topics.PRIORITY_CLASSES]
            case Field.USAGE:
                return []
        self._offer(latest.name)
        wanted = [topics.about("node", latest.name), topics.ANY_NODE_CHANGE]
        if Field.NODE_MARKS in change.fields:
            wanted.append(topics.about("held on", latest.name))
        return wanted if _CHANGES_READY_NODES.isdisjoint(change.fields) else [*wanted, topics.READY_NODES]

    def _offer(self, node: str) -> None:
        if self._findings.wishes:
            self.changed_nodes.add(node)
