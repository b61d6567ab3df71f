"""A campaign's plan. It feeds the campaign to the plan's driver, and keeps the driver's attempt in the campaign."""

import warnings
from collections.abc import Container, Mapping

import numpy as np

from rsel_backend.core.campaign import ArrayCampaign
from rsel_backend.core.certify.driver import PlanDriver, seeded
from rsel_backend.core.certify.plan import Forecast, Goal, Stage
from rsel_backend.core.certify.proof import Verdict
from rsel_backend.core.certify.steps import Action, Items
from rsel_backend.core.checks import as_count, check_picks
from rsel_backend.core.estimator import mapped


class Plan:
    """A plan that ends with the whole set proven. `Campaign.finish` makes one, and it follows every later change.

    Label what `next` returns without looking at its pre-labels, until it returns nothing.
    """

    def __init__(self, campaign: ArrayCampaign, goal: Goal, per_class: bool, voters: Mapping[int, Container]) -> None:
        self._campaign, self._goal, self._stage = campaign, goal, Stage.TEACHING
        self._per_class = per_class  # whether a label can be right about one class and wrong about another
        self._voters = voters  # the annotators who have answered each row

    @property
    def proven(self) -> bool:
        """Whether the promise holds for `labels`. New rows or corrected labels can make it False again."""
        return self._driver(with_model=False).proven

    @property
    def stage(self) -> str:
        """What the last rows of `next` were for: "teaching", "mending" or "proving". It ends "proven" or "stuck"."""
        return self._stage.value

    @property
    def labels(self) -> np.ndarray:
        """Each row's label: a person's, or else the pre-label. It is None if the row was dropped or fits no class."""
        campaign, driver = self._campaign, self._driver(with_model=False)
        labels = np.full(campaign.rows.n_ever, None, object) if driver.proven else campaign.prelabel().labels
        if driver.is_under_way:
            for place in np.flatnonzero(driver.kept).tolist():
                labels[campaign.frozen.items[place]] = campaign.frozen.labels[place]
        labels[list(campaign.answers)] = list(campaign.answers.values())
        return mapped(labels, lambda label: label.to_python())

    def next(self, k: int, *, annotator: str | None = None) -> np.ndarray:
        """Return at most `k` rows to label or skip. Rows that have no answer yet come again.

        The result is empty once the promise is proven. It is also empty, with a warning, if the plan is stuck.
        A row on which the votes are tied is not given to an `annotator` who has voted on it.
        """
        check_picks(k := as_count(k, "k", least=1))
        self._stage, rows = self._next(k)
        if self._stage is Stage.STUCK:
            skips = "too many rows were skipped. Label some of those, or drop them"
            cause = skips if self._campaign.skipped else "no row has a label or can get one. Add rows, or label some"
            warnings.warn(f"The promise is not proven, since {cause}.", stacklevel=2)
        if annotator is None:
            return rows
        return rows[[annotator not in self._voters.get(row, ()) for row in rows.tolist()]]

    def forecast(self, accuracy: float | None = None) -> Forecast:
        """Estimate how many more decisions the plan will take, or would take for another `accuracy`."""
        return self._driver().forecast(accuracy)

    def _next(self, k: int) -> tuple[Stage, np.ndarray]:
        campaign, can_pick = self._campaign, True
        while True:
            step = self._driver(with_model=not self.proven, can_pick=can_pick).next_step(k, seeded(campaign.seed))
            # All of a campaign's plans share its attempt, so that starting again does not renew the risk.
            campaign.frozen = step.attempt or campaign.frozen
            if step.action is Action.TRAIN:
                if len(picks := campaign.propose(step.n_picks)):
                    return step.stage, picks
                if not can_pick:
                    return Stage.STUCK, picks
                can_pick = False  # Only copies are left, and those are never picked.
            elif step.action not in (Action.FREEZE, Action.GO_BACK):
                return step.stage, np.array([*step.drawn, *step.chosen], np.intp)

    def _driver(self, *, with_model: bool = True, can_pick: bool = True) -> PlanDriver:
        """Whether the promise is proven does not depend on the model, so asking that need not train one."""
        campaign, last, answers = self._campaign, self._campaign.frozen, self._campaign.answers
        unanswered = [row for row in campaign.rows.numbers.tolist() if row not in answers]
        prelabels, verdicts, faults = {}, {}, {}
        if with_model:
            found = campaign.prelabel()
            labels, confidence = found.labels.tolist(), found.confidence.tolist()
            prelabels = {row: (labels[row], confidence[row]) for row in unanswered if labels[row]}
        for row, label in zip(last.items, last.labels, strict=True) if last else ():
            if row in answers:
                verdicts[row] = Verdict.RIGHT if answers[row] and label.agrees(answers[row]) else Verdict.WRONG
                faults[row] = label.faults(answers[row]) if self._per_class else ()
        labelled = {row: answer for row, answer in answers.items() if answer}
        items = Items(labelled, unanswered, prelabels, verdicts, campaign.skipped, can_pick=can_pick)
        if self._per_class and self._goal.each_class:
            worst_share = campaign.fit.worst_share if prelabels else 1.0
            items = items._replace(aspects=campaign.context.classes, faults=faults, worst_share=worst_share)
        return PlanDriver(self._goal, items, last)
