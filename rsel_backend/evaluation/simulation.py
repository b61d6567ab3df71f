"""Replay the loop on labelled features, with an annotator who always gives the true label."""

import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from rsel_backend.core.campaign import Campaign, Selector
from rsel_backend.core.pool.geometry import normalise
from rsel_backend.core.review import Prelabels

OURS, RANDOM, PLAIN = "rsel", "random picks", "random picks, plain classifier"
# Random picks go on past our last round, to see how many it takes to catch up.
RANDOM_GROWTH, RANDOM_STEPS = 2**0.5, 8
MOST_LABELLED = 0.8  # of the pool; accuracy is measured on the rest


class CurvePoint(NamedTuple):
    method: str
    seed: int
    n_labels: int
    accuracy: float  # of the pre-labels on rows with no label; their F1, if a row can have several classes
    n_classes: int  # that have a label


@dataclass(frozen=True)
class Replay:
    batch_size: int
    n_rounds: int
    pool_size: int
    selector: Selector = "joint"
    campaign: Callable[..., Any] = Campaign  # or what stands in for one
    classes_in: Callable[[str], Collection[str]] = lambda label: (label,)

    @property
    def random_counts(self) -> list[int]:
        budget = self.batch_size * self.n_rounds
        beyond = (round(budget * RANDOM_GROWTH**step) for step in range(1, RANDOM_STEPS + 1))
        return sorted(
            {*range(self.batch_size, budget + 1, self.batch_size)}
            | {count for count in beyond if count <= MOST_LABELLED * self.pool_size}
        )

    @property
    def n_points(self) -> int:
        """How many `simulate` yields."""
        return self.n_rounds + 2 * len(self.random_counts)


def simulate(features: np.ndarray, truth: np.ndarray, settings: Replay, seed: int) -> Iterator[CurvePoint]:
    """One run of each method, on a pool drawn from `features` (n, d) whose labels are `truth` (n,)."""
    rng = np.random.default_rng(seed)
    rows = rng.permutation(len(truth))[: settings.pool_size]
    features, truth = features[rows], truth[rows]

    def point(method: str, source: Sequence[int] | np.ndarray, guessed: np.ndarray) -> CurvePoint:
        scored = np.delete(np.arange(len(truth)), source) if one_each else held_out
        pairs = list(zip(guessed[scored], wanted[scored], strict=True))
        n_hits, n_all = sum(len(ours & theirs) for ours, theirs in pairs), sum(map(len, chain(*pairs)))
        return CurvePoint(
            method, seed, len(source), 2 * n_hits / n_all if n_all else 1.0, len(set().union(*wanted[source]))
        )

    def as_sets(labels: np.ndarray) -> np.ndarray:
        sets = {label: frozenset(settings.classes_in(label) if label else ()) for label in set(labels.tolist())}
        return np.fromiter(map(sets.__getitem__, labels.tolist()), object, len(labels))

    wanted = as_sets(truth)
    one_each = all(len(each) == 1 for each in wanted)
    campaign = settings.campaign(features, settings.selector, seed=seed)
    # Picks take the images that have tags. F1 on those that they leave would count that against them.
    held_out = np.arange(len(truth) if one_each else int(MOST_LABELLED * len(truth)), len(truth))
    campaign.skip(held_out)
    for result in replay(campaign, truth, settings.batch_size, settings.n_rounds):
        yield point(OURS, list(campaign.labels), as_sets(result.labels))
    campaign.unlabel(campaign.labels)
    order = rng.permutation(len(truth) - len(held_out))
    for count in settings.random_counts:
        source = order[:count]
        campaign.label(source, truth[source])
        yield point(RANDOM, source, as_sets(campaign.prelabel().labels))
        if one_each:
            yield point(PLAIN, source, as_sets(plain_probe(features, source, truth[source])))
        else:
            yield point(PLAIN, source, plain_probes(features, source, wanted[source]))


def replay(campaign: Campaign, answers: np.ndarray, batch_size: int, n_rounds: int) -> Iterator[Prelabels]:
    """Label each batch from `answers`, and yield the pre-labels after it."""
    for _ in range(n_rounds):
        picks = campaign.propose(batch_size)
        campaign.label(picks, answers[picks])
        yield campaign.prelabel()


class Finished(NamedTuple):
    n_decisions: int
    accuracy: float  # of the whole set


def finish(
    features: np.ndarray, truth: np.ndarray, settings: Replay, seed: int, accuracy: float, report: Callable[[int], None]
) -> Finished:
    """Follow a plan on the pool that `simulate` draws. `report` is told the decisions so far."""
    rows = np.random.default_rng(seed).permutation(len(truth))[: settings.pool_size]
    campaign, truth = settings.campaign(features[rows], settings.selector, seed=seed), truth[rows]
    plan = campaign.finish(accuracy)
    while len(asked := plan.next(max(settings.batch_size, len(rows) // 100))):
        campaign.label(asked, truth[asked])
        report(len(campaign.labels))
    return Finished(len(campaign.labels), float(np.mean(plan.labels == truth)))


def plain_probe(features: np.ndarray, source: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Every row's label by logistic regression on unit-length features: what one would do without us."""
    if len(set(labels)) == 1:
        return np.repeat(labels[:1], len(features))
    points = normalise(features)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")  # few labels a class is the point
        return LogisticRegression(C=100, tol=1e-3, max_iter=1_000).fit(points[source], labels).predict(points)


def plain_probes(features: np.ndarray, source: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Every row's set of classes, with a probe for each class."""
    names = np.array(sorted(set().union(*labels)), object)
    table = np.zeros((len(features), len(names)), bool)
    for column, name in enumerate(names):
        table[:, column] = plain_probe(features, source, np.array([name in each for each in labels]))
    return np.fromiter((frozenset(names[row]) for row in table), object, len(table))


class Curve(NamedTuple):
    n_labels: np.ndarray  # (counts,)
    accuracy: np.ndarray  # (seeds, counts)
    n_classes: np.ndarray  # (seeds, counts)

    @classmethod
    def of(cls, points: Sequence[CurvePoint], method: str) -> "Curve":
        own = sorted(point for point in points if point.method == method)
        counts = np.unique([point.n_labels for point in own])

        def table(value: Callable[[CurvePoint], float]) -> np.ndarray:
            return np.reshape([value(point) for point in own], (-1, len(counts)))

        return cls(counts, table(lambda point: point.accuracy), table(lambda point: point.n_classes))

    def labels_to_reach(self, accuracy: float) -> int | None:
        """Where the mean curve first gets there, between two measurements; None if it never does."""
        means = self.accuracy.mean(axis=0)
        reached = np.flatnonzero(means >= accuracy - 1e-12)
        if not len(reached):
            return None
        around = slice(max(reached[0] - 1, 0), reached[0] + 1)
        return round(np.interp(accuracy, means[around], self.n_labels[around]))
