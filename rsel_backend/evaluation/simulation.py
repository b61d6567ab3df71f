"""Replay the loop on labelled images. The curves come from true labels, and a finished set from a simulated team."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from rsel_backend.api.campaign import Campaign
from rsel_backend.core.estimator import Prelabels
from rsel_backend.core.pool.geometry import normalise
from rsel_backend.evaluation.team import Annotator, SimulatedTeam
from rsel_backend.labels.answer import f1_counts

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
    truth: np.ndarray  # an answer for each image
    start: Callable[[np.ndarray, int], Campaign]  # makes a campaign on these images, with this seed
    batch_size: int
    n_rounds: int
    pool_size: int

    def draw_pool(self, seed: int) -> tuple[np.ndarray, np.random.Generator]:
        rng = np.random.default_rng(seed)
        return rng.permutation(len(self.truth))[: self.pool_size], rng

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


def simulate(features: np.ndarray, settings: Replay, seed: int) -> Iterator[CurvePoint]:
    """One run of each method. The plain classifier learns from `features`, which has a row for each image."""
    rows, rng = settings.draw_pool(seed)
    features, truth, campaign = features[rows], settings.truth[rows], settings.start(rows, seed)
    # Picks take the images that have tags, so F1 on the images that they leave would count that against them.
    one_each = all(len(answer.classes) == 1 for answer in truth)
    held_out = np.arange(len(truth) if one_each else int(MOST_LABELLED * len(truth)), len(truth))

    def point(method: str, source: np.ndarray, prelabels: np.ndarray) -> CurvePoint:
        scored = np.delete(np.arange(len(truth)), source) if one_each else held_out
        return _point(method, seed, truth[source], prelabels[scored], truth[scored])

    campaign.skip(held_out)
    for _ in replay(campaign, truth, settings.batch_size, settings.n_rounds):
        yield point(OURS, np.array(list(campaign.labels)), _answers(campaign))
    campaign.unlabel(campaign.labels)
    order = rng.permutation(len(truth) - len(held_out))
    for count in settings.random_counts:
        source = order[:count]
        campaign.label(source, truth[source])
        yield point(RANDOM, source, _answers(campaign))
        yield point(PLAIN, source, _plain_answers(features, source, truth[source], one_each))


def simulate_slowly(settings: Replay, seed: int) -> Iterator[CurvePoint]:
    """One run of our picks and one of random picks, for a kind that trains on pixels in each round.

    Both are scored on a fifth of the pool that neither may pick.
    """
    rows, rng = settings.draw_pool(seed)
    truth, n_free = settings.truth[rows], int(MOST_LABELLED * len(rows))
    batches = rng.permutation(n_free)[: settings.n_rounds * settings.batch_size].reshape(settings.n_rounds, -1)
    for method in (OURS, RANDOM):
        campaign = settings.start(rows, seed)
        campaign.skip(range(n_free, len(rows)))
        for batch in batches:
            picks = campaign.propose(len(batch)) if method == OURS else batch
            campaign.label(picks, truth[picks])
            yield _point(method, seed, truth[list(campaign.labels)], _answers(campaign)[n_free:], truth[n_free:])


def _answers(campaign: Campaign) -> np.ndarray:
    return campaign.state.loop.fit.prelabels.labels


def _point(method: str, seed: int, labels: np.ndarray, prelabels: np.ndarray, truth: np.ndarray) -> CurvePoint:
    n_right, n_all = np.sum(list(map(f1_counts, prelabels, truth)), axis=0).tolist()
    found = {name for label in labels for name in label.classes}
    return CurvePoint(method, seed, len(labels), 2 * n_right / n_all if n_all else 1.0, len(found))


def replay(campaign: Campaign, answers: np.ndarray, batch_size: int, n_rounds: int) -> Iterator[Prelabels]:
    """Label each batch from `answers`, and yield the pre-labels after it."""
    for _ in range(n_rounds):
        picks = campaign.propose(batch_size)
        campaign.label(picks, answers[picks])
        yield campaign.prelabel()


class Finished(NamedTuple):
    n_decisions: int  # every answer, with second looks
    accuracy: float  # of the whole set, against the true labels
    why_unproven: str  # empty if the promise was proven


class Release(NamedTuple):
    extended: Finished  # by carrying on the last release's proof
    anew: Finished  # by a twin, which keeps people's labels but starts its proof again


def finish(
    features: np.ndarray,
    settings: Replay,
    sizes: Sequence[int],
    annotators: Sequence[Annotator],
    seed: int,
    accuracy: float,
    report: Callable[[int], None],
) -> Iterator[Release]:
    """Finish the first images of the pool that `simulate` draws, and again as it grows through the other `sizes`.

    `report` is told the number of decisions so far.
    """
    rows, _ = settings.draw_pool(seed)

    def follow(campaign: Campaign) -> Finished:
        team = SimulatedTeam(settings.truth[rows[: len(campaign)]], annotators, seed + len(campaign) - sizes[0])
        return _follow(campaign, team, settings, accuracy, report)

    first = follow(campaign := settings.start(rows[: sizes[0]], seed))
    yield Release(first, first)
    twin = _copy(campaign) if len(sizes) > 1 else campaign
    for start, end in pairwise(sizes):
        for each in (campaign, twin):
            each.add(features[rows[start:end]])
        twin.state.attempt = None
        yield Release(follow(campaign), follow(twin))


def _copy(campaign: Campaign) -> Campaign:
    campaign.save(file := BytesIO())
    file.seek(0)
    return type(campaign).load(file)


def _follow(
    campaign: Campaign, team: SimulatedTeam, settings: Replay, accuracy: float, report: Callable[[int], None]
) -> Finished:
    plan, stuck = campaign.finish(accuracy), "The promise is not proven."
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", stuck)
        for n_decisions in team.follow(campaign, plan, max(settings.batch_size, len(campaign) // 100)):
            report(n_decisions)
    reason = next((str(each.message) for each in caught if str(each.message).startswith(stuck)), stuck)
    return Finished(team.n_decisions, team.accuracy(plan), "" if plan.proven else reason)


def plain_probe(features: np.ndarray, source: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Every row's label by logistic regression on unit-length features: what one would do without us."""
    if len(set(labels)) == 1:
        return np.repeat(labels[:1], len(features))
    points = normalise(features)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")  # few labels a class is the point
        return LogisticRegression(C=100, tol=1e-3, max_iter=1_000).fit(points[source], labels).predict(points)


def _plain_answers(features: np.ndarray, source: np.ndarray, labels: np.ndarray, one_each: bool) -> np.ndarray:
    """Every row's answer by one probe, or by a probe for each class unless each image has exactly one."""
    names = np.array(sorted({name for label in labels for name in label.classes}), object)
    if one_each:
        table = plain_probe(features, source, np.array([min(each.classes) for each in labels]))[:, None] == names
    else:
        table = np.zeros((len(features), len(names)), bool)
        for column, name in enumerate(names):
            table[:, column] = plain_probe(features, source, np.array([name in each.classes for each in labels]))
    return np.fromiter((labels[0].from_classes(names[row].tolist()) for row in table), object, len(table))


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
