"""Keeps the record of past moves in memory. Nothing is decided from it."""

import math
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterable
from itertools import islice
from operator import attrgetter

from reconciler.cluster.store import Store
from reconciler.cluster.view import ClusterView
from reconciler.disruption.command import Command
from reconciler.disruption.eviction import Eviction
from reconciler.disruption.moves import Move, Outcome
from reconciler.disruption.replacements import REPLACEMENT_TIMEOUT
from reconciler.disruption.steps.evict import Evict
from reconciler.disruption.steps.surge import Surge
from reconciler.guards.replicas import expects_replacement
from reconciler.model.owners import system_of
from reconciler.model.pods import Pod
from reconciler.model.workloads import workload_of
from reconciler.report.history import FOLLOWED_FOR, LONGEST_TEXT, MOST_MOVES, NOT_REPLACED, PastMove

MOST_PENDING = 200  # Of the evictions that have a reply, and again of those that have none.
NO_REPLY = "no reply yet"
AT_ONCE = 2.0  # A ReplicaSet replaces an evicted pod within about this time.

_CREATED = attrgetter("created")


class History:
    """The latest moves. News of one can come in any order, and from an earlier leader."""

    def __init__(self) -> None:
        self.version = 0
        self._moves: dict[str, PastMove] = {}  # By the pod's UID.
        self._early: dict[str, PastMove] = {}  # Landings of pods that are not known to be evicted yet.
        self._unsaved: deque[str] = deque(maxlen=MOST_PENDING)  # The evictions that the record lacks.
        self._called_off: deque[str] = deque(maxlen=MOST_MOVES)  # Released pods, until they are put back.
        # What the engine has made of moves with `guessed` replacements.
        self._guesses: dict[str, PastMove] = {}

    def moves(self) -> list[PastMove]:
        return sorted(self._moves.values(), key=lambda move: move.at)

    def evicted(self, command: Command, step: Eviction, now: float) -> None:
        move = _of_eviction(command, step, now)
        self._unsaved.append(move.uid)
        early = self._early.pop(move.uid, None)
        self._put(move.over(early) if early else move)

    def called_off(self, command: Command, step: Eviction, why: str, now: float) -> None:
        move, steps = _of_step(command, step, now), " ".join(step.steps).removesuffix(f" {Evict.name}")
        self._early.pop(move.uid, None)
        if step.route.surge:
            self._called_off.append(move.uid)
        # It gets a key of its own, since the pod stays and may be moved again.
        self._put(
            move._replace(
                uid=f"{move.uid}@{now}", steps=steps, outcome=Outcome.UNDONE.value, why=why[:LONGEST_TEXT]
            )
        )

    def put_back(self, pod: Pod, strategy: str, now: float) -> None:
        """Record the undoing of a surge, unless this leader has called it off and so recorded it."""
        if pod.uid in self._called_off:
            self._called_off.remove(pod.uid)
            return
        move = PastMove(
            f"{pod.uid}@{now}", round(now, 3), pod.namespace, pod.name, workload_of(pod), pod.node
        )
        why = "an earlier leader had released it"
        self._put(move._replace(strategy=strategy, steps=Surge.name, outcome=Outcome.UNDONE.value, why=why))

    def landed(self, move: Move, replacement: Pod) -> None:
        self._told(move, replacement=replacement.name, replacement_uid=replacement.uid, landed=move.landed)

    def judged(self, move: Move, outcome: Outcome) -> None:
        self._told(move, outcome=outcome.value, why=move.futile_because[:LONGEST_TEXT])

    def excused(self, move: Move) -> None:
        self._told(move, outcome=NOT_REPLACED, why="its workload needed no replacement")

    def merge(self, stored: Iterable[PastMove]) -> None:
        """Add what another leader has written. Where both know a thing, the stored one is the later."""
        for move in stored:
            known = self._moves.get(move.uid)
            move = move.over(known) if known else move
            early = self._early.pop(move.uid, None)
            agrees = early and move.replacement_uid in ("", early.replacement_uid or move.replacement_uid)
            self._put(early.over(move) if early and agrees else move)

    def pending(self, evicting: Iterable[Command], now: float) -> list[PastMove]:
        """What the record would lack if this process died now, the evictions that have no reply included."""
        unsaved = [move for uid in self._unsaved if (move := self._moves.get(uid))]
        sent = islice(evicting, MOST_PENDING)
        return unsaved + [_of_eviction(each, each.eviction, now)._replace(why=NO_REPLY) for each in sent]

    def adopt(self, pending: Iterable[PastMove], store: Store, cluster: ClusterView) -> None:
        """Add what a leader that died had pending. An eviction with no reply needs a sign of its effect."""
        for move in sorted(pending, key=lambda move: move.why == NO_REPLY):
            if known := self._moves.get(move.uid):
                if move.why != NO_REPLY:
                    self._put(known.over(move))
            elif move.why != NO_REPLY or self._took_effect(move, store, cluster):
                self.merge([move._replace(why="") if move.why == NO_REPLY else move])
                self._unsaved.append(move.uid)

    def saved(self, moves: Iterable[PastMove]) -> None:
        """Take note that the record has these."""
        for uid in set(self._unsaved).intersection(move.uid for move in moves):
            self._unsaved.remove(uid)

    def find_landings(self, followed: Iterable[Move], cluster: ClusterView, now: float) -> None:
        """Pair the moves whose landing nobody saw with their workloads' new pods, oldest first.

        That is a move whose replacement was late, or came while there was no leader.
        """
        watched = {move.uid: move.replacement for move in followed if not (move.landed or move.guessed)}
        unlanded = [
            move
            for move in self._moves.values()
            if not move.replacement
            and (now < move.at + FOLLOWED_FOR or move.uid in self._guesses)
            and move.outcome not in (NOT_REPLACED, Outcome.UNDONE)
            and move.uid not in watched
        ]
        known = (*self._moves.values(), *self._early.values()) if unlanded else ()
        taken = {*watched.values(), *(move.replacement_uid for move in known)}
        unclaimed: dict[str, list[Pod]] = {}  # By workload, oldest first.
        for move in sorted(unlanded, key=lambda move: move.at):
            if move.workload not in unclaimed:
                siblings = cluster.pods_of(cluster.templates.by_workload[move.workload])
                unclaimed[move.workload] = sorted(
                    (pod for pod in siblings if pod.uid not in taken), key=_CREATED
                )
            if (pod := _claim(unclaimed[move.workload], move)) and pod.node:
                self._update(move.uid, replacement=pod.name, replacement_uid=pod.uid, landed=pod.node)
        self._settle_guesses(now)

    def _told(self, move: Move, **news: str) -> None:
        """Take the engine's word on a move, unless it follows another pod than the real replacement."""
        known = self._moves.get(move.uid)
        if move.guessed:
            guess = self._guesses.get(move.uid, PastMove(move.uid, move.at))
            self._guesses[move.uid] = guess._replace(**{**news, "landed": move.landed})  # type: ignore[arg-type]
        elif not known or known.replacement_uid in ("", move.replacement):
            self._update(move.uid, **news)

    def _settle_guesses(self, now: float) -> None:
        """Keep the outcomes that were judged by the right node."""
        for uid, guess in list(self._guesses.items()):
            known = self._moves.get(uid)
            if known and guess.outcome and not known.outcome and known.landed == guess.landed:
                self._update(uid, outcome=guess.outcome, why=guess.why)
            if (known and known.landed) or now >= guess.at + FOLLOWED_FOR:
                del self._guesses[uid]

    def _took_effect(self, move: PastMove, store: Store, cluster: ClusterView) -> bool:
        """Whether the pod is being evicted, or is gone and was replaced at that very time.

        The pod is read from the store, since in `cluster` our own decisions show it as leaving too.
        """
        if pod := store.pods.get(move.uid):
            return pod.leaving and any(
                each.reason == "EvictionByEvictionAPI" for each in pod.status.conditions
            )
        start = move.at - AT_ONCE
        others = [
            each for each in self._moves.values() if each.workload == move.workload and each.at >= start
        ]
        siblings = cluster.pods_of(cluster.templates.by_workload[move.workload])
        return sum(math.floor(start) <= pod.created <= move.at + AT_ONCE for pod in siblings) > len(others)

    def _update(self, uid: str, **news: str) -> None:
        if known := self._moves.get(uid):
            self._put(known._replace(**news))  # type: ignore[arg-type]
        else:
            self._early[uid] = self._early.get(uid, PastMove(uid, 0.0))._replace(**news)  # type: ignore[arg-type]
            if len(self._early) > MOST_MOVES:
                del self._early[next(iter(self._early))]

    def _put(self, move: PastMove) -> None:
        if self._moves.get(move.uid) != move:
            self._moves[move.uid] = move
            self.version += 1
        if len(self._moves) > MOST_MOVES * 1.1:
            self._moves = {each.uid: each for each in self.moves()[-MOST_MOVES:]}


