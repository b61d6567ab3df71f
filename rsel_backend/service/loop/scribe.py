"""Bring Label Studio into line with the sheets that were confirmed or undone."""

from collections.abc import Callable, Iterator
from functools import partial

from rsel_backend.service.loop.resources import Resources
from rsel_backend.service.loop.sync import Reading
from rsel_backend.service.state.prelabels import checksum
from rsel_backend.service.state.sheet_book import Sheet
from rsel_backend.studio.annotations import from_sheet
from rsel_backend.studio.form import NoLabel
from rsel_backend.studio.project import Project
from rsel_backend.studio.tasks import drafted_tasks
from rsel_backend.studio.verdicts import remove_verdict, write_verdict

SLICE_SECONDS = 2


class Scribe:
    """It works from what Label Studio has, so a crash at any point neither loses a verdict nor doubles one."""

    def __init__(self, resources: Resources, project: Project) -> None:
        self._client, self._clock = resources.client, resources.clock
        self._book = resources.store.sheet_book(project)

    def write_some(self, sheets: list[Sheet], reading: Reading) -> None:
        """`reading` was made after the sheets were read."""
        deadline, drafted = self._clock() + SLICE_SECONDS, drafted_tasks(self._client, reading.project.id)
        for sheet in sheets:
            for change in self._changes(sheet, reading, drafted):
                change()
                if self._clock() > deadline:
                    return
            self._book.mark_written(sheet)

    def _changes(self, sheet: Sheet, reading: Reading, drafted: set[int]) -> Iterator[Callable[[], None]]:
        kind = reading.kind
        for task, slot in sheet.slots.items():
            if slot.decoy or (found := reading.tasks.get(task)) is None or task in drafted:
                continue
            claim, own = slot.verdict, [vote for vote in found.votes if vote.sheet == sheet.id]
            wrong = [vote for vote in own if claim is None or not kind.claims.holds(claim, vote.answer)]
            for vote in wrong:
                yield partial(remove_verdict, self._client, vote.annotation)
            wanted = None if claim is None else kind.claims.settled(claim, found.answer)
            # Whoever has answered or skipped it since the sheet was dealt has looked more closely.
            overtaken = len(found.votes) - len(own) != slot.n_votes or found.no_label is NoLabel.SKIPPED
            if wanted is None or overtaken or checksum(found.image) != slot.image or kind.no_label(wanted):
                continue
            if wrong == own:
                result, key = (
                    from_sheet(wanted, kind, sheet.id, slot.n_votes > 0),
                    f"{sheet.id} {task} {sheet.revision}",
                )
                yield partial(write_verdict, self._client, task, result, sheet.person, key)
