"""Parse a task's annotations into votes, and mark the annotations that we write so that we know them again."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from rsel_backend.labels.answer import Answer
from rsel_backend.labels.votes import Vote, VoteOrigin
from rsel_backend.studio.form import Form, NoLabel, Result

# This is both the id of an accepted label's result item, and the key in its `meta` that holds the accepted label.
ACCEPTED_MARK = "rsel-accepted"
# An accepted label that is empty has no result item, so its mark is this `import_id`, which no annotation's id can be.
ACCEPTED_EMPTY_ID = -1
IMPORTED_MARK = "rsel-imported"  # like `ACCEPTED_MARK`, for a label that was imported as trusted
# In a sheet's verdict, this key in `meta` holds the label, the sheet's id, whether it overrules earlier answers
# (`settles`), and whether it is a verdict on a dispute.
SHEET_MARK = "rsel-sheet"
# The mark is repeated on every result item, so a label that is longer than this is replaced by its digest.
LONGEST_MARK = 300
_WHOLE_LABEL = "rsel-label"  # the key in the first item's `meta` that then holds a verdict's or an import's label
_DIGEST = re.compile("[0-9a-f]{64}")
# The id of each region of a check's draft holds the digest of the drawing. The editor keeps ids, even of moved regions.
_DRAFT_ID = re.compile(r"rsel-check-([0-9a-f]+)-\d+")


class Mark(NamedTuple):
    """Tells apart the kinds of annotation that we write in bulk. `noun` names them in messages."""

    key: str
    noun: str


ACCEPTED, IMPORTED = Mark(ACCEPTED_MARK, "accepted labels"), Mark(IMPORTED_MARK, "imported labels")


class ParsedAnnotations(NamedTuple):
    votes: tuple[Vote, ...]
    no_vote: NoLabel | None  # why an annotation gave no vote, if one gave none
    accepted: Answer | None  # the label that `rsel accept` wrote, if that is the reason


def read_annotations(
    annotations: list[dict[str, Any]],
    form: Form,
    predicted: set[int],
    as_asked: Callable[[Answer, dict[str, Any]], Answer] | None = None,
) -> ParsedAnnotations:
    """Turn each annotation that holds a person's answer into a vote.

    `predicted` holds the ids of annotations that are known to have begun from a prediction. `as_asked` marks as
    unknown the classes that were not yet on an annotation's form.
    """
    votes, reason, accepted = [], None, None
    for annotation in annotations:
        if annotation.get("was_cancelled"):
            reason = reason or NoLabel.SKIPPED
        elif written := marked_label(annotation, form):
            reason, accepted = NoLabel.ACCEPTED, written
        elif is_copied(annotation) or (annotation["id"] in predicted and not was_in_editor(annotation)):
            reason = NoLabel.COPIED
        elif (answer := form.read(annotation.get("result"))) is None:
            reason = NoLabel.EMPTY
        else:
            vote = _vote(annotation, answer, form, annotation["id"] in predicted)
            votes.append(replace(vote, answer=as_asked(vote.answer, annotation)) if as_asked else vote)
    return ParsedAnnotations(tuple(votes), reason, accepted if reason is NoLabel.ACCEPTED else None)


def _vote(annotation: dict[str, Any], answer: Answer, form: Form, was_predicted: bool) -> Vote:
    answer, sheet, overrules = _sheet_mark(annotation, answer, form)
    if marked_label(annotation, form, IMPORTED) is not None:
        origin = VoteOrigin.IMPORT
        answer = _as_given(annotation, _mark(annotation, IMPORTED_MARK), answer, form) or answer
    elif sheet:
        origin = VoteOrigin.DISPUTE if _mark(annotation, SHEET_MARK).get("dispute") else VoteOrigin.SHEET
    else:
        origin = VoteOrigin.EDITOR if was_in_editor(annotation) else VoteOrigin.API
    names = {control.name for control in form.controls}
    own = [item for item in items_of(annotation) if str(item.get("from_name")) in names]
    prefilled = any(item.get("origin") in ("prediction", "prediction-changed") and not check_of([item]) for item in own)
    return Vote(
        answer,
        annotator=_author(annotation, origin),
        at=annotation.get("created_at", ""),
        saved_at=annotation.get("updated_at", ""),
        origin=origin,
        saw_prelabel=prefilled or origin not in (VoteOrigin.EDITOR, VoteOrigin.API),
        had_prediction=was_predicted or annotation.get("parent_prediction") is not None,
        ground_truth=bool(annotation.get("ground_truth")),
        was_edited=was_edited(annotation),
        overrules=overrules,
        annotation=annotation["id"],
        sheet=sheet,
        seconds=annotation.get("lead_time"),
        check_of=check_of(own) if answer.is_drawn else "",
    )


def _author(annotation: dict[str, Any], origin: VoteOrigin) -> str | None:
    """Return the user whose answer the annotation now holds, or None if Label Studio does not know.

    An imported annotation is credited to whoever imported it, or to the user who happens to have its author's id here.
    Any member can edit another's annotation in the editor, which changes `updated_by` but not `completed_by`. We write
    a sheet's verdict in the name of the person who confirmed the sheet, so there `updated_by` is only our token.
    """
    if origin is VoteOrigin.IMPORT or _was_uploaded(annotation):
        return None
    user, editor = annotation.get("completed_by"), annotation.get("updated_by")
    # An export can give the whole user in place of the id.
    user_id, email = (user.get("id"), user.get("email")) if isinstance(user, dict) else (user, None)
    if origin is VoteOrigin.EDITOR and editor not in (None, user_id) and was_edited(annotation):
        return str(editor)
    return str(email or user_id or "") or None


def _was_uploaded(annotation: dict[str, Any]) -> bool:
    """Whether Label Studio's own import made it, from an annotation that had an id."""
    return annotation.get("import_id") not in (None, ACCEPTED_EMPTY_ID)


