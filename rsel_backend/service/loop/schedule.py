"""Decide when a project's next round is due.

A round is due when its inputs differ from those of the last round, when the front of the queue is no longer what
people asked for, or when enough labels have changed.
"""

from collections.abc import Callable, Iterator

from rsel_backend.labels.answer import Answer
from rsel_backend.service.loop.planner import Planner
from rsel_backend.service.loop.sync import SyncedProject
from rsel_backend.service.state.records import Checkpoint
from rsel_backend.text import count

# What the log calls each field of `RoundInputs`.
_INPUT_NAMES = {
    "options": "options",
    "merged": "options",
    "kind": "label config",
    "classes": "label config",
    "requests": "suggestions, sample or first slice",
    "views": "embeddings",
    "n_accepted": "accepted labels",
    "pool": "tasks",
    "copies": "near-copies",
}


class Schedule:
    def __init__(self, planner: Planner, clock: Callable[[], float]) -> None:
        self._planner, self._clock = planner, clock
        self.is_asked_for = False  # by the Start Training button
        self._answers: tuple[dict[int, Answer], dict[int, list[str]], set[int]] = {}, {}, set()
        self._answered_at = clock()

    def due_rounds(self, synced: SyncedProject) -> Iterator[str]:
        """Yield the reason for each round that is due. The caller runs and saves one before it asks for the next."""
        if reason := self._reason(synced):
            yield reason
            self.is_asked_for = False
            while self._planner.is_overtaken(synced):  # A sheet was dealt while the round ran.
                yield "a sheet took some of the batch"

    def must_resume(self, synced: SyncedProject) -> bool:
        """Whether the last round must be rebuilt in memory, though no new one is due.

        That is so after a restart or a small change of the config, and once the round's embeddings are loaded again.
        """
        last, planned = self._planner.checkpoint, self._planner.planned
        if last is None or planned is None or planned.kind != synced.kind:
            return last is not None
        return planned.embeddings_key != last.views == self._planner.embeddings_key(synced.kind)

    def _reason(self, synced: SyncedProject) -> str | None:
        planner = self._planner
        if (answers := (planner.labels(synced), planner.claims(synced), planner.unruled(synced))) != self._answers:
            self._answers, self._answered_at = answers, self._clock()
        if self.is_asked_for:
            return "Start Training was pressed"
        if (last := planner.checkpoint) is None:
            return "first batch"
        n_looks = len(synced.ledger.awaited(synced.tasks)) if synced.ledger.plan else synced.n_to_audit
        if n_looks > synced.options.batch_size:
            return None  # Its picks would be stale before anyone got to them.
        if changed := self._changed_inputs(synced, last):
            return f"a change of the {' and the '.join(changed)}"
        if planner.has_new_requests(synced, last) or planner.is_overtaken(synced):
            return "the queue no longer matches the tasks that were asked for, or those that are held back"
        return self._enough_labels(synced, last)

    def _changed_inputs(self, synced: SyncedProject, last: Checkpoint) -> list[str]:
        # In this order, a job that finishes in between cannot make an unfinished value pass for a final one.
        unsettled, now = self._planner.unsettled_inputs(), self._planner.inputs(synced)
        changed = {name for name, value in now._asdict().items() if value != getattr(last, name)} - unsettled
        if set(now.classes) <= set(last.classes):  # Only a class that is added needs new picks.
            changed.discard("classes")
        if not last.copies:  # With no copies, it makes no difference whether they are merged.
            changed.discard("merged")
        if synced.ledger.plan and last.budget_start is not None:  # A plan ignores the budget that the round kept to.
            changed.add("options")
        return sorted({_INPUT_NAMES[name] for name in changed})

    def _enough_labels(self, synced: SyncedProject, last: Checkpoint) -> str | None:
        """A batch's worth is enough. Fewer are enough if no more are expected soon."""
        planner, (labels, claims, unruled) = self._planner, self._answers
        changed = unruled | {task for task, _ in labels.items() ^ planner.labels_of(last, synced.kind).items()}
        changed |= {task for task in {*claims, *last.claims} if claims.get(task) != last.claims.get(task)}
        if last.round.picks and not planner.open_picks(synced):
            return "the batch is done"
        if not changed:
            return None
        is_quiet = self._clock() - self._answered_at >= synced.options.quiet_seconds
        is_budget_spent = bool(last.round.picks) and planner.budget_left(synced) == 0
        is_enough = len(changed) >= synced.options.batch_size or is_quiet or is_budget_spent
        return count(len(changed), "new label") if is_enough else None
