"""What a campaign asks of a model: an `Estimator` is given a `Dataset`, and returns a `Fit`.

Rows are known by their numbers, which never change. Arrays that have an entry for each live row, such as the features,
are indexed by position in `Dataset.rows`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from rsel_backend.core.embeddings import side_by_side
from rsel_backend.core.intervals import ClassScore
from rsel_backend.core.pool.geometry import nearest
from rsel_backend.core.pool.layout import layout_of
from rsel_backend.core.select.selectors import Selector


class Label(Protocol):
    """What this package needs of an answer. `labels.answer.Answer` provides it."""

    @property
    def text(self) -> str: ...

    @property
    def classes(self) -> Collection[str]: ...

    def agrees(self, truth: Any) -> bool: ...


L = TypeVar("L", bound=Label)
Spot = tuple[float, float, float, float]  # a part of an image: left, top, right and bottom, as shares of its sides


class Context(NamedTuple):
    """What an estimator may use besides features and answers."""

    classes: Sequence[str] = ()  # all that are listed, with or without a label
    claims: Mapping[int, Sequence[str]] = {}  # verdicts on a part of an unanswered row, oldest first
    group_sizes: Mapping[int, int] = {}  # how many images a row stands for, where it has copies outside the campaign
    job_result: Any = None  # what the kind's background job found in the pixels, by row
    withheld: Set[int] = frozenset()  # rows whose labels are probably wrong: they keep them, but teach nothing
    dissent: float = 0.0  # the share of the answered rows on which people chose different classes


@dataclass(frozen=True)
class Dataset(Generic[L]):
    """A campaign's state at one moment."""

    rows: np.ndarray  # the live rows, in rising order
    n_rows: int  # with those that were dropped
    features: np.ndarray
    answers: Mapping[int, L | None]  # None says that no class fits
    skipped: Collection[int] = ()
    context: Context = field(default_factory=Context)
    seed: int = 0

    @cached_property
    def labels(self) -> dict[int, L]:
        return {row: answer for row, answer in self.answers.items() if answer is not None}

    def positions(self, rows: ArrayLike) -> np.ndarray:
        return np.searchsorted(self.rows, rows)

    def picking_rng(self) -> np.random.Generator:
        """The same seed and the same number of answers give the same picks."""
        return np.random.default_rng([self.seed, len(self.answers), 1])


@dataclass(frozen=True)
class Prelabels:
    """Each array has an entry for each row. A row with no pre-label has None, confidence 0 and novelty 1."""

    labels: np.ndarray
    """The pre-labels. A labelled row keeps its own label."""
    confidence: np.ndarray
    """The probability that each label is right."""
    novelty: np.ndarray
    """From 0 to 1. Higher is less like any known class."""
    representative: np.ndarray
    """The row that stands for each row."""
    overruled: np.ndarray
    """Whether each label differs from its representative's."""

    @staticmethod
    def blank(n: int) -> "Prelabels":
        return Prelabels(np.full(n, None, object), np.zeros(n), np.ones(n), np.arange(n), np.zeros(n, bool))

    def copy(self) -> "Prelabels":
        return Prelabels(*(array.copy() for array in vars(self).values()))


def mapped(labels: np.ndarray, convert: Callable[[Any], Any], none: object = None) -> np.ndarray:
    """Convert each entry of an array of labels, and put `none` for None. Many rows share one label object."""
    distinct = {id(label): label for label in labels.tolist()}
    converted = {key: none if label is None else convert(label) for key, label in distinct.items()}
    return np.fromiter((converted[id(label)] for label in labels.tolist()), object, len(labels))


class Suspect(NamedTuple):
    """A person's label that is probably wrong, judging by the other labels."""

    row: int
    likelier: str  # the claim that the model would make in its place
    score: float  # from 0 to 1
    doubted: str | None = None  # the claim that is in question, unless that is the whole label


class Fit(ABC, Generic[L]):
    """A model that has been fitted to one `Dataset`. It stays valid while the campaign moves on.

    A subclass needs `prelabels` and `pick`. The rest serves the dashboard, and has defaults.
    """

    has_representatives = False

    def __init__(self, data: Dataset[L]) -> None:
        self.data = data

    @property
    @abstractmethod
    def prelabels(self) -> Prelabels: ...

    @abstractmethod
    def pick(self, selector: Selector, targets: np.ndarray, queued: np.ndarray, k: int) -> np.ndarray:
        """Choose `k` of the `targets` rows, best first, given that the `queued` rows are about to be labelled."""

    @cached_property
    def space(self) -> np.ndarray:
        """The vectors by which the live rows are compared."""
        return side_by_side([self.data.features])

    def assign(self, picks: np.ndarray) -> np.ndarray:
        """For each row, the nearest row among the picks and the labelled rows."""
        chosen, assignment = np.union1d(picks, np.array(list(self.data.labels), np.intp)), np.arange(self.data.n_rows)
        if len(chosen):
            slots = nearest(self.space, self.space[self.data.positions(chosen)], 1)[0][:, 0]
            assignment[self.data.rows], assignment[chosen] = chosen[slots], chosen
        return assignment

    def layout(self) -> np.ndarray:
        """(live rows, 2): where each lies on a map of the pool."""
        return layout_of(self.space)

    @property
    def spread(self) -> float:
        """How far the log odds of the confidence may be off. It is 0 where that is not known."""
        return 0.0

    @property
    def doubts(self) -> Mapping[int, float]:
        """For rows that the slow encoders have not seen, how much they should gain on the pre-label."""
        return {}

    @property
    def suspects(self) -> list[Suspect]:
        """The labels that seem wrong, the most doubtful first."""
        return []

    @property
    def opinions(self) -> Mapping[int, Mapping[str, float]]:
        """For labelled rows, the probability of a few answers by their text, from a model that lacks that label."""
        return {}

    @property
    def novel_groups(self) -> list[list[tuple[int, Spot | None]]]:
        """Groups of rows, or of parts of them, that are alike and like no labelled class."""
        return []

    @property
    def class_scores(self) -> Mapping[str, ClassScore]:
        """The precision and recall of each class, where an answer can hold several."""
        return {}

    @property
    def uncertain_claims(self) -> Mapping[str, list[tuple[int, float]]] | None:
        """For each claim that a sheet can ask about, the least certain rows, each with the probability of an error."""
        return None

    @property
    def worst_share(self) -> float:
        """The share of the wrong pre-labels that are wrong about the class with the most errors."""
        return 1.0

    def distance_to_labels(self) -> np.ndarray:
        """A novelty from 0 to 1 for each live row, for models that have none of their own."""
        if not self.data.labels:
            return np.ones(len(self.space))
        gaps = nearest(self.space, self.space[self.data.positions(sorted(self.data.labels))], 1)[1][:, 0]
        return np.clip(gaps**2 / 2, 0, 1)


class Estimator(Protocol[L]):
    """It may keep whatever depends on the features alone, such as a neighbour graph, from one fit to the next."""

    def fit(self, data: Dataset[L], selector: Selector) -> Fit[L]: ...


class SpaceCache:
    """Keeps the default `Fit.space` while the features stay the same, and with it the map that is drawn from it."""

    def __init__(self) -> None:
        self._features: np.ndarray | None = None

    def of(self, features: np.ndarray) -> np.ndarray:
        if features is not self._features:
            self._features, self._space = features, side_by_side([features])
        return self._space
