"""Deal sheets, and take their verdicts. The worker writes those to Label Studio."""

from fastapi import APIRouter, Depends, HTTPException
from pydantic import BaseModel, Field

from rsel_backend.errors import InputError
from rsel_backend.kinds.claims import Spot
from rsel_backend.kinds.kind import Kind, Use
from rsel_backend.service.actions.visit import Visit
from rsel_backend.service.loop.sync import Wake
from rsel_backend.service.loop.worker import Worker
from rsel_backend.service.state.sheet_book import SheetBook
from rsel_backend.service.web.dashboard.board import Board, board_of
from rsel_backend.service.web.dashboard.findings import suspects
from rsel_backend.service.web.dashboard.models import Drawn
from rsel_backend.service.web.guard import LinkHolder, PageToken
from rsel_backend.service.web.login import People
from rsel_backend.service.web.sheets.dealer import SHEET_SIZE, Dealer, Purpose


class Reader(BaseModel):
    reader: str = Field(min_length=1, max_length=64)  # names one tab of a browser


class Deal(Reader):
    purpose: Purpose = Purpose.PRELABELS
    member: int | None = None  # of the group


class Tile(BaseModel):
    task: int
    label: str | None  # its verdict unless it is marked
    note: str = ""
    spot: Spot | None = None
    drawn: list[Drawn] = []


class Dealt(BaseModel):
    id: str
    label: str | None  # that all its images share
    opposite: str | None  # what a mark says, if the sheet asks a question of yes or no
    prompt: str  # in place of the usual one
    classes: list[str]
    examples: list[int]
    example_spots: list[Spot | None]
    tiles: list[Tile]


class Verdicts(BaseModel):
    labels: dict[int, str] = Field(max_length=SHEET_SIZE)
    queued: list[int] = Field([], max_length=SHEET_SIZE)


def sheets(worker: Worker, token: PageToken, people: People) -> APIRouter:
    router, resources = APIRouter(prefix="/projects/{project_id}", include_in_schema=False), worker.resources
    guarded = [Depends(token)]

    def opened(project_id: int) -> tuple[Board, Kind, SheetBook]:
        if (board := board_of(worker, project_id)).kind is None:
            raise HTTPException(409, "The backend is still reading this project. Try again in a moment.")
        if Use.REVIEW in board.kind.refusals:
            raise HTTPException(409, f"There are no sheets here: {board.kind.refusals[Use.REVIEW]}.")
        return board, board.kind, resources.store.sheet_book(board.project)

    @router.post("/sheets", dependencies=guarded)
    def post_sheet(project_id: int, body: Deal, holder: LinkHolder) -> Dealt | None:
        board, kind, book = opened(project_id)
        person = people.current(holder)
        dealer = Dealer(board, resources.store.rounds(board.project), book.verdicts() if kind.aspects else [])
        choose = dealer.chooser(body.purpose, body.member)
        untouched = {task for task, found in board.tasks.items() if found.untouched}
        if (sheet := book.deal(person.id, body.reader, choose, untouched, again=bool(kind.aspects))) is None:
            return None
        likelier = {each.task: each.likelier for each in suspects(board)} if body.purpose is Purpose.SUSPECTS else {}

        def note(task: int) -> str:
            if body.purpose is Purpose.TIES:
                return " or ".join(sorted({kind.caption(vote.answer) or "none" for vote in board.tasks[task].votes}))
            return f"{likelier[task]}?" if task in likelier else ""

        def tile(task: int, shown: str | None) -> Tile:
            spot = claims.spot(shown) if shown else None
            drawn = [] if spot else board.drawn(board.tasks[task].label)
            return Tile(task=task, label=shown and claims.subject(shown), note=note(task), spot=spot, drawn=drawn)

        claims = kind.claims
        tiles = [tile(task, slot.shown) for task, slot in sheet.slots.items()]
        label = tiles[0].label if body.purpose is Purpose.PRELABELS or kind.aspects else None
        examples = dealer.examples(label, sheet.slots) if label else {}
        return Dealt(
            id=sheet.id,
            label=label,
            opposite=claims.opposite(label) if label else None,
            prompt=claims.prompt(label) if label else "",
            classes=list(claims.options(label)),
            examples=list(examples),
            example_spots=list(map(claims.spot, examples.values())),
            tiles=tiles,
        )

    @router.post("/sheets/release", dependencies=guarded)
    def post_release(project_id: int, body: Reader) -> None:
        opened(project_id)[2].release(body.reader)

    @router.post("/sheets/{sheet_id}/confirm", dependencies=guarded)
    def post_confirm(project_id: int, sheet_id: str, body: Verdicts, holder: LinkHolder) -> None:
        _, kind, book = opened(project_id)
        if set(body.labels.values()) - set(kind.claims.options()):  # it may have been added just now
            kind = Visit(resources.settings, resources.client, project_id).kind
        if unlisted := set(body.labels.values()) - set(kind.claims.options()):
            raise InputError(f"the project has no class {min(unlisted)!r}: give those images another")
        said, claims = body.labels, kind.claims
        slots = book.confirm(
            sheet_id,
            people.last_known(holder).id,
            lambda task, slot: claims.about(said[task], slot.shown) if task in said else None,
        ).slots
        queued = [task for task in body.queued if task in slots and not slots[task].decoy and not slots[task].verdict]
        if loop := worker.loop(project_id):
            loop.request(queued)
        worker.wake(project_id, Wake.NOTHING)

    @router.post("/sheets/{sheet_id}/undo", dependencies=guarded)
    def post_undo(project_id: int, sheet_id: str, holder: LinkHolder) -> None:
        opened(project_id)[2].undo(sheet_id, people.last_known(holder).id)
        worker.wake(project_id, Wake.NOTHING)

    return router
