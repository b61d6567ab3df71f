"""How the ticks of some controls make one set of tags."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from rsel_backend.kinds.classes import SEPARATOR
from rsel_backend.labels.answer import Answer
from rsel_backend.labels.tags import Tagging
from rsel_backend.studio.form import NoLabel, Result
from rsel_backend.studio.label_config import Condition, Control

Stored = tuple[str, ...]
# The key in a pre-label's `meta` that lists the tags that it ticks. The editor hands it back with the answer.
PRETICKED = "rsel-ticked"


@dataclass(frozen=True, slots=True)
class TagSet(Answer):
    ticked: frozenset[str] = frozenset()
    unknown: frozenset[str] = frozenset()  # not asked about, left blank in a control for one choice, or tied


class _TagControl(NamedTuple):
    control: Control
    tags: dict[str, Stored]
    none: Stored | None  # its choice for "none of these"
    prefix: str


@dataclass(frozen=True)
class TagForm:
    """Where there are several controls, a tag's name starts with that of its control."""

    controls: tuple[Control, ...]

    @property
    def control(self) -> Control:
        return min(self.controls, key=lambda each: (each.type == "rating", each.most == 1))

    @cached_property
    def classes(self) -> Sequence[str]:
        return [name for part in self._parts for name in part.tags]

    @cached_property
    def limits(self) -> list[tuple[list[str], int, int]]:
        """For each control that has any: its tags, and the least and the most that it takes."""
        return [
            (list(tags), int(control.most == 1 and none is None), control.most)
            for control, tags, none, _ in self._parts
            if control.most
        ]

    def class_called(self, value: str) -> str:
        return self._parts[self.controls.index(self.control)].prefix + value

    def hidden(self, ticked: frozenset[str]) -> frozenset[str]:
        """The tags of the controls that `visibleWhen` hides while these are ticked."""
        hidden: frozenset[str] = frozenset()
        for _ in (each for each in self.controls if each.conditions):  # one can be shown by another, in any order
            hidden = frozenset(
                name
                for part in self._parts
                if not all(self._holds(each, ticked - hidden, part) for each in part.control.conditions)
                for name in part.tags
            )
        return hidden

    def read(self, result: object) -> TagSet | None:
        if not isinstance(result, list):
            return None
        ticks = [part.control.ticks_in(result) for part in self._parts]
        own = [
            {part.prefix + SEPARATOR.join(each) for each in found if not _means_none(part.control, each)}
            for part, found in zip(self._parts, ticks, strict=True)
        ]
        disputed: set[str] = set()
        for place, (part, found) in enumerate(zip(self._parts, ticks, strict=True)):
            if own[place] and any(_means_none(part.control, each) for each in found):
                own[place], unsettled = _beside_none(own[place], _preticked(part.control, result))
                disputed |= unsettled
        hidden = self.hidden(ticked := frozenset().union(*own))
        blank = {
            name
            for part, found in zip(self._parts, ticks, strict=True)
            if not found and (part.control.most == 1 or (part.control.required and part.none))
            for name in part.tags
        }
        if not any(ticks) and blank | hidden >= self._listed:
            return None
        return TagSet(ticked - hidden, frozenset((blank | disputed) - hidden))

    def write(self, answer: TagSet) -> Result:
        """With nothing ticked there is still an item, so that it differs from a blank form, and can bear a mark."""
        if self.no_label(answer):
            return []
        result, hidden = [], self.hidden(answer.ticked)
        for control, tags, none, _ in (part for part in self._parts if hidden.isdisjoint(part.tags)):
            names = [name for name in tags if name in answer.ticked]
            ticks = [tags[name] for name in names]
            if none and not ticks and not answer.unknown.issuperset(tags):
                ticks = [none]
            mark = {"meta": {PRETICKED: names}} if none and control.most != 1 else {}
            result += [item | mark for item in control.items([_value(control, ticks)] if ticks else [])]
        return result or ([] if self.control.type == "rating" else self.control.items([_value(self.control, [])]))

    def merge(self, answers: Sequence[TagSet]) -> TagSet:
        """Tag by tag, among those who were asked about it. A tie leaves it unknown."""
        if len(answers) == 1:
            return answers[0]
        n_for = Counter(name for each in answers for name in each.ticked)
        n_silent = Counter(name for each in answers for name in each.unknown | self.hidden(each.ticked))
        leads = {name: 2 * n_for[name] + n_silent[name] - len(answers) for name in {*n_for, *n_silent}}
        ticked = {name for name, lead in leads.items() if lead > 0}
        unknown = {name for name, lead in leads.items() if lead == 0}
        for names, least, most in self.limits:
            if (least and ticked.isdisjoint(names)) or len(ticked.intersection(names)) > most:
                unknown |= n_for.keys() & names
        hidden = self.hidden(frozenset(ticked - unknown))
        return TagSet(frozenset(ticked - unknown - hidden), frozenset(unknown - hidden))

    def unasked(self, answer: TagSet, names: Collection[str]) -> TagSet:
        later = self._listed.intersection(names) - answer.ticked - self.hidden(answer.ticked)
        return TagSet(answer.ticked, answer.unknown | later) if later else answer

    def unseen(self, answer: TagSet, names: Collection[str]) -> TagSet:
        """The editor submits a pre-label's tick even where it had no box to show it in."""
        return self.unasked(TagSet(answer.ticked.difference(names), answer.unknown), names)

    def no_label(self, answer: TagSet) -> NoLabel | None:
        return NoLabel.UNLISTED if answer.ticked and answer.ticked.isdisjoint(self._listed) else None

    def to_text(self, answer: TagSet) -> str:
        return Tagging(answer.ticked, answer.unknown).text

    def from_text(self, text: str) -> TagSet:
        return TagSet(*Tagging.of(text))

    def taught(self, answer: TagSet) -> Tagging:
        """A hidden control was not asked about, so it teaches nothing."""
        return Tagging(answer.ticked & self._listed, (answer.unknown | self.hidden(answer.ticked)) & self._listed)

    @cached_property
    def _listed(self) -> frozenset[str]:
        return frozenset(self.classes)

    @cached_property
    def _parts(self) -> list[_TagControl]:
        parts = []
        for control in self.controls:
            prefix, offered = f"{control.name}: " * (len(self.controls) > 1), control.offered
            tags = {prefix + SEPARATOR.join(stored): stored for stored in offered if not offered[stored].means_none}
            parts.append(
                _TagControl(control, tags, next((each for each in offered if offered[each].means_none), None), prefix)
            )
        return parts

    def _holds(self, condition: Condition, ticked: frozenset[str], asker: _TagControl) -> bool:
        def is_met(part: _TagControl) -> bool:
            chosen: Iterable[Stored] = [stored for name, stored in part.tags.items() if name in ticked]
            return any(
                not condition.values or {stored[-1], part.control.offered[stored].text} & set(condition.values)
                for stored in chosen or filter(None, [part.none])
            )

        meant = (
            part
            for part in self._parts
            if part is not asker
            and condition.control in (None, part.control.name)
            and (condition.control or condition.values or part.control.type == "choices")
        )
        return any(map(is_met, meant)) == condition.selected


def _means_none(control: Control, stored: Stored) -> bool:
    return stored in control.offered and control.offered[stored].means_none


def _preticked(control: Control, result: list[Any]) -> set[str] | None:
    """The tags that were ticked when the person opened the task. None unless it was our pre-label that ticked them."""
    for item in result:
        match item:
            case {"from_name": control.name, "meta": dict(meta)} if isinstance(meta.get(PRETICKED), list):
                return set(map(str, meta[PRETICKED]))
    return None


def _beside_none(ticked: set[str], preticked: set[str] | None) -> tuple[set[str], set[str]]:
    """The tags that apply, and those that are unknown, where "none of these" is ticked beside some.

    The editor lets both stand. What the person ticked outranks what the pre-label did.
    """
    if preticked is None:
        return set(), ticked
    if not preticked:
        return ticked, set()
    return set(), set() if ticked <= preticked else ticked


def _value(control: Control, ticks: list[Stored]) -> dict[str, Any]:
    if control.type == "rating":
        return {"rating": int(ticks[0][0])}
    return {control.type: [list(stored) if control.nested else stored[0] for stored in ticks]}