def was_edited(annotation: dict[str, Any]) -> bool:
    if not all(stamps := [annotation.get(key) for key in ("created_at", "updated_at")]):  # An export can lack them.
        return False
    created, updated = (datetime.fromisoformat(str(each)) for each in stamps)
    # Label Studio takes a new annotation's two time stamps one after the other, so they differ a little.
    return updated - created >= timedelta(seconds=1)


def began_from_prediction(annotation: dict[str, Any]) -> bool:
    """Whether it is a copy of a prediction, or was made in a form that one had filled in, blank or not."""
    return is_copied(annotation) or (annotation.get("parent_prediction") is not None and was_in_editor(annotation))


def is_copied(annotation: dict[str, Any]) -> bool:
    """Whether Create Annotations From Predictions made it. Unlike the editor, that records no lead time or origin.

    Importing an export drops the prediction's id. Labels that are imported from elsewhere become ground truth.
    """
    exported = _was_uploaded(annotation) and not annotation.get("ground_truth")
    if annotation.get("lead_time") is not None or not (exported or annotation.get("parent_prediction") is not None):
        return False
    return not any(
        "origin" in item or item.get("id") in (ACCEPTED_MARK, IMPORTED_MARK, SHEET_MARK)
        for item in items_of(annotation)
    )


def marked(answer: Answer, form: Form, mark: Mark = ACCEPTED) -> Result:
    """The result has no item if an accepted label is empty. Its annotation then needs `ACCEPTED_EMPTY_ID`."""
    text, placeholder = answer.text, [] if mark == ACCEPTED else form.placeholder_result
    items = _with_mark(form.write(answer) or placeholder, mark.key, _brief(text))
    return _with_whole_label(items, text) if mark == IMPORTED else items


def from_sheet(answer: Answer, form: Form, sheet: str, *, overrules: bool, of_dispute: bool) -> Result:
    text = answer.text
    mark = {"label": _brief(text), "sheet": sheet, "settles": overrules} | ({"dispute": True} if of_dispute else {})
    return _with_whole_label(_with_mark(form.write(answer) or form.placeholder_result, SHEET_MARK, mark), text)


