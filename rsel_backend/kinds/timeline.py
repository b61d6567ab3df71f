"""A class for each range of a video.

Label Studio counts frames from 1, at the Video tag's frameRate whatever the file's own, and a range includes both ends.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from rsel_backend.core.classifier import ClassFit, LabelTransfer
from rsel_backend.core.estimator import Estimator, Fit
from rsel_backend.core.learn.timeline import runs, smooth
from rsel_backend.encoders.units import SEGMENT_SECONDS, SEGMENTS
from rsel_backend.errors import InputError
from rsel_backend.kinds.kind import OF_IMAGES, Kind, Use
from rsel_backend.kinds.learner import Estimate, Learner, PickedSegment, Placed
from rsel_backend.labels.answer import Answer, OneClass, Prelabel
from rsel_backend.studio.form import Form, NoLabel, Result
from rsel_backend.studio.label_config import Markup

DEFAULT_FRAME_RATE = 24.0


class Range(NamedTuple):
    first: int
    last: int
    label: str


@dataclass(frozen=True, slots=True)
class Timeline(Answer):
    ranges: tuple[Range, ...]  # in order

    @classmethod
    def of(cls, ranges: Iterable[Range]) -> Self:
        return cls(tuple(sorted(each for each in ranges if each.first <= each.last)))

    @property
    def text(self) -> str:
        """JSON, such as `[[1, 48, "run"], [49, 96, "walk"]]`."""
        return json.dumps(self.ranges, ensure_ascii=False)

    @classmethod
    def from_text(cls, text: str) -> Self:
        try:
            return cls.of(Range(int(first), int(last), str(label)) for first, last, label in json.loads(text))
        except (TypeError, ValueError):
            return cls(())

    @property
    def classes(self) -> set[str]:
        return {each.label for each in self.ranges}

    def renamed(self, names: Mapping[str, str]) -> Self:
        return self.of(each._replace(label=names.get(each.label, each.label)) for each in self.ranges)

    @classmethod
    def merge(cls, answers: Sequence[Self]) -> Self:
        """No two people draw the very same ranges, so a tie is the usual case, and the first answer stands."""
        return Counter(answers).most_common(1)[0][0]


@dataclass(frozen=True)
class TimelineForm(Form[Timeline]):
    answer = Timeline
    control_tags = ("TimelineLabels",)

    frame_rate: float = DEFAULT_FRAME_RATE

    @classmethod
    def serving(cls, markup: Markup) -> Self:
        if markup.control.get("choice") == "multiple":
            raise InputError('allows several classes for a range, which is not supported: set choice="single"')
        return cls((markup.read(),), _frame_rate(markup))

    def read(self, result: object) -> Timeline | None:
        timeline = Timeline.of(each for value in self.control.values_in(result) for each in _ranges_in(value))
        return timeline if timeline.ranges else None

    def write(self, answer: Timeline) -> Result:
        return self.control.items(
            {"ranges": [{"start": first, "end": last}], self.control.type: [label]}
            for first, last, label in answer.ranges
            if label in self.listed
        )

    def no_label(self, answer: Timeline) -> NoLabel | None:
        return super().no_label(answer) and NoLabel.UNLISTED


class TimelineLearner(Learner):
    """Each short segment of a video is a row with one class."""

    form: TimelineForm
    units = SEGMENTS
    job = None

    def estimator(self) -> Estimator:
        return LabelTransfer(OneClass, self.method.transfer)

    def row_answers(self, answer: Timeline, placed: Placed) -> dict[int, OneClass]:
        """A segment takes the class of the range that holds its middle, unless two ranges disagree."""
        middles, rate = (np.arange(len(placed.rows)) + 0.5) * SEGMENT_SECONDS, self.form.frame_rate
        names: dict[int, set[str]] = {}
        for first, last, label in answer.ranges:
            for segment in range(*np.searchsorted(middles, ((first - 1) / rate, last / rate))):
                names.setdefault(placed.rows[segment], set()).add(label)
        return {row: OneClass(min(own)) for row, own in names.items() if len(own) == 1 and min(own) in self.form.listed}

    def task_prelabels(self, fit: Fit) -> dict[int, Prelabel]:
        assert isinstance(fit, ClassFit)
        prelabels, rate = {}, self.form.frame_rate
        for task, placed in self.placed.items() if fit.classes else ():
            codes, ranges = smooth(fit.model.predictions.probabilities[fit.data.positions(placed.rows)]), []
            for start, stop in runs(codes):
                begins, ends = _span(placed, start, stop)
                ranges.append(Range(round(begins * rate) + 1, round(ends * rate), fit.classes[codes[start]]))
            if (timeline := Timeline.of(ranges)).ranges:
                prelabels[task] = Prelabel(timeline, float(fit.prelabels.confidence[placed.rows].mean()))
        return prelabels

    def segments(self, tasks: list[int], rows: list[int]) -> list[PickedSegment]:
        segments, labels = [], self.campaign.fit.prelabels.labels
        for task, row in zip(tasks, rows, strict=True):
            number = row - self.placed[task].rows.start
            start, end = _span(self.placed[task], number, number + 1)
            segments.append(PickedSegment(task, start, round(end, 3), labels[row] and labels[row].name))
        return segments

    def estimate(self) -> Estimate:
        # The confidence of a whole timeline is only the mean of its segments', so it gives no interval.
        return super().estimate()._replace(spread=0.0)

    def review(self, fit: Fit) -> None:
        return None


class Timelines(Kind[Timeline]):
    name = "timeline"
    form_type = TimelineForm
    learner_type = TimelineLearner
    refusals: ClassVar[Mapping[Use, str]] = {
        Use.MODEL: OF_IMAGES,
        Use.AUDIT: "timelines cannot be audited, since no two people draw the very same ranges",
        Use.CLASS_FOLDERS: "a timeline has many classes, so it fits in no class folder: export to .csv or .jsonl",
        Use.REVIEW: "a timeline has no one place on a map",
    }


def _span(placed: Placed, start: int, stop: int) -> tuple[float, float]:
    """The seconds from the start of one segment to the start of another. The last segment runs to the video's end."""
    return start * SEGMENT_SECONDS, placed.seconds if stop == len(placed.rows) else stop * SEGMENT_SECONDS


def _ranges_in(value: dict[str, Any]) -> Iterator[Range]:
    match value:
        case {"ranges": list(ranges), "timelinelabels": list(labels)}:
            for each in ranges:
                match each:
                    case {"start": int() | float() as start, "end": int() | float() as end} if (
                        0 <= start < 2**31 and 0 <= end < 2**31
                    ):
                        yield from (Range(round(min(start, end)), round(max(start, end)), str(name)) for name in labels)


def _frame_rate(markup: Markup) -> float:
    """Read the frame rate as the editor does: 24 by default, and a value below 1 is the seconds that a frame lasts."""
    if "$" in (given := markup.of_image("frameRate")):
        raise InputError(f'labels {markup.about}, whose frameRate must be one number for all tasks, such as "25"')
    try:
        rate = float(given)
    except ValueError:
        return DEFAULT_FRAME_RATE
    return max(rate, 1 / rate) if 1e-4 < rate < 1e4 else DEFAULT_FRAME_RATE
