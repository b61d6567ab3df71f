"""Decide how many looks a proof keeps in the queue, so that a quick team does not run out of them.

Label Studio serves ordinary tasks once the looks are gone. Such answers prove nothing, and each slip among them takes
two more looks to settle, so a team that is often served those would never finish.
"""

from collections.abc import Collection

from rsel_backend.service.loop.sync import SyncedProject

MOST_EXTRA = 200
# The extra looks shrink by this factor whenever the team has not run out since the plan last asked.
DECAY = 0.9


class LookSupply:
    def __init__(self) -> None:
        self._unasked: set[int] = set()  # the tasks that had no answer and were owed no look, when the plan last asked
        self._extra = 0

    def size(self, synced: SyncedProject) -> int:
        """A batch, and twice as many more as the answers that nobody asked for."""
        return synced.options.batch_size + self._needed(synced)

    def is_outpaced(self, synced: SyncedProject) -> bool:
        return self._needed(synced) > 0

    def note_asked(self, synced: SyncedProject, asked: Collection[int]) -> None:
        self._extra = int(DECAY * self._needed(synced))
        self._unasked = {task for task, each in synced.tasks.items() if each.untouched} - {*synced.owed, *asked}

    def _needed(self, synced: SyncedProject) -> int:
        votes = (vote for task in self._unasked & synced.tasks.keys() for vote in synced.tasks[task].votes[:1])
        return min(max(2 * sum(not (vote.sheet or vote.imported) for vote in votes), self._extra), MOST_EXTRA)
