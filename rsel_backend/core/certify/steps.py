"""What the plan's driver is told, and the steps that it answers with."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from rsel_backend.core.certify.plan import Cohort, Stage
from rsel_backend.core.certify.proof import NO_FAULTS, Faults, Verdict
from rsel_backend.core.certify.trial import Trial

_SAVED_ARRAYS = ("plan_rows", "plan_times", "plan_rates", "plan_doubts")


class Items(NamedTuple):
    """What is known now of a campaign's rows or a project's tasks, by their numbers."""

    labels: Mapping[int, Hashable]  # people's
    unanswered: Collection[int]  # the items that are to get their label from the plan
    prelabels: Mapping[int, tuple[Hashable, float]] = {}  # the model's latest, each with its confidence
    # What answers say of the last attempt's labels. One with no entry is pending if it is unanswered, or else lost.
    verdicts: Mapping[int, Verdict] = {}
    skipped: Collection[int] = ()  # unanswered items that nobody will answer, and that keep their pre-labels
    exposed: Collection[int] = ()  # someone has seen their pre-labels lately, so they cannot be drawn
    held: Collection[int] = ()  # someone is reviewing them, so they are not asked for yet
    queued: Collection[int] = ()  # they are in annotators' queue already
    can_pick: bool = True  # whether any item is left to pick for training
    has_new_class: bool = False  # whether a class was added after the last attempt froze its labels
    # Where a label can be right about one class and wrong about another, the classes are its aspects.
    aspects: Collection[str] = ()
    faults: Faults = NO_FAULTS  # by item
    worst_share: float = 1.0  # the share of the wrong pre-labels that are wrong about the worst aspect


@dataclass(frozen=True)
class Attempt:
    """Pre-labels that were frozen to be proven, and the draw among them so far. It is all that a plan stores."""

    number: int  # how many attempts have shared the plan's risk before it
    each_class: bool
    cohort: Cohort
    items: Sequence[int]
    labels: Sequence[Any]  # hashable answers
    trial: Trial
    p_wrong: np.ndarray  # each label's error probability when it was asked about, or else when it was frozen
    dropped: bool = False

    def saved(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the attempt as the JSON document and the arrays of a campaign's file."""
        document = {name: getattr(self, name) for name in ("number", "each_class", "dropped")}
        document |= {"labels": [label.text for label in self.labels], "cohort": self.cohort.saved()}
        arrays = np.array(self.items, np.intp), self.trial.times, self.trial.rates, self.p_wrong
        return document, dict(zip(_SAVED_ARRAYS, arrays, strict=True))

    @classmethod
    def loaded(cls, document: dict[str, Any], arrays: dict[str, np.ndarray], from_text: Callable[[str], Any]) -> Self:
        rows, times, rates, p_wrong = (arrays[name] for name in _SAVED_ARRAYS)
        labels, cohort = list(map(cache(from_text), document["labels"])), Cohort.loaded(document.get("cohort", {}))
        number, each_class, dropped = (document[name] for name in ("number", "each_class", "dropped"))
        return cls(number, each_class, cohort, rows.tolist(), labels, Trial(times, rates), p_wrong, dropped)


class Action(Enum):
    TRAIN = auto()  # Ask for up to `n_picks` of the model's picks.
    FREEZE = auto()  # Store the new `attempt`, and get the next step.
    GO_BACK = auto()  # Store the `attempt`, which is now dropped, and get the next step.
    ASK = auto()  # Store the `attempt` if there is one. Ask for `drawn` with no pre-label in view, and for `chosen`.
    WAIT = auto()  # Enough has been asked for now.
    STOP = auto()  # The stage says whether the goal is proven.


class Step(NamedTuple):
    action: Action
    stage: Stage
    attempt: Attempt | None = None
    drawn: Sequence[int] = ()
    chosen: Sequence[int] = ()
    n_picks: int = 0
