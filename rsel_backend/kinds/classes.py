"""One class for a whole image, or for a whole clip."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

from rsel_backend.core.campaign import review
from rsel_backend.core.examining import examined
from rsel_backend.core.review import Review
from rsel_backend.encoders.units import WHOLE_CLIP, WHOLE_IMAGE, Units
from rsel_backend.errors import InputError
from rsel_backend.jobs.prompts import words_for
from rsel_backend.kinds.campaign_learner import CampaignLearner
from rsel_backend.kinds.follower import Placed
from rsel_backend.kinds.kind import OF_IMAGES, Estimate, Learner, Method, Use
from rsel_backend.kinds.suggestions import Weighed
from rsel_backend.kinds.task_review import ClassReview
from rsel_backend.kinds.whole import Whole
from rsel_backend.labels.answer import Answer, Prelabel
from rsel_backend.studio.form import NoLabel, Result
from rsel_backend.studio.label_config import Control, Markup

SEPARATOR = " > "


@dataclass(frozen=True, slots=True)
class OneClass(Answer):
    path: tuple[str, ...]  # from the top of a taxonomy; a plain choice's has one step

    @property
    def name(self) -> str:
        return SEPARATOR.join(self.path)


NONE_FITS = OneClass(())


@dataclass(frozen=True)
class Classes(Whole):
    name: ClassVar[str] = "classes"
    control_tags: ClassVar[tuple[str, ...]] = ("Choices", "Taxonomy")
    units: ClassVar[Units] = WHOLE_IMAGE
    refusals: ClassVar[Mapping[Use, str]] = {}

    control: Control

    @classmethod
    def serving(cls, markup: Markup) -> Self:
        if markup.control.get("choice") == "multiple":
            raise InputError('allows several classes, which takes an <Image> and the kind tags: set choice="single"')
        kind = cls(markup.read())
        for name, n_paths in Counter(each.name for each in set(kind._choices)).items():
            if n_paths > 1:
                raise InputError(f"has {n_paths} classes that would be exported as {name!r}: give one an alias")
        return kind

    @property
    def classes(self) -> Sequence[str]:
        return list(self._listed)

    @cached_property
    def words(self) -> Mapping[str, str | None] | None:
        if self.units != WHOLE_IMAGE:
            return None
        return {
            SEPARATOR.join(stored): words_for(SEPARATOR.join(self.control.readings[stored]), choice.hint)
            for stored, choice in self.control.offered.items()
            if not choice.means_none
        }

    @property
    def placeholder_result(self) -> Result:
        """The choice for "None of these", if the config has one. No pre-label has it, but a sheet's verdict can."""
        return next((self._ticking(given) for given, meant in self._choices.items() if meant == NONE_FITS), [])

    def read(self, result: object) -> OneClass | None:
        if len(ticks := self.control.ticks_in(result)) != 1:
            return None
        return self._choices.get(given := OneClass(ticks[0]), given)

    def write(self, answer: OneClass) -> Result:
        return self._ticking(answer) if answer.name in self._listed else []

    def merge(self, answers: Sequence[OneClass]) -> OneClass | None:
        (first, most), *others = Counter(answers).most_common(2)
        return None if others and others[0][1] == most else first

    def no_label(self, answer: OneClass) -> NoLabel | None:
        if answer == NONE_FITS:
            return NoLabel.NONE_FITS
        return None if answer.name in self._listed else NoLabel.UNLISTED

    def classes_in(self, answer: OneClass) -> set[str]:
        return {answer.name} if answer.path else set()

    def renamed(self, answer: OneClass, names: Mapping[str, str]) -> OneClass:
        return self._listed[names[answer.name]] if answer.name in names else answer

    def agrees(self, prelabel: OneClass, answer: OneClass) -> bool:
        return prelabel.name == answer.name

    def to_text(self, answer: OneClass) -> str:
        return answer.name

    def from_text(self, text: str) -> OneClass:
        if not text:
            return NONE_FITS
        return self._listed.get(text) or OneClass(tuple(text.split(SEPARATOR)) if self._nested else (text,))

    def learner(self, method: Method, earlier: Learner | None = None) -> Learner:
        return _Learner(self, method, earlier)

    def _ticking(self, choice: OneClass) -> Result:
        return self.control.items([{self.control.type: [list(choice.path) if self._nested else choice.name]}])

    @property
    def _nested(self) -> bool:
        return self.control.nested

    @cached_property
    def _choices(self) -> dict[OneClass, OneClass]:
        """What each choice of the config means. Many tasks then share one value."""
        given = ((OneClass(stored), choice) for stored, choice in self.control.offered.items())
        return {each: NONE_FITS if choice.means_none else each for each, choice in given}

    @cached_property
    def _listed(self) -> dict[str, OneClass]:
        return {each.name: each for each in self._choices.values() if each != NONE_FITS}


class Clips(Classes):
    name = "clips"
    units = WHOLE_CLIP
    refusals: ClassVar[Mapping[Use, str]] = {Use.MODEL: OF_IMAGES}


class _Learner(CampaignLearner[Classes]):
    def row_labels(self, answer: Answer, placed: Placed) -> dict[int, str]:
        assert isinstance(answer, OneClass)
        return {placed.rows.start: answer.name}

    def weigh(self, suggestions: Mapping[int, Answer], answers: Mapping[int, Answer]) -> Weighed:
        """A suggestion that the others speak against gives way to the likelier class."""
        rows = {task: own.rows.start for task, own in self.placed.items()}
        if self.memo.get("asked") != (asked := (self._seen, rows, suggestions, self.kind)):
            self.teach({**suggestions, **answers}, (), 0)
            reviews = [self._overlay.review()] if self._overlay else []
            if not reviews or len(reviews[0].witness.rows) < len(rows):
                reviews.append(review(self.campaign))
            self.memo.update(asked=asked, learnt=self.gather(reviews[0]).prelabels, found=list(map(examined, reviews)))
        plain = super().weigh(suggestions, answers)
        prelabels, chances = {**self.memo["learnt"], **plain.prelabels}, dict(plain.chances)
        given, true = ({rows[task]: self.kind.to_text(each[task]) for task in each} for each in (suggestions, answers))  # type: ignore[arg-type]
        for checked in (each.checked(given, true) for each in reversed(self.memo["found"])):
            for task, row in ((task, rows[task]) for task in suggestions if rows[task] in checked.chances):
                label, sure = checked.prelabels[row]
                prelabels[task], chances[task] = Prelabel(self.kind.from_text(label), sure), checked.chances[row]
        # Those that were answered then were learnt as sure ones, and the answer may have been deleted since.
        return Weighed(
            {task: each for task, each in prelabels.items() if task in chances or each.confidence < 1}, chances
        )

    def gather(self, found: Review) -> Estimate:
        rows = {task: own.rows.start for task, own in self.placed.items()}
        labels, confidence = found.prelabels.labels.tolist(), found.prelabels.confidence.tolist()
        prelabels = {
            task: Prelabel(self.kind.from_text(labels[row]), confidence[row])
            for task, row in rows.items()
            if labels[row]
        }
        return Estimate(prelabels, len(found.classes), ClassReview(found, rows), found.spread)
