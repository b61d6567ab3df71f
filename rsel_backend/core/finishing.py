"""A campaign's plan."""

import warnings
from collections import Counter
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic

import numpy as np

from rsel_backend.core.campaign import ArrayCampaign
from rsel_backend.core.certify.plan import Attempt, Forecast, Goal, Situation, Stage, doubts_about
from rsel_backend.core.certify.proof import Verdict
from rsel_backend.core.certify.trial import Trial
from rsel_backend.core.checks import as_count, check_picks
from rsel_backend.core.estimator import L, Prelabels, mapped


@dataclass(frozen=True)
class Frozen(Generic[L]):
    """A campaign's last attempt at a proof. All its plans share it, so that starting anew gives no fresh chance."""

    number: int
    each_class: bool
    rows: np.ndarray
    labels: np.ndarray
    trial: Trial
    doubts: np.ndarray
    dropped: bool = False

    @cached_property
    def texts(self) -> np.ndarray:
        return mapped(self.labels, lambda label: label.text)

    def saved(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        state = {name: getattr(self, name) for name in ("number", "each_class", "dropped")}
        arrays = {"rows": self.rows, "times": self.trial.times, "rates": self.trial.rates, "doubts": self.doubts}
        return state | {"labels": self.texts.tolist()}, {f"plan_{name}": each for name, each in arrays.items()}

    @classmethod
    def loaded(cls, state: dict[str, Any], arrays: dict[str, np.ndarray], from_text: Callable[[str], L]) -> "Frozen[L]":
        rows, times, rates, doubts = (arrays[f"plan_{name}"] for name in ("rows", "times", "rates", "doubts"))
        fields: dict[str, Any] = state | {"labels": mapped(np.array(state["labels"], object), from_text)}
        return cls(rows=rows, trial=Trial(times, rates), doubts=doubts, **fields)


class Plan:
    """The way to a finished set, from `Campaign.finish`. It follows whatever happens to its campaign.

    Label what `next` returns without looking at its pre-labels, until it returns nothing.
    """

    def __init__(
        self,
        campaign: ArrayCampaign,
        goal: Goal,
        to_python: Callable[[Any], Any],
        voters: Mapping[int, Container[str | None]],
    ) -> None:
        self._voters = voters  # the annotators who have answered each row
        self._campaign, self._goal, self._to_python = campaign, goal, to_python
        self._stage = Stage.TEACHING

    @property
    def proven(self) -> bool:
        """Whether the promise holds of `labels`. New rows or corrected labels can make it False again."""
        return self._situation(None).proven

    @property
    def stage(self) -> str:
        """What the last rows of `next` were for: "teaching", "mending" or "proving". Then "proven", or "stuck"."""
        return self._stage.value

    @property
    def labels(self) -> np.ndarray:
        """One for each row: a person's, or else the pre-label. None where a row was dropped or fits no class."""
        campaign, frozen = self._campaign, self._attempt
        labels = np.full(campaign.rows.n_ever, None, object) if self.proven else self._campaign.prelabel().labels
        if frozen:
            live = campaign.rows.are_live(frozen.rows)
            labels[frozen.rows[live]] = frozen.labels[live]
        labels[list(campaign.answers)] = list(campaign.answers.values())
        return mapped(labels, self._to_python)

    def next(self, k: int, *, annotator: str | None = None) -> np.ndarray:
        """At most `k` rows to label or skip. Those that have no answer yet come again.

        It is empty once the promise is proven. If too many skips stand in the way, it is empty too, with a warning.
        A row on which the votes are tied is not given to an `annotator` who has voted on it.
        """
        check_picks(k := as_count(k, "k", least=1))
        self._stage, rows = self._next(k)
        if self._stage is Stage.STUCK:
            warnings.warn(
                "The promise is not proven, since too many rows were skipped. Label some of those, or drop them.",
                stacklevel=2,
            )
        return (
            rows if annotator is None else rows[[annotator not in self._voters.get(row, ()) for row in rows.tolist()]]
        )

    def forecast(self, accuracy: float | None = None) -> Forecast:
        """About how many more decisions it will take; or would, for another `accuracy`."""
        return self._situation(self._campaign.prelabel()).forecast(accuracy)

    @property
    def _attempt(self) -> Frozen | None:
        frozen = self._campaign.frozen
        return frozen if frozen and not frozen.dropped and frozen.each_class == self._goal.each_class else None

    def _next(self, k: int) -> tuple[Stage, np.ndarray]:
        campaign, nothing = self._campaign, np.empty(0, np.intp)
        if self.proven:
            return Stage.PROVEN, nothing
        unanswered, result = self._unanswered(), self._campaign.prelabel()
        askable, situation = unanswered[~np.isin(unanswered, list(campaign.skipped))], self._situation(result)
        if frozen := self._attempt:
            # A skipped row that came after the freeze can be covered only by a new attempt.
            stranded = not len(askable) and any(result.labels[np.setdiff1d(unanswered, frozen.rows)])
            if not stranded and not situation.should_go_back():
                stage, rows = self._in_attempt(frozen, situation, np.setdiff1d(askable, frozen.rows), k)
                return stage if len(rows) else Stage.STUCK, rows
            campaign.frozen = replace(frozen, dropped=True)
            situation = replace(situation, dropped=True)
        should_teach = len(askable) and not (all(result.labels[unanswered]) and situation.should_freeze())
        # With only copies left, there is nothing to pick, and it is time to freeze.
        if should_teach and len(picks := campaign.propose(min(k, situation.most_taught or k))):
            return Stage.TEACHING, picks
        rows, last = unanswered[result.labels[unanswered].astype(bool)], campaign.frozen
        number, doubts = last.number + 1 if last else 0, 1 - result.confidence[rows]
        frozen = Frozen(number, self._goal.each_class, rows, result.labels[rows], Trial.of(len(rows)), doubts)
        campaign.frozen = frozen
        if (situation := self._situation(result)).proven:
            return Stage.PROVEN, nothing
        stage, rows = self._in_attempt(frozen, situation, nothing, k)
        return stage if len(rows) else Stage.STUCK, rows

    def _in_attempt(self, frozen: Frozen, situation: Situation, strays: np.ndarray, k: int) -> tuple[Stage, np.ndarray]:
        attempt = situation.attempt
        assert attempt is not None
        if len(coming := attempt.coming):
            return Stage.PROVING, frozen.rows[coming[:k]]
        if len(strays):
            return Stage.MENDING, strays[:k]
        rng = np.random.default_rng([self._campaign.seed, 3, frozen.number, (~frozen.trial.waiting).sum()])
        trial, chosen, drawn = situation.ask(k, rng)
        self._campaign.frozen = replace(frozen, trial=trial, doubts=attempt.doubts)
        return Stage.PROVING if len(drawn) else Stage.MENDING, frozen.rows[np.append(drawn, chosen)]

    def _unanswered(self) -> np.ndarray:
        return np.setdiff1d(self._campaign.rows.numbers, list(self._campaign.answers))

    def _situation(self, result: Prelabels | None) -> Situation:
        """With no `result`, it is good only for whether the promise is proven."""
        campaign, unanswered = self._campaign, self._unanswered()
        labelled = Counter(label.text for label in campaign.answers.values() if label)
        skipped = np.isin(unanswered, list(campaign.skipped))
        doubts = 1 - result.confidence[unanswered] if result else np.ones(len(unanswered))
        classes = mapped(result.labels[unanswered], lambda label: label.text, "") if result else doubts
        situation = Situation(
            self._goal, labelled, doubts[~skipped], classes[~skipped], skipped=Counter(classes[skipped])
        )
        if (frozen := campaign.frozen) is None:
            return situation
        rows, is_open = frozen.rows, np.isin(frozen.rows, unanswered)
        verdicts = np.where(is_open, Verdict.PENDING, Verdict.LOST)
        for place in np.flatnonzero(np.isin(rows, list(campaign.answers))).tolist():
            answer = campaign.answers[int(rows[place])]
            right = answer is not None and frozen.labels[place].agrees(answer)
            verdicts[place] = Verdict.RIGHT if right else Verdict.WRONG
        own = frozen.doubts
        if result:
            today = doubts_about(result.labels[rows] == frozen.labels, result.confidence[rows])
            own = np.where(is_open & frozen.trial.waiting, today, own)
        askable = is_open & ~np.isin(rows, list(campaign.skipped))
        last = Attempt(frozen.number, frozen.trial, verdicts, frozen.texts, own, askable, is_open & ~askable)
        n_strays = len(unanswered) - int(is_open.sum())
        return replace(situation, last=last, dropped=self._attempt is None, n_strays=n_strays)
