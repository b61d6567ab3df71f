"""Compare arrivals with the proven images, for any kind of task, and put what is found into words.

The backend and `Campaign.drift` both call `find_drift`. An item is a task there, and a row here.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rsel_backend.core.drift.changes import Cause, Found, find_changes
from rsel_backend.core.drift.sampling import comparable_rows
from rsel_backend.kinds.presenter import Wording
from rsel_backend.labels.answer import Answer
from rsel_backend.media.appearance import WORDS
from rsel_backend.text import first_few

MOST_NAMED = 4

_ADVICE = {
    Cause.CAMERA: "Check the camera and its lighting. If the change is to stay, label the representatives, so that the "
    "model learns it.",
    Cause.NEW_CLASS: "If they need a {noun} that the project lacks, add it. Then label the representatives.",
    Cause.SHARES: "Check that the pre-labels of these are right. A new {noun} that looks like a known one has the same "
    "effect, so add one if they need it.",
    Cause.UNCLEAR: "They may be more of a known {noun}, a new {noun}, or another camera's. Add a {noun} if they need "
    "one, and label the representatives.",
}


@dataclass(frozen=True)
class Change:
    """One way in which the arrivals differ from what came before."""

    cause: Cause
    """A string: "camera", "new class", "shares", or "unclear" if the evidence does not say which."""
    summary: str
    """What was found, in a sentence."""
    advice: str
    """What to do about it."""
    p_value: float
    """It is corrected for all the tests of one comparison."""
    rows: list[int]
    """The arrivals that show the change, the clearest first."""
    representatives: list[int]
    """A few of those, which are the ones to label first."""
    shares: dict[str, tuple[float, float]] = field(default_factory=dict)
    """For each class whose share has changed, its estimated share before and among the arrivals."""


@dataclass(frozen=True)
class Drift:
    """The result of one comparison. It is true if there is any change."""

    changes: list[Change]
    """The changes that were found."""
    n_proven: int
    """How many earlier images were compared. A large set is sampled, and a group of copies or frames counts once."""
    n_arrivals: int
    """The same for the arrivals."""

    def __bool__(self) -> bool:
        return bool(self.changes)


class Evidence(NamedTuple):
    """What is known of the items. The functions are called only for a sample of them."""

    features: Callable[[list[int]], np.ndarray]  # the first encoder's
    labels: Mapping[int, Answer]  # Those of arrivals are ignored.
    measures: Callable[[list[int]], np.ndarray] | None = None  # see `media.appearance`
    related: Iterable[Sequence[int]] = ()  # groups of items that are not independent, such as copies


def find_drift(
    proven: Sequence[int],
    arrivals: Sequence[int],
    evidence: Evidence,
    wording: Wording,
    risk: float,
    rng: np.random.Generator,
) -> Drift:
    """If both sides are random draws from one source, a change is reported with a probability of at most `risk`."""
    items = [*proven, *arrivals]
    places, is_new = {item: place for place, item in enumerate(items)}, np.arange(len(items)) >= len(proven)
    related = ([places[item] for item in group if item in places] for group in evidence.related)
    rows = comparable_rows(is_new, related, rng)
    items, is_new = [items[row] for row in rows], is_new[rows]
    n_arrivals = int(np.count_nonzero(is_new))
    if not 0 < n_arrivals < len(items):
        return Drift([], len(items) - n_arrivals, n_arrivals)
    labels = [None if new else evidence.labels.get(item) for item, new in zip(items, is_new, strict=True)]
    names, classes = _class_table(labels)
    measures = evidence.measures(items) if evidence.measures else np.empty((len(items), 0))
    changes = [
        Change(
            each.cause,
            _summary(each, names, n_arrivals, wording),
            _ADVICE[each.cause].format(noun=wording.noun),
            float(np.exp(each.log_p)),
            [items[row] for row in each.rows],
            [items[row] for row in each.representatives],
            {names[code]: shares for code, shares in each.shares.items()},
        )
        for each in find_changes(evidence.features(items), is_new, classes, measures, risk, rng)
    ]
    return Drift(changes, len(items) - n_arrivals, n_arrivals)


def _class_table(labels: Sequence[Answer | None]) -> tuple[list[str], np.ndarray]:
    names = sorted({name for label in labels if label for name in label.classes})
    codes, table = {name: code for code, name in enumerate(names)}, np.zeros((len(labels), len(names)), np.float32)
    for row, label in enumerate(labels):
        if label is None:
            table[row] = np.nan
        else:
            table[row, [codes[name] for name in label.classes]] = 1
    return names, table


def _summary(found: Found, names: Sequence[str], n_arrivals: int, wording: Wording) -> str:
    some = f"{len(found.rows):,} of {n_arrivals:,} arrivals"
    if found.measure:
        column, has_risen = found.measure
        return f"The camera may have changed: {some} are {WORDS[column][has_risen]} than similar proven images."
    if found.shares:
        moves = [f"{names[code]} from about {old:.0%} to {new:.0%}" for code, (old, new) in found.shares.items()]
        return f"The shares of the {wording.plural} have shifted: {first_few(moves, MOST_NAMED)}."
    if found.cause is Cause.NEW_CLASS:
        return f"There may be a new {wording.noun}: {some} are like each other, and unlike what was proven."
    return f"One type of image has become more common: {some} are of it."
