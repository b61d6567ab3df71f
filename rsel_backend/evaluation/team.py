"""Simulated annotators, who know each image's true class or tags and sometimes give another answer."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from rsel_backend.api.campaign import Campaign
from rsel_backend.api.plan import Plan
from rsel_backend.labels.answer import Answer, OneClass


class Annotator(NamedTuple):
    """How one simulated person errs. Each mistake is drawn afresh, so none depends on the image being hard."""

    p_slip: float = 0.0  # A slip gives any other class, or gets one tag wrong.
    confused: tuple[str, str] | None = None  # two classes that they take for each other
    p_confused: float = 0.3  # how often they do, on an image of either


PERFECT = (Annotator(),)


class SimulatedTeam:
    """Annotators who take turns at a campaign, under the names "1", "2" and so on.

    Args:
        truth: Each row's true answer, or the name of its true class.
        annotators: How each one errs.
        seed: It decides every mistake.

    Examples:
        >>> campaign = Campaign([[0, 1], [0, 1.1], [1, 0], [1.1, 0]])
        >>> team = SimulatedTeam(["up", "up", "right", "right"], [Annotator(), Annotator()])
        >>> plan = campaign.finish(0.9)
        >>> n_decisions = list(team.follow(campaign, plan, batch_size=2))
        >>> plan.proven, team.accuracy(plan)
        (True, 1.0)
    """

    def __init__(
        self, truth: Sequence[Answer | str] | np.ndarray, annotators: Sequence[Annotator] = PERFECT, seed: int = 0
    ) -> None:
        self._truth = [each if isinstance(each, Answer) else OneClass(str(each)) for each in truth]
        self._classes = sorted({name for answer in set(self._truth) for name in answer.classes})
        self._rng = np.random.default_rng(seed)
        self.annotators = {str(number): each for number, each in enumerate(annotators, 1)}
        self.n_decisions = 0
        """Every answer so far, with second looks."""

    def answers(self, rows: Sequence[int] | np.ndarray, name: str) -> list[Answer]:
        self.n_decisions += len(rows)
        return [self._answer(self._truth[row], self.annotators[name]) for row in rows]

    def follow(self, campaign: Campaign, plan: Plan, batch_size: int) -> Iterator[int]:
        """Take turns until the plan has nothing for anybody, and yield `n_decisions` after each batch."""
        n_before = None
        while n_before != self.n_decisions:
            n_before = self.n_decisions
            for name in self.annotators:
                if len(rows := plan.next(batch_size, annotator=name)):
                    campaign.label(rows, self.answers(rows, name), annotator=name)
                    yield self.n_decisions
                elif plan.stage in ("proven", "stuck"):
                    return

    def accuracy(self, plan: Plan) -> float:
        """The share of the plan's labels that are truly right, or their mean F1 if its promise is about that."""
        pairs = zip(plan.labels, self._truth, strict=True)
        if plan.by_f1:
            return 1 - fmean(true.from_classes(sorted(label or ())).error(true) for label, true in pairs)
        return fmean(label == true.to_python() for label, true in pairs)

    def _answer(self, true: Answer, annotator: Annotator) -> Answer:
        if self._rng.random() < annotator.p_slip:
            if true.per_class:
                return true.from_classes(sorted(true.classes ^ {self._any_of(self._classes)}))
            return true.from_classes([self._any_of([name for name in self._classes if name not in true.classes])])
        if annotator.confused and self._rng.random() < annotator.p_confused:
            return true.renamed(dict([annotator.confused, (annotator.confused[1], annotator.confused[0])]))
        return true

    def _any_of(self, names: Sequence[str]) -> str:
        return names[int(self._rng.integers(len(names)))]
