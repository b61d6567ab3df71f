"""A campaign's plan. It feeds the campaign to the plan's driver, and keeps the driver's attempt in the campaign."""

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rsel_backend.api.roster import BLANK, PRELABEL
from rsel_backend.api.state import CampaignState, check_annotator
from rsel_backend.core.certify.agreement import Agreement
from rsel_backend.core.certify.driver import PlanDriver, seeded
from rsel_backend.core.certify.plan import Forecast, Goal, Stage
from rsel_backend.core.certify.steps import Action, Items
from rsel_backend.core.checks import as_count, check_picks
from rsel_backend.core.estimator import mapped
from rsel_backend.errors import InputError
from rsel_backend.labels.answer import NONE_FITS, Answer
from rsel_backend.labels.checks import draft_of
from rsel_backend.labels.objects import Objects
from rsel_backend.labels.plan_items import offered_drafts, plan_items
from rsel_backend.text import count


class Plan:
    """A plan that ends with the whole set proven. `Campaign.finish` makes one, and it follows every later change.

    Label what `next` returns without looking at its pre-labels or at other answers, until it returns nothing.
    For boxes, it is much less work to start from what `drafts` gives.
    """

    def __init__(self, state: CampaignState, goal: Goal, slices: Mapping[int, str] = {}) -> None:
        self._slices = slices
        self._state, self._campaign, self._goal, self._stage = state, state.loop, goal, Stage.TEACHING
        state.settle_by(by_f1=goal.scope.by_f1)

    @property
    def proven(self) -> bool:
        """Whether the promise holds for `labels`. New rows or corrected labels can make it False again."""
        return self._driver(self._from_votes()[0]).proven

    @property
    def by_f1(self) -> bool:
        """Whether the promise is about the mean of the labels' F1, and not the share of them that is wholly right."""
        return self._goal.scope.by_f1

    @property
    def stage(self) -> str:
        """What the last rows of `next` were for: "teaching", "mending" or "proving". It ends "proven" or "stuck"."""
        return self._stage.value

    @property
    def labels(self) -> np.ndarray:
        """Each row's label: people's, or else the pre-label. It is None if the row was dropped or fits no class."""
        campaign, driver, attempt = self._campaign, self._driver(self._from_votes()[0]), self._state.attempt
        self._state.rule(labels_only=driver.proven)
        labels = np.full(campaign.rows.n_ever, None, object) if driver.proven else campaign.prelabel().labels
        if attempt and driver.is_under_way:
            for place in np.flatnonzero(driver.kept).tolist():
                labels[attempt.items[place]] = attempt.labels[place]
        labels[list(campaign.answers)] = list(campaign.answers.values())
        for row, case in self._state.cases.items():
            if case.answer is None:
                answers = self._state.reliability().probabilities(row)
                labels[row] = None if (best := max(answers, key=answers.__getitem__)) == NONE_FITS else best
        return mapped(labels, lambda label: label.to_python())

    @property
    def agreement(self) -> Agreement:
        """What the settled answers rest on, how often they would differ, and the accuracy within this team's reach."""
        return self._from_votes()[1]

    @property
    def unsettleable(self) -> np.ndarray:
        """The rows that six looks have not settled. Each counts as wrong until a reviewer answers for it."""
        return np.array([row for row, case in self._state.cases.items() if case.is_unsettleable], np.intp)

    def next(self, k: int, *, annotator: str | None = None) -> np.ndarray:
        """Return at most `k` rows for that person to label or skip. Rows that have no answer yet come again.

        A row that has been answered can come again for a second look. It goes to someone else if anybody else is at
        work, so the result can be empty for one person while others still have rows. It is empty for all once the
        promise is proven, and also, with a warning, if the plan is stuck.
        """
        check_picks(k := as_count(k, "k", least=1))
        state = self._state
        state.settle_by(by_f1=self.by_f1)
        if check_annotator(annotator) in state.team.set_aside:
            return np.empty(0, np.intp)
        if state.attempt and state.attempt.trusts_people and not self.proven:
            self.restart()
        for held in state.roster.start_turn(annotator, state.cases, state.team.set_aside):
            self._stage, looks, picks = self._next(k, held)
            if looks or picks or self._stage is Stage.PROVEN:
                break
        state.roster.give([*looks, *picks], annotator)
        state.roster.offer(self._starts(looks, picks), annotator)
        if self._stage is Stage.STUCK:
            warnings.warn(f"The promise is not proven. {self._why_stuck()}", stacklevel=2)
        return np.array([*looks, *picks], np.intp)

    def drafts(self, rows: Iterable[int]) -> list[Any]:
        """Return what to show on the form of each row that `next` has just returned, as `campaign.label` takes it.

        A pick shows its pre-label. None stands for a blank form. A second look at boxes may be a check, which shows
        the first person's drawing, often with an error planted in it. Pass the corrected answers to `campaign.label`
        with `from_drafts=True`.
        """
        drafts = map(self._draft, self._campaign.rows.checked(rows).tolist())
        return [None if draft is None else draft.to_python() for draft in drafts]

    def forecast(self, accuracy: float | None = None) -> Forecast:
        """Estimate how many more decisions the plan will take, with second looks, or would for another `accuracy`.

        For boxes, the forecast also has the `edits`.
        """
        return self._driver(self._with_model()).forecast(accuracy)

    def restart(self) -> None:
        """Drop the proof so far, and keep the labels. The next proof gets a smaller share of the risk."""
        if attempt := self._state.attempt:
            self._state.attempt = replace(attempt, dropped=True, trusts_people=False)

    def _starts(self, looks: Sequence[int], picks: Sequence[int]) -> dict[int, str]:
        state, last = self._state, self._state.attempt
        frozen = dict(zip(last.items, last.labels, strict=True)) if last and not last.dropped and state.by_f1 else {}
        drafts = offered_drafts(self._goal, state.cases, looks, frozen.get)
        starts = {row: drafts[row].digest if row in drafts else BLANK for row in looks}
        return starts | {row: BLANK if self._prelabel(row) is None else PRELABEL for row in picks}

    def _draft(self, row: int) -> Answer | None:
        if (start := self._state.roster.latest_start(row)) is None:
            raise InputError(f"row {row} awaits no answer: give `drafts` the rows that `next` has just returned")
        if start in (BLANK, PRELABEL):
            return self._prelabel(row) if start == PRELABEL else None
        drawings = (vote.answer for vote in self._state.votes.get(row, ()) if isinstance(vote.answer, Objects))
        return next((draft.answer for draft in map(draft_of, drawings) if draft.digest == start), None)

    def _prelabel(self, row: int) -> Answer | None:
        return self._campaign.fit.prelabels.labels[row]

    def _next(self, k: int, held: Collection[int]) -> tuple[Stage, list[int], list[int]]:
        """Return the stage, the rows that are to get a look, and the picks."""
        if self.proven:
            return Stage.PROVEN, [], []
        campaign, state, can_pick = self._campaign, self._state, True
        while True:
            items = self._with_model()._replace(held=held, can_pick=can_pick)
            step = (driver := self._driver(items)).next_step(k, seeded(campaign.seed))
            # All of a campaign's plans share its attempt, so that starting again does not renew the risk.
            state.attempt = step.attempt or state.attempt
            looks, picks = [row for row in (*step.drawn, *step.chosen) if row not in held], []
            if step.action is Action.TRAIN:
                passed = [row for row in {*held, *state.cases} if row not in campaign.answers]
                frozen = set(driver.unanswered).difference(driver.new_unanswered, passed)
                picks = campaign.propose(step.n_picks, [*passed, *frozen]).tolist()
                if not (looks or picks) and step.n_picks and state.cases.keys() >= set(passed):
                    if not can_pick:
                        return Stage.STUCK, [], []
                    can_pick = False  # Only copies are left, and those are never picked.
                    continue
            if looks or step.action in (Action.TRAIN, Action.WAIT, Action.STOP):
                return step.stage, looks, picks

    def _why_stuck(self) -> str:
        items, agreement = self._from_votes()
        if items.is_out_of_reach:
            return agreement.shortfall(self._goal.promise.precision)
        if len(items.unsettleable) > len(items.skipped):
            return (
                f"People could not settle {count(len(items.unsettleable), 'row')}, which `plan.unsettleable` lists. "
                "Have a reviewer label them, drop them, or ask for a lower accuracy."
            )
        if items.skipped:
            return "Too many rows were skipped. Take some of the skips back with `unlabel`, or drop those rows."
        return "No row has a label or can get one. Add rows, or label some."

    def _driver(self, items: Items) -> PlanDriver:
        return PlanDriver(self._goal, items, self._state.attempt)

    def _from_votes(self, *, steers: bool = False) -> tuple[Items, Agreement]:
        """Whether the promise is proven takes no model, except to rule once on new votes while some are split."""
        state, campaign, last = self._state, self._campaign, self._state.attempt
        state.settle_by(by_f1=self.by_f1)
        state.rule(labels_only=not steers)
        trusts_people = bool(last and last.trusts_people)
        items, agreement = plan_items(
            self._goal,
            state.trusted_cases() if trusts_people else state.cases,
            [row for row in campaign.rows.numbers.tolist() if row not in state.cases],
            zip(last.items, last.labels, strict=True) if last else (),
            lambda answer: answer != NONE_FITS,
            len(campaign.context.classes),
            campaign.skipped,
            state.reliability() if steers else None,
        )
        if state.kind.form_type.answer.per_class and self._goal.each_class:
            items = items._replace(aspects=campaign.context.classes)
        items = items._replace(slices=self._slices)
        return items, Agreement(trusts_people=True) if trusts_people else agreement

    def _with_model(self) -> Items:
        items, found = self._from_votes(steers=True)[0], self._campaign.prelabel()
        labels, confidence = found.labels.tolist(), found.confidence.tolist()
        prelabels = {row: (labels[row], confidence[row]) for row in items.unanswered if labels[row]}
        worst_share = self._campaign.fit.worst_share if prelabels and items.aspects else 1.0
        return items._replace(prelabels=prelabels, worst_share=worst_share)
