"""Decide what a task's annotations say: people's answer, and why it is no label if it is none."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from rsel_backend.studio.form import Answer, Form, NoLabel, Result

# The id of an accepted label's result item, and the key in its `meta` that holds the label as it was accepted.
ACCEPTED_MARK = "rsel-accepted"
# The key in `meta` of a sheet's verdict. It holds the label, the sheet's id, and whether it settles earlier answers.
SHEET_MARK = "rsel-sheet"


class Vote(NamedTuple):
    """One person's answer."""

    answer: Answer
    prompted: bool  # the editor says that the form began with a prediction's answer
    had_prediction: bool  # the form began from a prediction, which may have been blank
    at: str  # when it was first submitted, by Label Studio's clock
    annotation: int = 0
    sheet: str | None = None  # that it was given on, at a glance
    settles: bool = False
    ground_truth: bool = False


class Said(NamedTuple):
    answer: Answer | None
    no_label: NoLabel | None  # a task that nobody has touched has neither
    accepted: Answer | None  # what `rsel accept` wrote, unless a person has answered
    votes: tuple[Vote, ...]


def read_annotations(annotations: list[dict[str, Any]], form: Form, copied: set[int]) -> Said:
    votes, reason, accepted, saved_at = [], None, None, []
    for annotation in annotations:
        if annotation.get("was_cancelled"):
            reason = reason or NoLabel.SKIPPED
        elif written := accepted_label(annotation, form):
            reason, accepted = NoLabel.ACCEPTED, written
        elif is_copied(annotation) or (annotation["id"] in copied and annotation.get("lead_time") is None):
            reason = NoLabel.COPIED
        elif (answer := form.read(annotation.get("result"))) is None:
            reason = NoLabel.EMPTY
        else:
            own = [item for item in _items(annotation) if item.get("from_name") == form.control.name]
            prompted = any(item.get("origin") in ("prediction", "prediction-changed") for item in own)
            had_prediction = annotation.get("parent_prediction") is not None
            sheet, settles = _sheet_mark(annotation, form.to_text(answer))
            at = annotation.get("created_at", "")
            marks = sheet, settles, bool(annotation.get("ground_truth"))
            votes.append(Vote(answer, prompted or bool(sheet), had_prediction, at, annotation["id"], *marks))
            saved_at.append(annotation.get("updated_at", ""))
    if not votes:
        return Said(None, reason, accepted if reason is NoLabel.ACCEPTED else None, ())
    if settled := [datetime.fromisoformat(vote.at) for vote in votes if vote.settles]:
        standing = (
            vote for vote, at in zip(votes, saved_at, strict=True) if datetime.fromisoformat(at) >= max(settled)
        )
        answer = merge_votes(standing, form)
    else:
        answer = merge_votes(votes, form)
    return Said(answer, NoLabel.TIED if answer is None else form.no_label(answer), None, tuple(votes))


def merge_votes(votes: Iterable[Vote], form: Form) -> Answer | None:
    """None for a tie. Votes for classes that the config does not list count only if there are no others.

    Ground truth outranks the rest.
    """
    votes = list(votes)
    votes = [vote for vote in votes if form.no_label(vote.answer) is not NoLabel.UNLISTED] or votes
    return form.merge([vote.answer for vote in [vote for vote in votes if vote.ground_truth] or votes])


def is_copied(annotation: dict[str, Any]) -> bool:
    """Whether Create Annotations From Predictions made it. The editor records a lead time and an origin.

    Importing an export drops the prediction's id. Labels that are imported from elsewhere become ground truth.
    """
    exported = annotation.get("import_id") is not None and not annotation.get("ground_truth")
    if annotation.get("lead_time") is not None or not (exported or annotation.get("parent_prediction") is not None):
        return False
    return not any("origin" in item or item.get("id") in (ACCEPTED_MARK, SHEET_MARK) for item in _items(annotation))


def marked(answer: Answer, form: Form) -> Result:
    """The result of an accepted label."""
    return [item | {"id": ACCEPTED_MARK, "meta": {ACCEPTED_MARK: form.to_text(answer)}} for item in form.write(answer)]


def from_sheet(answer: Answer, form: Form, sheet: str, settles: bool) -> Result:
    mark = {"label": form.to_text(answer), "sheet": sheet, "settles": settles}
    return [item | {"id": SHEET_MARK, "meta": {SHEET_MARK: mark}} for item in form.write(answer)]


def _sheet_mark(annotation: dict[str, Any], label: str) -> tuple[str | None, bool]:
    """Once it has been saved in the editor, it is a label like any other. It still settles what it did."""
    match annotation.get("result"):
        case [{"meta": dict(meta)} as item]:
            match meta.get(SHEET_MARK):
                case {"label": given, "sheet": str(sheet), "settles": bool(settles)}:
                    unchanged = given == label and annotation.get("lead_time") is None and "origin" not in item
                    return sheet if unchanged else None, settles
    return None, False


def accepted_label(annotation: dict[str, Any], form: Form) -> Answer | None:
    """The answer in an annotation that `rsel accept` wrote. Once anyone has saved it again, it is theirs."""
    match annotation.get("result"):
        case [{"meta": dict(meta)} as item] if (answer := form.read([item])) and meta.get(
            ACCEPTED_MARK
        ) == form.to_text(answer):
            created, updated = (datetime.fromisoformat(annotation[key]) for key in ("created_at", "updated_at"))
            # Label Studio takes the two stamps one after the other.
            unchanged = annotation.get("lead_time") is None and updated - created < timedelta(seconds=1)
            if unchanged and "origin" not in item:
                return answer
    return None


def _items(annotation: dict[str, Any]) -> Result:
    result = annotation.get("result")
    return [item for item in result if isinstance(item, dict)] if isinstance(result, list) else []
