"""The JSON that describes a sheet to its page. Browsers keep it in local storage, so its keys must not change."""

from rsel_backend.kinds.kind import Kind
from rsel_backend.service.actions.team_report import Names
from rsel_backend.service.actions.verdicts import changed_tasks
from rsel_backend.service.state.records import Example
from rsel_backend.service.state.sheet_book import Sheet, Slot
from rsel_backend.service.web.dashboard.findings import suspects
from rsel_backend.service.web.dashboard.project_view import ProjectView
from rsel_backend.service.web.responses import Json
from rsel_backend.service.web.sheets.selection import Purpose, SheetSelector, sides
from rsel_backend.studio.label_config import NONE_OF_THESE


def save_state(sheet: Sheet) -> Json:
    """Say whether Label Studio has the sheet's latest revision, and which tasks the sheet leaves as they are."""
    return {"revision": sheet.revision, "written": sheet.written, "left": dict(sheet.left)}


def open_state(view: ProjectView, kind: Kind, sheet: Sheet) -> Json:
    """Describe everything that can change while a sheet is open."""
    claims, shown = kind.claims, next((slot.shown for slot in sheet.slots.values()), None)
    is_choice = sheet.claims(claims) is not claims  # between the answers that people gave, and not between classes
    options = [] if is_choice else claims.options(shown and claims.subject(shown))
    return save_state(sheet) | {
        "left": {**changed_tasks(sheet, view.all_tasks, claims), **sheet.left},
        "classes": [each for each in options if each != NONE_OF_THESE],  # that its images can be given
        "none_fits": None if kind.aspects else NONE_OF_THESE in options,  # None if a sheet cannot say that
    }


def new_sheet(
    view: ProjectView, kind: Kind, selector: SheetSelector, purpose: Purpose, sheet: Sheet, chosen: list[Example]
) -> Json:
    claims = kind.claims
    likelier = {each.task: each.likelier for each in suspects(view)} if purpose is Purpose.SUSPECTS else {}

    def note(task: int) -> str:
        if purpose is Purpose.INCOMPLETE:
            return " or ".join(sorted({vote.answer.caption or "none" for vote in view.tasks[task].votes}))
        return f"{likelier[task]}?" if task in likelier else ""

    def tile(task: int, slot: Slot) -> Json:
        """The label is the image's verdict unless the person marks it."""
        label, spot = (claims.subject(slot.shown), claims.spot(slot.shown)) if slot.shown else (None, None)
        outlines = [] if spot else view.outlines(view.tasks[task].label)
        shapes = {"spot": spot, "outline": claims.outline(slot.shown) if slot.shown else None, "drawn": outlines}
        return {"task": task, "image": slot.image, "label": label, "note": note(task), **shapes}

    tiles, state = [tile(*each) for each in sheet.slots.items()], open_state(view, kind, sheet)
    label = tiles[0]["label"] if purpose is Purpose.PRELABELS or kind.aspects else None
    examples = selector.examples(label, sheet.slots, chosen) if label else {}
    return state | {
        "id": sheet.id,
        "label": label,  # that all its images share
        "opposite": claims.opposite(label) if label else None,  # what a mark means, if the question is yes or no
        # What becomes of an image that is marked and gets no verdict. Label Studio's queue serves no labelled task.
        "aside": "queue" if purpose is Purpose.PRELABELS else "draw" if state["classes"] == [label] else "leave",
        "takes_classes": set(kind.classes) <= set(state["classes"]),  # whether any class, even a new one, can be given
        "noun": kind.presenter.wording.noun,
        "prompt": claims.prompt(label) if label else "",
        "examples": list(examples),
        "example_spots": list(map(claims.spot, examples.values())),
        "example_outlines": list(map(claims.outline, examples.values())),
        "tiles": tiles,
    }


def dispute_sheet(view: ProjectView, kind: Kind, sheet: Sheet, names: Names) -> Json:
    """Each tile has the answers that people gave. Choosing one gives the tile that answer's `subject`."""
    places = sheet.claims(kind.claims).options()

    def tile(task: int, slot: Slot) -> Json:
        answers = [
            {
                "subject": places[place] if kind.aspects else answer.text or NONE_OF_THESE,
                "caption": answer.caption or NONE_OF_THESE,
                "people": [names[each] for each in people],
                "drawn": view.outlines(answer),
            }
            for place, (answer, people) in enumerate(sides(view.tasks[task]).items())
        ]
        plain = {"task": task, "image": slot.image, "label": None, "spot": None, "drawn": [], "answers": answers}
        return plain | {"note": "Looks did not settle it" if view.tasks[task].consensus.is_unsettleable else ""}

    return open_state(view, kind, sheet) | {
        "id": sheet.id,
        "label": None,
        "opposite": None,
        "aside": "leave",
        "takes_classes": not kind.aspects,
        "noun": kind.presenter.wording.noun,
        "prompt": "",
        "examples": [],
        "example_spots": [],
        "tiles": [tile(*each) for each in sheet.slots.items()],
    }
