"""Read who has had a turn at each task, since that decides whom Label Studio's stream can serve it to."""

from collections.abc import Iterable
from datetime import datetime
from operator import itemgetter
from typing import Any, NamedTuple

from rsel_backend.labels.votes import Vote, VoteOrigin
from rsel_backend.studio.annotations import is_copied, was_in_editor

# In a temporary copy's `meta`, this key holds the id of the original task.
COPY_KEY = "rsel_copy_of"
# We keep a copy from a person by skipping it in their name. No skip that a person makes has this lead time.
BAR_LEAD_TIME = 0

Annotation = dict[str, Any]


class Turn(NamedTuple):
    """One annotation. The stream never serves a task to the author of any of its annotations."""

    person: str
    is_skip: bool
    is_refusal: bool  # It is a skip, or a form that was submitted with no answer.
    at: datetime | None  # None if it does not show its author at work in the stream, as with an import or a sheet.


class Turns(NamedTuple):
    """A task's annotations, oldest first, and how many annotators Label Studio wants for it."""

    overlap: int = 1
    taken: tuple[Turn, ...] = ()

    @classmethod
    def of(cls, task: dict[str, Any], votes: Iterable[Vote]) -> "Turns":
        origins = {vote.annotation: vote.origin if vote.annotator else None for vote in votes}
        taken = []
        for each in sorted(task.get("annotations") or [], key=itemgetter("id")):
            is_skip = bool(each.get("was_cancelled"))
            is_refusal = is_skip or (was_in_editor(each) and each["id"] not in origins)
            is_work = is_refusal or origins.get(each["id"]) in (VoteOrigin.EDITOR, VoteOrigin.API)
            at = datetime.fromisoformat(each["created_at"]) if is_work else None
            taken.append(Turn(str(each.get("completed_by")), is_skip, is_refusal, at))
        return cls(task.get("overlap") or 1, tuple(taken))

    @property
    def people(self) -> set[str]:
        return {turn.person for turn in self.taken}

    @property
    def refusers(self) -> set[str]:
        """The people whose last turn gave no answer. They are not asked again."""
        return {person for person, turn in {turn.person: turn for turn in self.taken}.items() if turn.is_refusal}


class TemporaryCopy(NamedTuple):
    """A task that we made so that a person can be served an image which they have already annotated."""

    original: int
    image: object  # what it shows, to be compared with what the original shows now
    overlap: int
    finished: bool
    annotations: tuple[Annotation, ...] = ()

    @classmethod
    def of(cls, task: dict[str, Any], image: object) -> "TemporaryCopy":
        annotations = tuple(task.get("annotations") or ())
        return cls(task["meta"][COPY_KEY], image, task["overlap"], bool(task["is_labeled"]), annotations)

    @property
    def bars(self) -> dict[str, int]:
        """The people that it is kept from, each with the id of the skip that does so."""
        return {str(each["completed_by"]): each["id"] for each in self.annotations if _is_bar(each)}

    @property
    def answers(self) -> list[Annotation]:
        """People's own annotations, including their skips."""
        return [each for each in self.annotations if not _is_bar(each) and not is_copied(each)]


def original_of(task: dict[str, Any]) -> int | None:
    """Return the id of the task that this one is a temporary copy of, if it is one."""
    original = task["meta"].get(COPY_KEY) if isinstance(task.get("meta"), dict) else None
    return original if isinstance(original, int) else None


def _is_bar(annotation: Annotation) -> bool:
    return bool(annotation.get("was_cancelled")) and annotation.get("lead_time") == BAR_LEAD_TIME