def _claim(pods: list[Pod], move: PastMove) -> Pod | None:
    """Take out the first pod that was created soon after the move. A StatefulSet's has the victim's name."""
    seen_late = move.outcome == Outcome.FUTILE
    latest = math.inf if seen_late else move.at + REPLACEMENT_TIMEOUT
    named = system_of(move.workload).stable_names
    # An eviction is recorded at its reply, which can come after the replacement's creation.
    for place in range(
        bisect_left(pods, math.floor(move.at - 1), key=_CREATED), bisect_right(pods, latest, key=_CREATED)
    ):
        if pods[place].uid != move.uid and (not named or pods[place].name == move.pod):
            return pods.pop(place)
    return None


def _of_eviction(command: Command, step: Eviction, now: float) -> PastMove:
    replaced = expects_replacement(command.owner.guards.context, step.pod)
    return _of_step(command, step, now)._replace(outcome="" if replaced else NOT_REPLACED)


def _of_step(command: Command, step: Eviction, now: float) -> PastMove:
    pod, owner = step.pod, command.owner
    return PastMove(
        uid=pod.uid,
        at=round(now, 3),
        namespace=pod.namespace,
        pod=pod.name,
        workload=workload_of(pod),
        node=pod.node,
        profile=owner.profile,
        strategy=owner.name,
        id=owner.id,
        reason=step.reason[:LONGEST_TEXT],
        trigger=str(command.cause.trigger),
        steps=" ".join(step.steps),
        predicted=step.destination or "",
    )
