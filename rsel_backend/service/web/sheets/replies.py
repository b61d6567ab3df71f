"""What a page is told of a sheet."""

from typing import Literal

from pydantic import BaseModel

from rsel_backend.core.estimator import Spot
from rsel_backend.kinds.kind import Kind
from rsel_backend.service.actions.verdicts import overtaken
from rsel_backend.service.state.sheet_book import Left, Sheet, Slot
from rsel_backend.service.web.dashboard.board import Board
from rsel_backend.service.web.dashboard.findings import suspects
from rsel_backend.service.web.dashboard.models import Drawn
from rsel_backend.service.web.sheets.dealer import Dealer, Purpose
from rsel_backend.studio.label_config import NONE_OF_THESE


class SheetProgress(BaseModel):
    revision: int
    written: bool  # Label Studio is in line with that revision
    left: dict[int, Left]  # the tasks that the sheet leaves as they are


class SheetState(SheetProgress):
    """All that can change while a sheet is open."""

    classes: list[str]  # that its images can be given
    none_fits: bool | None  # whether the config has "None of these". None where a sheet cannot say that.


class Tile(BaseModel):
    task: int
    image: int  # the checksum of its address
    label: str | None  # its verdict unless it is marked
    note: str = ""
    spot: Spot | None = None
    drawn: list[Drawn] = []


class Dealt(SheetState):
    id: str
    label: str | None  # that all its images share
    opposite: str | None  # what a mark says, if the sheet asks a question of yes or no
    aside: Literal["queue", "draw", "leave"]  # what becomes of an image that is marked and gets no verdict
    takes_classes: bool  # an image can be given any of the project's, and so a new one too
    noun: str
    prompt: str  # in place of the usual one
    examples: list[int]
    example_spots: list[Spot | None]
    tiles: list[Tile]
    studio: str  # the address of the project's tasks in Label Studio


def progress(sheet: Sheet) -> SheetProgress:
    return SheetProgress(revision=sheet.revision, written=sheet.written, left=dict(sheet.left))


def standing(board: Board, kind: Kind, sheet: Sheet) -> SheetState:
    claims, shown = kind.claims, next((slot.shown for slot in sheet.slots.values()), None)
    options = claims.options(shown and claims.subject(shown))
    changed = overtaken(sheet, board.all_tasks, claims)
    return SheetState(
        revision=sheet.revision,
        written=sheet.written,
        left={**changed, **sheet.left},
        classes=[each for each in options if each != NONE_OF_THESE],
        none_fits=None if kind.aspects else NONE_OF_THESE in options,
    )


def dealt(board: Board, kind: Kind, dealer: Dealer, purpose: Purpose, sheet: Sheet, studio: str) -> Dealt:
    claims = kind.claims
    likelier = {each.task: each.likelier for each in suspects(board)} if purpose is Purpose.SUSPECTS else {}

    def note(task: int) -> str:
        if purpose is Purpose.TIES:
            return " or ".join(sorted({vote.answer.caption or "none" for vote in board.tasks[task].votes}))
        return f"{likelier[task]}?" if task in likelier else ""

    def tile(task: int, slot: Slot) -> Tile:
        label, spot = (claims.subject(slot.shown), claims.spot(slot.shown)) if slot.shown else (None, None)
        drawn = [] if spot else board.drawn(board.tasks[task].label)
        return Tile(task=task, image=slot.image, label=label, note=note(task), spot=spot, drawn=drawn)

    tiles, now = [tile(*each) for each in sheet.slots.items()], standing(board, kind, sheet)
    label = tiles[0].label if purpose is Purpose.PRELABELS or kind.aspects else None
    examples = dealer.examples(label, sheet.slots) if label else {}
    return Dealt(
        **dict(now),
        id=sheet.id,
        label=label,
        opposite=claims.opposite(label) if label else None,
        # A sheet that can only agree cannot mend a label, and Label Studio's queue serves no labelled task.
        aside="queue" if purpose is Purpose.PRELABELS else "draw" if now.classes == [label] else "leave",
        takes_classes=set(kind.classes) <= set(now.classes),
        noun=kind.presenter.wording.noun,
        prompt=claims.prompt(label) if label else "",
        examples=list(examples),
        example_spots=list(map(claims.spot, examples.values())),
        tiles=tiles,
        studio=studio,
    )
