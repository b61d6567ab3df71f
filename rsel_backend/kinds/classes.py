"""One class for a whole image, or for a whole clip."""

from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar, Self

from rsel_backend.encoders.units import WHOLE_CLIP
from rsel_backend.errors import InputError
from rsel_backend.kinds.class_learner import ClassLearner
from rsel_backend.kinds.kind import OF_IMAGES, Kind, Use
from rsel_backend.labels.answer import NONE_FITS, OneClass
from rsel_backend.studio.config_writing import new_config
from rsel_backend.studio.form import SEPARATOR, Form, Result
from rsel_backend.studio.label_config import Markup


class ClassForm(Form[OneClass]):
    answer = OneClass
    control_tags = ("Choices", "Taxonomy")

    @classmethod
    def serving(cls, markup: Markup) -> Self:
        if markup.control.get("choice") == "multiple":
            raise InputError('allows several classes, which takes an <Image> and the kind tags: set choice="single"')
        return super().serving(markup)

    @classmethod
    def new_config(cls, classes: list[str]) -> str:
        return new_config(classes)

    def read(self, result: object) -> OneClass | None:
        if len(ticks := self.control.ticks_in(result)) != 1:
            return None
        return self._answers.get(ticks[0]) or OneClass(SEPARATOR.join(ticks[0]))

    def write(self, answer: OneClass) -> Result:
        return self._ticking(self.listed[answer.name].stored) if answer.name in self.listed else []

    @property
    def placeholder_result(self) -> Result:
        """The choice "None of these", if the config has one. No pre-label has it, but a sheet's verdict can."""
        return next((self._ticking(stored) for stored, answer in self._answers.items() if answer == NONE_FITS), [])

    def _ticking(self, stored: tuple[str, ...]) -> Result:
        return self.control.items([{self.control.type: [list(stored) if self.control.nested else stored[0]]}])

    @cached_property
    def _answers(self) -> dict[tuple[str, ...], OneClass]:
        """The answer that each choice gives. Many tasks then share one object."""
        offered = self.control.offered.items()
        return {stored: NONE_FITS if each.means_none else OneClass(SEPARATOR.join(stored)) for stored, each in offered}


class Classes(Kind[OneClass]):
    name = "classes"
    form_type = ClassForm


class ClipLearner(ClassLearner):
    units = WHOLE_CLIP
    job = None


class Clips(Classes):
    name = "clips"
    learner_type = ClipLearner
    refusals: ClassVar[Mapping[Use, str]] = {Use.MODEL: OF_IMAGES}