def as_draft(result: Result, digest: str) -> Result:
    """Mark the result as the draft of a check, so that an annotation which starts from it is known for one."""
    return [
        item | {"id": f"rsel-check-{digest}-{number}"} for item, number in zip(result, _regions(result), strict=True)
    ]


def check_of(result: Result) -> str:
    """The digest of the drawing whose draft any of these items comes from, or else an empty text."""
    return next((found[1] for item in result if (found := _DRAFT_ID.fullmatch(str(item.get("id"))))), "")


def _with_whole_label(items: Result, text: str) -> Result:
    if items and len(text) > LONGEST_MARK:
        items[0]["meta"][_WHOLE_LABEL] = text
    return items


def _brief(label: str) -> str:
    return label if len(label) <= LONGEST_MARK else hashlib.sha256(label.encode(errors="replace")).hexdigest()


def _with_mark(result: Result, key: str, mark: object) -> Result:
    """Put the mark on every item."""
    return [
        item | {"id": key if number == 1 else f"{key}-{number}", "meta": item.get("meta", {}) | {key: mark}}
        for item, number in zip(result, _regions(result), strict=True)
    ]


def _regions(result: Result) -> list[int]:
    """Number each item's region. The editor reads items that share an id as one, so new ids must keep that grouping."""
    numbers: dict[object, int] = {}
    return [numbers.setdefault(item.get("id", place), len(numbers) + 1) for place, item in enumerate(result)]


def _mark(annotation: dict[str, Any], key: str) -> Any:
    """Return the mark under `key` if all of the annotation's items have the same one, or else None."""
    marks = [item["meta"].get(key) if isinstance(item.get("meta"), dict) else None for item in items_of(annotation)]
    return marks[0] if marks and marks.count(marks[0]) == len(marks) else None


def was_in_editor(annotation: dict[str, Any]) -> bool:
    return annotation.get("lead_time") is not None or any("origin" in item for item in items_of(annotation))


def _sheet_mark(annotation: dict[str, Any], answer: Answer, form: Form) -> tuple[Answer, str | None, bool]:
    """Return the answer, its sheet and whether it overrules. A verdict that was saved in the editor loses its sheet."""
    match _mark(annotation, SHEET_MARK):
        case {"label": str(label), "sheet": str(sheet), "settles": bool(overrules)}:
            if was_in_editor(annotation) or (given := _as_given(annotation, label, answer, form)) is None:
                return answer, None, overrules
            return given, sheet, overrules
    return answer, None, False


def _as_given(annotation: dict[str, Any], label: str, answer: Answer, form: Form) -> Answer | None:
    """Return the label that we wrote, including what result items cannot hold: crowds, and unknown tags or classes.

    Return None if the items, which read as `answer`, no longer agree with it.
    """
    text = next((item["meta"][_WHOLE_LABEL] for item in items_of(annotation) if _WHOLE_LABEL in item["meta"]), label)
    if text == label and _DIGEST.fullmatch(label):
        return answer
    given = form.answer.from_text(str(text))
    return given if answer in (given, form.read(form.write(given) or form.placeholder_result or None)) else None


def marked_label(annotation: dict[str, Any], form: Form, mark: Mark = ACCEPTED) -> Answer | None:
    """Return the answer of an annotation that we wrote in bulk, or None once a person has saved it again."""
    is_empty = mark == ACCEPTED and annotation.get("import_id") == ACCEPTED_EMPTY_ID and annotation.get("result") == []
    is_marked = is_empty or isinstance(_mark(annotation, mark.key), str)
    if not is_marked or (answer := form.read(annotation["result"])) is None or was_in_editor(annotation):
        return None
    return None if was_edited(annotation) else answer


def items_of(annotation: dict[str, Any]) -> Result:
    result = annotation.get("result")
    return [item for item in result if isinstance(item, dict)] if isinstance(result, list) else []
