"""How the ticks of some controls make one set of tags."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

from rsel_backend.errors import InputError
from rsel_backend.labels.tags import TagSet
from rsel_backend.studio.config_writing import new_config
from rsel_backend.studio.form import SEPARATOR, Form, Result, checked_names
from rsel_backend.studio.label_config import Condition, Control, Markup

Stored = tuple[str, ...]
# The key in a pre-label's `meta` that lists the tags that it ticks. The editor hands it back with the answer.
PRETICKED = "rsel-ticked"


class _TagControl(NamedTuple):
    control: Control
    tags: dict[str, Stored]
    none: Stored | None  # the control's choice for "none of these"
    prefix: str


class TagForm(Form[TagSet]):
    """Where there are several controls, a tag's name starts with that of its control."""

    answer = TagSet
    control_tags = ("Choices", "Taxonomy", "Rating")

    @classmethod
    def serving(cls, markup: Markup) -> Self:
        if markup.needs_region:
            raise InputError('is shown only while a region is selected: remove visibleWhen="region-selected"')
        try:
            control = markup.read()
        except InputError:
            control = markup._replace(none_class=None).read()  # that choice may belong to another control
        return cls((checked_names(control),))

    @classmethod
    def joined(cls, forms: Sequence[Form]) -> Self | None:
        """One form for all these controls, or None if they are not about one image or two tags would share a name.

        A control is left out if one that we do not serve decides whether it is shown.
        """
        controls = [form.control for form in forms]
        for _ in forms:
            names = {None, *(each.name for each in controls)}
            controls = [each for each in controls if all(own.control in names for own in each.conditions)]
        joined = cls(tuple(controls))
        has_unique_names = len(joined.listed) == sum(len(part.tags) for part in joined._parts)
        return joined if len({each.image_name for each in controls}) == 1 and has_unique_names else None

    @classmethod
    def new_config(cls, classes: list[str]) -> str:
        return new_config(classes, "multiple")

    @property
    def control(self) -> Control:
        return min(self.controls, key=lambda each: (each.type == "rating", each.most == 1))

    @cached_property
    def limits(self) -> list[tuple[list[str], int, int]]:
        """For each control that limits its ticks: its tags, and the least and the most ticks that it takes."""
        return [
            (list(tags), int(control.most == 1 and none is None), control.most)
            for control, tags, none, _ in self._parts
            if control.most
        ]

    def class_called(self, value: str, control: Control | None = None) -> str:
        return f"{(control or self.control).name}: {value}" if len(self.controls) > 1 else value

    def hidden(self, ticked: frozenset[str]) -> frozenset[str]:
        """The tags of the controls that `visibleWhen` hides while these are ticked."""
        hidden: frozenset[str] = frozenset()
        for _ in (each for each in self.controls if each.conditions):  # One control can hide another, in any order.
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
        if not any(ticks) and blank | hidden >= self.listed.keys():
            return None
        return TagSet(ticked - hidden, frozenset((blank | disputed) - hidden))

    def write(self, answer: TagSet) -> Result:
        """With nothing ticked there is still an item, which differs from a blank form and can hold our metadata."""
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
        """A hidden control was not asked about. If the majority breaks a control's limits, its tags are unknown."""
        if len(answers) == 1:
            return answers[0]
        merged = TagSet.merge([TagSet(each.ticked, each.unknown | self.hidden(each.ticked)) for each in answers])
        ticked, unknown = merged.ticked, set(merged.unknown)
        for names, least, most in self.limits:
            if (least and ticked.isdisjoint(names)) or len(ticked.intersection(names)) > most:
                unknown |= {name for each in answers for name in each.ticked}.intersection(names)
        hidden = self.hidden(ticked - unknown)
        return TagSet(ticked - unknown - hidden, frozenset(unknown - hidden))

    def unasked(self, answer: TagSet, names: Collection[str]) -> TagSet:
        later = (self.listed.keys() & names) - answer.ticked - self.hidden(answer.ticked)
        return TagSet(answer.ticked, answer.unknown | later) if later else answer

    def unseen(self, answer: TagSet, names: Collection[str]) -> TagSet:
        """The editor submits a pre-label's tick even where it had no box to show it in."""
        return self.unasked(TagSet(answer.ticked.difference(names), answer.unknown), names)

    @cached_property
    def _parts(self) -> list[_TagControl]:
        parts = []
        for control in self.controls:
            prefix, offered = self.class_called("", control), control.offered
            tags = {prefix + SEPARATOR.join(stored): stored for stored in offered if not offered[stored].means_none}
            none = next((stored for stored in offered if offered[stored].means_none), None)
            parts.append(_TagControl(control, tags, none, prefix))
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
    """Return the tags that apply, and those that are unknown, where "none of these" is ticked beside some.

    The editor allows both at once. A tick that the person made outranks one that the pre-label made.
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
