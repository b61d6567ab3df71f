"""An example of a kind: a rating of an image from 1 to 5 stars. Several people's ratings merge to their median."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Any, Self

from rsel_backend.errors import InputError
from rsel_backend.kinds.kind import Kind
from rsel_backend.labels.answer import Answer
from rsel_backend.studio.form import Form, Result
from rsel_backend.studio.label_config import Markup

SCALE = ("1", "2", "3", "4", "5")


@dataclass(frozen=True)
class Stars(Answer):
    """A rating is held as text, so that a value off the scale survives and can be reported as not listed."""

    value: str

    @property
    def text(self) -> str:
        return self.value

    @classmethod
    def from_text(cls, text: str) -> Self:
        return cls(text)

    @classmethod
    def from_python(cls, value: Any, name: str, image_size: Callable[[], tuple[int, int]]) -> Self:
        if str(value) not in SCALE:
            raise InputError(f"{name} is {value!r}: a rating must be a whole number from 1 to 5")
        return cls(str(value))

    def to_python(self) -> int:
        return int(self.value)

    @classmethod
    def merge(cls, answers: Sequence[Self]) -> Self | None:
        """Of two middle ratings the lower one counts, so the median is always a rating that somebody gave."""
        counts = [int(answer.value) for answer in answers if answer.value in SCALE]
        if 2 * len(counts) > len(answers):
            return cls(str(median_low(counts)))
        # "None of these" has no place on the scale, so the commonest answer wins unless most people gave a rating.
        return super().merge(answers)


class StarsForm(Form[Stars]):
    answer = Stars
    control_tags = ("Rating",)

    @classmethod
    def serving(cls, markup: Markup) -> Self:
        form = super().serving(markup)
        if tuple(form.listed) != SCALE:
            raise InputError('must offer 1 to 5 stars and nothing else: set maxRating="5"')
        return form

    @classmethod
    def listing(cls, classes: Sequence[str]) -> Self:
        if others := [name for name in classes if name not in SCALE]:
            raise InputError(f"{others[0]!r} is no rating: the classes are the numbers from 1 to 5")
        return super().listing(classes)

    def read(self, result: object) -> Stars | None:
        match self.control.ticks_in(result):
            case [(text,)]:
                return Stars(text)
        return None

    def write(self, answer: Stars) -> Result:
        return self.control.items([{"rating": int(answer.value)}]) if answer.value in self.listed else []


class Ratings(Kind[Stars]):
    name = "rating"
    form_type = StarsForm
