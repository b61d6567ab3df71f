"""The routes that create sheets and take their verdicts, which the worker then writes to Label Studio."""

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, Field

from rsel_backend.errors import InputError
from rsel_backend.kinds.kind import Kind, Use
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.actions.team_report import names_of
from rsel_backend.service.loop.sync import Wake
from rsel_backend.service.loop.worker import Worker
from rsel_backend.service.state.sheet_book import Sheet, SheetBook, Slot, Taken
from rsel_backend.service.web.dashboard.findings import CARDS_PER_GROUP
from rsel_backend.service.web.dashboard.project_view import Conditions, ProjectView, view_of
from rsel_backend.service.web.guard import LinkHolder
from rsel_backend.service.web.login import People
from rsel_backend.service.web.responses import Json
from rsel_backend.service.web.sheets.replies import dispute_sheet, new_sheet, open_state, save_state
from rsel_backend.service.web.sheets.selection import SHEET_SIZE, Purpose, SheetSelector
from rsel_backend.studio.verdicts import list_people

MOST_NAMED_SHEETS = 500
NOT_YOURS = "Since this page was opened, someone else has logged in. Open your own link again."


class Reader(BaseModel):
    reader: str = Field(min_length=1, max_length=64)  # names one tab of a browser


class SheetRequest(Reader):
    opened_for: int | None = None  # the person who was logged in when the page was loaded
    purpose: Purpose = Purpose.PRELABELS
    tasks: list[int] = Field([], max_length=CARDS_PER_GROUP)  # of the group
    besides: list[str] = Field([], max_length=MOST_NAMED_SHEETS)  # the sheets that the page has had
    where: Conditions = []


class Hold(BaseModel):
    reader: str | None = Field(None, max_length=64)  # Without it, the hold is not renewed.


class Release(Reader):
    keep: list[str] = Field([], max_length=MOST_NAMED_SHEETS)


class Revision(BaseModel):
    revision: int | None = Field(None, ge=1, lt=2**31)  # The page counts its confirmations and undos.


class Verdicts(Revision):
    labels: dict[int, str] = Field(max_length=SHEET_SIZE)
    queued: list[int] = Field([], max_length=SHEET_SIZE)


def add_sheets(router: APIRouter, worker: Worker, people: People, studio_url: str) -> None:
    resources = worker.resources

    def opened(project_id: int) -> tuple[ProjectView, Kind, SheetBook]:
        if (view := view_of(worker, project_id)).kind is None:
            raise HTTPException(503, "The backend is still reading this project.")
        if Use.REVIEW in view.kind.refusals:
            raise HTTPException(409, f"There are no sheets here: {view.kind.refusals[Use.REVIEW]}.")
        return view, view.kind, resources.store.sheet_book(view.project)

    def own_sheet(book: SheetBook, sheet_id: str, holder: str) -> Sheet:
        if (sheet := book.sheet(sheet_id)) is None:
            raise HTTPException(410, "The backend no longer has it.")
        if sheet.person != people.last_known(holder).id:
            raise HTTPException(403, NOT_YOURS)
        return sheet

    @router.post("/sheets")
    def post_sheet(project_id: int, body: SheetRequest, holder: LinkHolder) -> Json | None:
        view, kind, book = opened(project_id)
        if body.opened_for not in (None, person := people.current(holder).id):
            raise HTTPException(403, NOT_YOURS)
        selector = SheetSelector(view, resources.store.rounds(view.project), book.verdicts() if kind.aspects else [])
        purpose = Purpose.DISPUTES if body.purpose is Purpose.INCOMPLETE and not kind.aspects else body.purpose
        chooser, of_disputes = selector.chooser(purpose, body.tasks), purpose is Purpose.DISPUTES
        outside = view.tasks.keys() - view.sliced(body.where).tasks.keys()

        def choose(taken: Taken) -> dict[int, Slot]:
            return chooser(taken._replace(seen=taken.seen | outside))

        # Anybody else may yet be asked for a blind look at these images, and so must not see the answers.
        if of_disputes and str(person) not in resources.store.audit_book(view.project).team().reviewers:
            return None
        names = names_of(list_people(resources.client) if of_disputes else [])
        untouched = {task for task, found in view.tasks.items() if found.untouched}
        again, studio = bool(kind.aspects), {"studio": f"{studio_url}/projects/{project_id}/data"}
        if sheet := book.create(
            person, body.reader, choose, untouched, again=again, besides=body.besides, of_disputes=of_disputes
        ):
            if of_disputes:
                return dispute_sheet(view, kind, sheet, names) | studio
            return new_sheet(view, kind, selector, purpose, sheet, resources.store.examples(view.project)) | studio
        if view.round is None and purpose not in (Purpose.GROUP, Purpose.DISPUTES):  # as after a change of the classes
            raise HTTPException(503, "The model is learning from the labels, and the images follow when it is done.")
        return None

    @router.post("/sheets/release")
    def post_release(project_id: int, body: Release) -> None:
        opened(project_id)[2].release(body.reader, body.keep)

    @router.post("/sheets/{sheet_id}/hold")
    def post_hold(project_id: int, sheet_id: str, body: Hold, holder: LinkHolder) -> Json:
        view, kind, book = opened(project_id)
        own_sheet(book, sheet_id, holder)
        return open_state(view, kind, book.hold(sheet_id, body.reader, kind.claims))

    @router.post("/sheets/{sheet_id}/confirm")
    def post_confirm(project_id: int, sheet_id: str, body: Verdicts, holder: LinkHolder) -> Json:
        _, kind, book = opened(project_id)
        if (sheet := own_sheet(book, sheet_id, holder)).has_had(body.revision, confirmed=True):
            return save_state(sheet)
        if set(body.labels.values()) - set(sheet.claims(kind.claims).options()):  # it may have been added just now
            kind = ProjectContext(resources.settings, resources.client, project_id).kind
        # An image that was shown under a class which has since been removed cannot be corrected, and is left out.
        options = set((claims := sheet.claims(kind.claims)).options())
        outdated = {
            task
            for task, slot in sheet.slots.items()
            if slot.shown and not sheet.of_disputes and claims.subject(slot.shown) not in options
        }
        if unlisted := {name for task, name in body.labels.items() if task not in outdated} - options:
            raise InputError(f"the project has no class {min(unlisted)!r}: give those images another")
        sheet = book.confirm(sheet_id, body.labels, body.queued, kind.claims, body.revision)
        worker.wake(project_id, Wake.NOTHING)
        return save_state(sheet)

    @router.post("/sheets/{sheet_id}/undo")
    def post_undo(project_id: int, sheet_id: str, holder: LinkHolder, body: Revision) -> Json:
        own_sheet(book := opened(project_id)[2], sheet_id, holder)
        sheet = book.undo(sheet_id, body.revision)
        worker.wake(project_id, Wake.NOTHING)
        return save_state(sheet)
