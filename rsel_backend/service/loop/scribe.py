"""Write the verdicts of sheets a slice at a time, so that the loop's other work goes on."""

from rsel_backend.service.actions.verdicts import writing
from rsel_backend.service.loop.resources import Resources
from rsel_backend.service.loop.sync import Reading
from rsel_backend.service.state.sheet_book import Sheet
from rsel_backend.studio.project import Project

SLICE_SECONDS = 2


class Scribe:
    def __init__(self, resources: Resources, project: Project) -> None:
        self._client, self._clock = resources.client, resources.clock
        self._book = resources.store.sheet_book(project)

    def write_some(self, sheets: list[Sheet], reading: Reading) -> None:
        """`reading` was made after the sheets were read."""
        deadline = self._clock() + SLICE_SECONDS
        for _ in writing(self._client, self._book, reading.project.id, sheets, reading.kind, reading.tasks):
            if self._clock() > deadline:
                return
