"""A simulated detector and scripted people, for plans about boxes that train nothing."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import cycle
from types import SimpleNamespace

import numpy as np

from rsel_backend import Campaign
from rsel_backend.core.estimator import Prelabels
from rsel_backend.core.rows import Rows
from rsel_backend.kinds.objects.kind import Boxes
from rsel_backend.labels.boxes import boxed
from rsel_backend.labels.objects import Objects

NAMES, SIDE, GRID = ("open", "short", "spur"), 640, 8


def scene(n_objects, rng):
    """Boxes that do not touch, each in a cell of a grid."""
    corners = (np.array(np.divmod(rng.permutation(GRID**2)[:n_objects], GRID)).T + rng.uniform(0.2, 0.3)) / GRID
    found = (boxed(NAMES[rng.integers(len(NAMES))], *each, *(each + 0.5 / GRID)) for each in corners)
    return replace(Objects.of(found), size=(SIDE, SIDE))


def scenes(n, n_objects=6.6, seed=0):
    rng = np.random.default_rng([seed, 1])
    return [scene(2 + rng.poisson(n_objects - 2), rng) for _ in range(n)]


def shifted(box, across, down=0.0):
    """By those shares of its side."""
    return box._replace(shape=box.shape.moved(across * 0.5 / GRID, down * 0.5 / GRID))


class Detector:
    """Its mean error is `error` after 60 labels, and falls with that `power` of their number. Its scores are honest."""

    def __init__(self, truths, error=0.14, power=0.47, seed=0):
        rng, self._truths, self._error, self._power = np.random.default_rng([seed, 2]), truths, error, power
        self._hardness = [rng.gamma(0.8, 1.25, each.n_parts) * rng.gamma(4, 0.25) for each in truths]
        self._luck, self._made = [rng.random((each.n_parts, 3)) for each in truths], {}

    def fit(self, data, selector):
        # Second looks bring few new labels, and pre-labels are slow to make, so it learns from ten at a time.
        step = len(data.labels) // 10 * 10
        if (level := step and self._error * (step / 60) ** -self._power) not in self._made:
            self._made[level] = made = Prelabels.blank(data.n_rows)
            for row in range(data.n_rows if step else 0):
                made.labels[row], made.confidence[row] = self._detect(row, level)
        return SimpleNamespace(
            prelabels=self._made[level], opinions={}, worst_share=1.0, pick=lambda _, targets, queued, k: targets[:k]
        )

    def _detect(self, row, level):
        p_missed, p_wrong = (np.minimum(each * level * self._hardness[row], 0.5) for each in (0.9, 0.7))
        found = [
            (shifted(box, 0.5 if luck[2] < 0.5 else 0, luck[2] >= 0.5) if luck[1] < wrong else box, 1 - wrong)
            for box, missed, wrong, luck in zip(
                self._truths[row].instances, p_missed, p_wrong, self._luck[row], strict=True
            )
            if luck[0] >= missed
        ]
        return replace(Objects.scored(found), size=(SIDE, SIDE)), np.prod((1 - p_missed) * (1 - p_wrong))


def campaign_of(truths, seed=0, **detector):
    rows, estimator = Rows(np.ones((len(truths), 2), np.float32)), Detector(truths, seed=seed, **detector)
    return Campaign.__new__(Campaign)._start(Boxes, rows, estimator, "joint", "refined", seed, dict.fromkeys(NAMES, ""))


@dataclass
class Person:
    """Their edges are off by `jitter` of a box's side, and they overlook a share `misses` of what they should draw."""

    name: str
    jitter: float = 0.03
    misses: float = 0.0
    is_lazy: bool = False  # They submit every check's draft as it is.

    def answer(self, truth, draft, rng):
        if draft is not None and self.is_lazy and not draft.scores:
            return draft
        shown = draft or Objects()
        hits = shown.matches(truth)[0]
        kept = [box for box, hit in zip(shown.instances, hits, strict=True) if hit >= 0]
        lacking = [box for at, box in enumerate(truth.instances) if at not in hits and rng.random() >= self.misses]
        drawn = [box._replace(shape=box.shape.moved(*rng.normal(0, self.jitter / 2 / GRID, 2))) for box in lacking]
        return replace(Objects.of([*kept, *(box for box in drawn if box.shape)]), size=truth.size)


def as_objects(boxes):
    """A pre-label keeps its scores, and a person's drawing has none."""
    if boxes is None:
        return None
    found = Objects.from_python(boxes, "boxes", lambda: (SIDE, SIDE))
    return found if set(found.scores) - {1} else found.as_vote()


def work(campaign, plan, truths, team, seed=0, *, with_drafts=True, until=lambda: False):
    """Follow the plan until it asks nobody anything. Returns the counts of looks, edits and checks."""
    rng, done, n_idle = np.random.default_rng([seed, 3]), Counter(), 0
    for person in cycle(team):
        if n_idle == len(team) or until():
            return done
        rows = plan.next(20, annotator=person.name)
        n_idle = 0 if len(rows) else n_idle + 1
        drafts = list(map(as_objects, plan.drafts(rows))) if with_drafts else [None] * len(rows)
        answers = [person.answer(truths[row], draft, rng) for row, draft in zip(rows, drafts, strict=True)]
        for row, draft, answer in zip(rows, drafts, answers, strict=True):
            is_check = draft is not None and row in campaign.state.cases
            done.update(looks=1, edits=(draft or Objects()).n_edits(answer), checks=is_check)
        campaign.label(rows, answers, annotator=person.name, from_drafts=with_drafts)


def mean_f1(plan, truths):
    return 1 - np.mean([as_objects(label).error(truth) for label, truth in zip(plan.labels, truths, strict=True)])
