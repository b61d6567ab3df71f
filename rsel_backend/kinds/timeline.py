"""A class for each range of a video.

Label Studio counts frames from 1, at the Video tag's frameRate whatever the file's own, and a range includes both ends.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from rsel_backend.core.learn.timeline import runs, smooth
from rsel_backend.core.review import Review
from rsel_backend.encoders.units import SEGMENT_SECONDS, SEGMENTS, Units
from rsel_backend.errors import InputError
from rsel_backend.kinds.campaign_learner import CampaignLearner
from rsel_backend.kinds.follower import Placed
from rsel_backend.kinds.kind import OF_IMAGES, Estimate, Learner, Method, Segment, Use
from rsel_backend.kinds.whole import Whole
from rsel_backend.labels.answer import Answer, Prelabel
from rsel_backend.studio.form import NoLabel, Result
from rsel_backend.studio.label_config import Control, Markup

DEFAULT_FRAME_RATE = 24.0


class Range(NamedTuple):
    first: int
    last: int
    label: str


@dataclass(frozen=True, slots=True)
class Timeline(Answer):
    ranges: tuple[Range, ...]  # in order

    @classmethod
    def of(cls, ranges: Iterable[Range]) -> "Timeline":
        return cls(tuple(sorted(each for each in ranges if each.first <= each.last)))


@dataclass(frozen=True)
class Timelines(Whole):
    name: ClassVar[str] = "timeline"
    control_tags: ClassVar[tuple[str, ...]] = ("TimelineLabels",)
    units: ClassVar[Units] = SEGMENTS
    refusals: ClassVar[Mapping[Use, str]] = {
        Use.MODEL: OF_IMAGES,
        Use.AUDIT: "timelines cannot be audited, since no two people draw the very same ranges",
        Use.CLASS_FOLDERS: "a timeline has many classes, so it fits in no class folder: export to .csv or .jsonl",
        Use.REVIEW: "a timeline has no one place on a map",
    }

    control: Control
    frame_rate: float

    @classmethod
    def serving(cls, markup: Markup) -> Self:
        if markup.control.get("choice") == "multiple":
            raise InputError('allows several classes for a range, which is not supported: set choice="single"')
        return cls(markup.read(), _frame_rate(markup))

    @cached_property
    def classes(self) -> Sequence[str]:
        return list(dict.fromkeys(path[-1] for path, means_none, *_ in self.control.choices if not means_none))

    @property
    def words(self) -> None:
        return None

    def read(self, result: object) -> Timeline | None:
        timeline = Timeline.of(each for value in self.control.values_in(result) for each in _ranges_in(value))
        return timeline if timeline.ranges else None

    def write(self, answer: Timeline) -> Result:
        return self.control.items(
            {"ranges": [{"start": first, "end": last}], self.control.type: [label]}
            for first, last, label in answer.ranges
            if label in self.classes
        )

    def merge(self, answers: Sequence[Timeline]) -> Timeline:
        """No two people draw the very same ranges, so there are no ties: the first stands."""
        return Counter(answers).most_common(1)[0][0]

    def no_label(self, answer: Timeline) -> NoLabel | None:
        return NoLabel.UNLISTED if self.classes_in(answer).isdisjoint(self.classes) else None

    def classes_in(self, answer: Timeline) -> set[str]:
        return {each.label for each in answer.ranges}

    def renamed(self, answer: Timeline, names: Mapping[str, str]) -> Timeline:
        return Timeline.of(each._replace(label=names.get(each.label, each.label)) for each in answer.ranges)

    def agrees(self, prelabel: Timeline, answer: Timeline) -> bool:
        return prelabel == answer

    def to_text(self, answer: Timeline) -> str:
        """JSON, such as `[[1, 48, "run"], [49, 96, "walk"]]`."""
        return json.dumps(answer.ranges, ensure_ascii=False)

    def from_text(self, text: str) -> Timeline:
        try:
            return Timeline.of(Range(int(first), int(last), str(label)) for first, last, label in json.loads(text))
        except (TypeError, ValueError):
            return Timeline(())

    def learner(self, method: Method, earlier: Learner | None = None) -> Learner:
        return _Learner(self, method, earlier)


class _Learner(CampaignLearner[Timelines]):
    def row_labels(self, answer: Answer, placed: Placed) -> dict[int, str]:
        """A segment takes the class of the range that holds its middle, unless two disagree."""
        assert isinstance(answer, Timeline)
        middles, rate = (np.arange(len(placed.rows)) + 0.5) * SEGMENT_SECONDS, self.kind.frame_rate
        claims: dict[int, set[str]] = {}
        for first, last, label in answer.ranges:
            for segment in range(*np.searchsorted(middles, ((first - 1) / rate, last / rate))):
                claims.setdefault(placed.rows[segment], set()).add(label)
        return {row: min(own) for row, own in claims.items() if len(own) == 1 and min(own) in self.kind.classes}

    def gather(self, found: Review) -> Estimate:
        prelabels, rate = {}, self.kind.frame_rate
        for task, own in self.placed.items() if found.classes else ():
            classes, ranges = smooth(found.probabilities(own.rows)), []
            for start, stop in runs(classes):
                begins, ends = _span(own, start, stop)
                ranges.append(Range(round(begins * rate) + 1, round(ends * rate), found.classes[classes[start]]))
            if (timeline := Timeline.of(ranges)).ranges:
                prelabels[task] = Prelabel(timeline, float(found.prelabels.confidence[own.rows].mean()))
        return Estimate(prelabels, len(found.classes), None)

    def segments(self, picks: list[tuple[int, int]]) -> list[Segment]:
        segments, labels = [], self.campaign.prelabel().labels
        for task, row in picks:
            number = row - self.placed[task].rows.start
            start, end = _span(self.placed[task], number, number + 1)
            segments.append(Segment(task, start, round(end, 3), labels[row]))
        return segments


def _span(placed: Placed, start: int, stop: int) -> tuple[float, float]:
    """The seconds from one segment up to another. The last runs to the end."""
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
    """As the editor reads it: 24 unless given, and below 1 it is the seconds that a frame lasts."""
    if "$" in (given := markup.of_image("frameRate")):
        raise InputError(f'labels {markup.about}, whose frameRate must be one number for all tasks, such as "25"')
    try:
        rate = float(given)
    except ValueError:
        return DEFAULT_FRAME_RATE
    return max(rate, 1 / rate) if 1e-4 < rate < 1e4 else DEFAULT_FRAME_RATE
