"""The kind for tags."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

from rsel_backend.encoders.units import WHOLE_IMAGE, Units
from rsel_backend.errors import InputError
from rsel_backend.jobs.objective import Objective
from rsel_backend.jobs.prompts import words_for
from rsel_backend.kinds.claims import Claims
from rsel_backend.kinds.classes import SEPARATOR
from rsel_backend.kinds.kind import Learner, Method, Use, Wording, unknown_once_renamed
from rsel_backend.kinds.tags.claims import TagClaims
from rsel_backend.kinds.tags.form import TagForm, TagSet
from rsel_backend.kinds.tags.learner import TagLearner
from rsel_backend.kinds.tags.objective import TagObjective
from rsel_backend.kinds.undrawn import Undrawn
from rsel_backend.labels.tags import NONE, joined
from rsel_backend.studio.label_config import Markup


@dataclass(frozen=True)
class Tags(TagForm, Undrawn):
    name: ClassVar[str] = "tags"
    control_tags: ClassVar[tuple[str, ...]] = ("Choices", "Taxonomy", "Rating")
    units: ClassVar[Units] = WHOLE_IMAGE
    refusals: ClassVar[Mapping[Use, str]] = {
        Use.CLASS_FOLDERS: "an image can have many tags, so it fits in no class folder: export to .csv or .jsonl"
    }
    wording: ClassVar[Wording] = Wording(
        "tag",
        "tags",
        right="A label is right when its whole set of tags is.",
        together="A label is right when its whole set of tags is.",
        each="That is for each tag on its own: a label is right about a tag if it rightly has it or lacks it.",
        in_each="about each tag",
        empty=(
            "a form that is submitted untouched counts as saying that no tag applies. To rule out slips, add "
            '<Choice value="None of these"/> and required="true" to the <Choices> tag.'
        ),
        blank="submitted blank, where the form asks for a choice",
        novel="",
        skills=(
            "Precision and recall are measured on the labelled images, each tagged without its own label. Picks are "
            "harder than the other images, which pulls them down. Right on picks is of the recent picks that had a "
            "tag or were given it."
        ),
    )

    @classmethod
    def serving(cls, markup: Markup) -> Self:
        if markup.needs_region:
            raise InputError('is shown only while a region is selected: remove visibleWhen="region-selected"')
        try:
            control = markup.read()
        except InputError:
            control = markup._replace(none_class=None).read()  # it may be a choice of another control
        names = Counter(SEPARATOR.join(stored) for stored, choice in control.offered.items() if not choice.means_none)
        for name, n_paths in names.items():
            if n_paths > 1:
                raise InputError(f"has {n_paths} classes that would be exported as {name!r}: give one an alias")
        return cls((control,))

    @classmethod
    def joined(cls, parts: Sequence["Tags"]) -> Self | None:
        """Without the controls that are shown by one that we do not serve. None unless they are about one image."""
        controls = [part.control for part in parts]
        for _ in parts:
            names = {None, *(each.name for each in controls)}
            controls = [each for each in controls if all(own.control in names for own in each.conditions)]
        kind = cls(tuple(controls))
        is_sound = len({each.image_name for each in controls}) == 1 and len(set(kind.classes)) == len(kind.classes)
        return kind if is_sound else None

    @property
    def aspects(self) -> Sequence[str]:
        return self.classes

    @property
    def claims(self) -> Claims:
        return TagClaims(self)

    @property
    def teaching(self) -> Objective:
        return TagObjective(tuple(self.classes), lambda text: self.taught(self.from_text(text)))

    @cached_property
    def words(self) -> Mapping[str, str | None]:
        return {
            name: words_for(SEPARATOR.join(control.readings[stored]), control.offered[stored].hint)
            for control, tags, *_ in self._parts
            for name, stored in tags.items()
        }

    def classes_in(self, answer: TagSet) -> set[str]:
        return set(answer.ticked)

    def unknown_in(self, answer: TagSet) -> Collection[str]:
        return answer.unknown & self._listed

    def renamed(self, answer: TagSet, names: Mapping[str, str]) -> TagSet:
        ticked = frozenset(names.get(name, name) for name in answer.ticked)
        return TagSet(ticked, unknown_once_renamed(answer.unknown, names) - ticked)

    def agrees(self, prelabel: TagSet, answer: TagSet) -> bool:
        return prelabel.ticked == answer.ticked

    def faults(self, prelabel: TagSet, answer: TagSet) -> Collection[str]:
        return prelabel.ticked ^ answer.ticked

    def caption(self, answer: TagSet) -> str:
        return ", ".join(sorted(answer.ticked)) or NONE

    def columns(self, answer: TagSet, *, typed: bool) -> dict[str, object]:
        label, unknown = joined(answer.ticked) or NONE, self.unknown_in(answer)
        if typed:
            return {"label": label, "tags": sorted(answer.ticked), "unknown": sorted(unknown)}
        return {"label": label, "unknown": joined(unknown)}

    def learner(self, method: Method, earlier: Learner | None = None) -> Learner:
        return TagLearner(self, method, earlier)
