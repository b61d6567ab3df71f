"""Work out which of the classes that were added to a config were on the form when an annotation was made.

Label Studio records no config with an annotation, and a browser tab keeps the old one, from task to task, until the
page is loaded again. So an answer that is newer than a class may still come from a form that lacked it.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from rsel_backend.labels.answer import Answer
from rsel_backend.studio.annotations import items_of, was_edited, was_in_editor
from rsel_backend.studio.form import Form, Result

# By default Label Studio ends a login after this long, and logging in loads the page again.
LONGEST_LOGIN = timedelta(days=14)


class Addition(NamedTuple):
    seen_at: datetime  # when we first found the class in the config
    unasked_until: datetime | None  # answers that were saved up to this time are older than the class


class Additions:
    """A person's form is known to list a class once they have chosen it by hand, or a class that was added later."""

    def __init__(self, form: Form, added: Mapping[str, Addition]) -> None:
        self._form, self._added = form, added
        self._shown_since: dict[tuple[str, str], datetime] = {}  # by person and class

    def __bool__(self) -> bool:
        return bool(self._added)

    def learn(self, annotations: Iterable[dict[str, Any]]) -> None:
        """Note which added classes each person has chosen. Call it with all new annotations before reading any."""
        for annotation in filter(was_in_editor, annotations):
            answer = self._form.read(_by_hand(annotation))
            chosen = [self._added[name] for name in answer.classes & self._added.keys()] if answer else []
            for name, added in self._added.items():
                if any(added == each or added.seen_at < each.seen_at for each in chosen):
                    key, saved = (_person(annotation), name), _saved(annotation)
                    self._shown_since[key] = min(saved, self._shown_since.get(key, saved))

    def as_asked(self, answer: Answer, annotation: dict[str, Any]) -> Answer:
        """Return the answer, with each class that the annotation's form may have lacked marked as unknown."""
        saved, person = _saved(annotation), _person(annotation)
        older = [name for name, each in self._added.items() if each.unasked_until and saved <= each.unasked_until]
        answer = self._form.unasked(answer, older)
        if not was_in_editor(annotation):
            return answer
        shown = {name for name in self._added if (since := self._shown_since.get((person, name))) and since <= saved}
        recent = {name for name, each in self._added.items() if saved < each.seen_at + LONGEST_LOGIN}
        unseen = recent.difference(older, shown)
        return self._form.unseen(answer, unseen) if unseen else answer


def _by_hand(annotation: dict[str, Any]) -> Result:
    """The editor hands back a pre-label's classes even if its config lacks them, until a choice is clicked."""
    return [
        item
        for item in items_of(annotation)
        if item.get("origin") != "prediction"
        and (item.get("origin") != "prediction-changed" or item.get("type") == "choices")
    ]


def _person(annotation: dict[str, Any]) -> str:
    """We move a second look from its temporary copy in its author's name, so there `updated_by` is only our token."""
    return str(annotation.get("updated_by" if was_edited(annotation) else "completed_by"))


def _saved(annotation: dict[str, Any]) -> datetime:
    return datetime.fromisoformat(annotation["updated_at"])
