"""Make the stream serve each task that is owed a look, to somebody else if possible.

Each pass compares what is owed with what Label Studio has, and writes the differences. It therefore carries on after
a restart or an error at any point. The generators here yield after each write.
"""

from collections.abc import Iterator
from functools import partial

from rsel_backend.service.actions.looks import close_reopened, retire_copies
from rsel_backend.service.loop.presence import IDLE_SECONDS, Assignment, Presence
from rsel_backend.service.loop.publisher import Publisher
from rsel_backend.service.loop.resources import Resources
from rsel_backend.service.loop.sync import Sync, SyncedProject, Wake
from rsel_backend.service.state.reopened import ReopenedTasks
from rsel_backend.studio.looks import LookWriter, overlap_for_one_more
from rsel_backend.studio.queue import blinded
from rsel_backend.studio.turns import TemporaryCopy

SLICE_SECONDS = 2
# More copies would clutter Label Studio's table.
MOST_COPIES = 20
# A copy is served this many places after its original's, so that other tasks come between a person's two looks.
COPY_DELAY = 10
# Submitting a deleted task shows an error, so a copy that is no longer needed stays for this long, out of the stream.
GRACE_SECONDS = 60


class SecondLooks:
    def __init__(self, resources: Resources, sync: Sync, publisher: Publisher) -> None:
        self._client, self._database, self._clock = resources.client, resources.store.database, resources.clock
        self._sync, self._publisher = sync, publisher
        self._book = resources.store.audit_book(sync.project)
        self._presence = Presence(resources.clock)
        self._at_front: dict[tuple[int, int], float] = {}  # by task and number of annotations, since when
        self._unneeded: dict[int, float] = {}  # by copy, since when
        self._served: SyncedProject | None = None
        self.is_in_use = False
        """Whether the project may have copies or reopened tasks."""

    def serve(self, synced: SyncedProject, *, is_outpaced: bool = False) -> bool:
        """Write for a few seconds, and return whether anything changed. The pre-labels must be hidden already."""
        if synced is self._served:
            return False
        self.is_in_use |= bool(synced.owed or synced.temporary)
        self._presence.follow(synced.last_turns)
        deadline, has_changed = self._clock() + SLICE_SECONDS, False
        for _ in self._writes(synced, is_outpaced):
            has_changed = True
            if self._clock() > deadline:
                break
        self._served = synced
        if has_changed:
            self._sync.ask(Wake.CHANGES)
        return has_changed

    def _writes(self, synced: SyncedProject, is_outpaced: bool) -> Iterator[None]:
        writer, reopened = LookWriter(self._client, synced.project), ReopenedTasks(self._database, synced.project)
        assign = partial(self._presence.assign, team=synced.ledger.team, is_outpaced=is_outpaced)
        assignments = {task: assign(synced.turns[task], synced.tasks[task].consensus) for task in synced.owed}
        skipped = {task for task, each in assignments.items() if each.is_skipped}
        if skipped != synced.ledger.skipped_by_all:
            self._book.set_skipped(skipped)
            yield
        copies, spent = self._sort_copies(synced)
        if spent:
            self._retire(writer, synced, spent)
            yield
        for copy in (each for each in self._unneeded if each not in spent and not synced.temporary[each].finished):
            writer.finish(copy)
            yield
        # What such a task still needs is known only once it has been read again.
        answered = {copy.original for copy in spent.values() if copy.answers}
        assignments = {task: assignment for task, assignment in assignments.items() if task not in answered}
        own_overlaps = reopened.own_overlaps()
        to_close = {task: own for task, own in own_overlaps.items() if task not in assignments or task in copies}
        yield from close_reopened(writer, reopened, to_close, synced.turns)
        n_locks = self._abandoned_locks(synced, [task for task in assignments if task not in skipped])
        n_free = MOST_COPIES - len(copies.keys() - skipped)
        for task, assignment in assignments.items():
            if task in copies:
                yield from self._steer_copy(writer, synced, copies[task], assignment, n_locks.get(task, 0))
            elif assignment.needs_copy and n_free > 0:
                n_free -= 1
                self._create_copy(writer, synced, task, assignment)
                yield
            else:
                turns = synced.turns[task]
                own = own_overlaps.get(task, turns.overlap)
                least = overlap_for_one_more(synced.project, (turn.is_skip for turn in turns.taken))
                if (overlap := max(own, least + n_locks.get(task, 0))) != turns.overlap or synced.tasks[task].finished:
                    reopened.add(task, own)
                    writer.reopen(task, overlap)
                    yield

    def _sort_copies(self, synced: SyncedProject) -> tuple[dict[int, int], dict[int, TemporaryCopy]]:
        """Return the id of the copy that each owed task keeps, and the copies to delete now."""
        kept, spent, unneeded, now = {}, {}, {}, self._clock()
        for task, copy in synced.temporary.items():
            original = synced.tasks.get(copy.original)
            if copy.answers or original is None or original.image != copy.image or copy.original in kept:
                spent[task] = copy
            elif copy.original in synced.owed:
                kept[copy.original] = task
            else:
                unneeded[task] = self._unneeded.get(task, now)
                if now - unneeded[task] >= GRACE_SECONDS:
                    spent[task] = copy
        self._unneeded = unneeded
        return kept, spent

    def _abandoned_locks(self, synced: SyncedProject, awaited: list[int]) -> dict[int, int]:
        """Say how many locks to allow for on each task that has been at the front of the queue for too long.

        Label Studio locks a task for a day when it serves it, even if the person then walks away. A person holds one
        lock, so the tasks that are held in that way end up as the first few.
        """
        now, n_people = self._clock(), len(self._presence) + 1  # Somebody may not have answered anything yet.
        front = [(task, len(synced.turns[task].taken)) for task in awaited[:n_people]]
        self._at_front = {each: self._at_front.get(each, now) for each in front}
        return {task: min(int((now - since) // IDLE_SECONDS), n_people) for (task, _), since in self._at_front.items()}

    def _retire(self, writer: LookWriter, synced: SyncedProject, spent: dict[int, TemporaryCopy]) -> None:
        originals = {copy.original for copy in spent.values() if copy.original in synced.tasks}
        if are_gone := retire_copies(writer, spent, {task: synced.tasks[task].image for task in originals}):
            self._sync.forget_copies(spent)
            self._publisher.forget(spent)
        if not are_gone or synced.project.deals_overlap:
            self._sync.ask(Wake.EVERYTHING)

    def _create_copy(self, writer: LookWriter, synced: SyncedProject, task: int, assignment: Assignment) -> None:
        if copy := writer.create_copy(task, overlap_for_one_more(synced.project, [True] * len(assignment.barred))):
            for person in assignment.barred:
                writer.bar(copy, person)
            self._queue(synced, copy, task)

    def _steer_copy(
        self, writer: LookWriter, synced: SyncedProject, copy: int, assignment: Assignment, n_locks: int
    ) -> Iterator[None]:
        """Steer a copy to whoever should have it now. It is not replaced, because someone may have it open."""
        found = synced.temporary[copy]
        for person in found.bars.keys() - assignment.barred:
            writer.lift(found.bars[person])
            yield
        for person in assignment.barred - found.bars.keys():
            if writer.bar(copy, person):
                yield
        skips = (bool(each.get("was_cancelled")) for each in found.annotations)
        if (overlap := overlap_for_one_more(synced.project, skips) + n_locks) != found.overlap or found.finished:
            writer.reopen(copy, overlap)
            yield
        if self._queue(synced, copy, found.original):
            yield

    def _queue(self, synced: SyncedProject, copy: int, task: int) -> bool:
        """Give a copy its blank form or its draft in the current version, and return whether that took a write."""
        predictions, look = self._publisher.predictions(synced), synced.owed[task]
        wanted = blinded(look._replace(rank=look.rank + COPY_DELAY), None)
        if wanted is None or predictions.current.get(copy) == wanted:
            return False
        predictions.write(copy, wanted)
        return True
