"""What the plan's driver is told, and the steps that it answers with."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from enum import Enum, auto
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from rsel_backend.core.certify.plan import Cohort, Scope, Stage
from rsel_backend.core.certify.proof import NO_FAULTS, Faults, Verdict
from rsel_backend.core.certify.trial import Trial

_SAVED_ARRAYS = ("plan_rows", "plan_times", "plan_rates", "plan_doubts")
_SAVED_FIELDS = ("number", "each_class", "n_unsettled", "dropped", "trusts_people")


class Unsettled(NamedTuple):
    """A person's label that is not yet a settled answer."""

    p_wrong: float
    n_looks: int  # how many more would settle it, if they agreed


class Drawing(NamedTuple):
    """How people give answers that are drawn, such as boxes. It sets the edits that a look takes."""

    n_objects: float  # in a typical image
    sees_prelabels: bool  # whether a pick starts from its pre-label
    p_check: float  # the probability that a second look is a check
    least_to_check: int  # with fewer objects it never is

    def edits_to_settle(self, n_objects: np.ndarray, n_looks: np.ndarray) -> np.ndarray:
        """A blind look draws every object, and a check takes about one edit."""
        p_check = self.p_check * (n_objects >= self.least_to_check)
        return (n_looks - p_check) * n_objects + p_check


class Items(NamedTuple):
    """What is known now of a campaign's rows or a project's tasks, by their numbers."""

    labels: Mapping[int, Hashable]  # people's, which are settled unless they are listed below
    unanswered: Collection[int]  # the items that are to get their label from the plan
    prelabels: Mapping[int, tuple[Any, float]] = {}  # the model's latest, each with its confidence
    # What answers say of the last attempt's labels. One with no entry is pending if it is unanswered, or else lost.
    verdicts: Mapping[int, Verdict] = {}
    unsettled: Mapping[int, Unsettled] = {}
    disputed: Collection[int] = ()  # they have votes, but no label until someone looks again
    unsettleable: Collection[int] = ()  # people have given up on them, so they count as wrong
    n_settled_wrongly: int = 0  # an estimate, which is taken off the errors that the promise allows
    p_slip: float = 0.0  # the probability that one look is wrong
    p_settled_wrongly: float = 0.0  # the probability that two wrong looks agree before two right ones do
    requested: Sequence[int] = ()  # they are to be settled before anything else is asked
    is_out_of_reach: bool = False  # whether people disagree too often for the goal's accuracy
    skipped: Collection[int] = ()  # nobody will look at them, and they keep the label or pre-label that they have
    exposed: Collection[int] = ()  # someone has seen their pre-labels lately, so they cannot be drawn
    held: Collection[int] = ()  # they are someone else's work for now, so they are not asked for
    queued: Collection[int] = ()  # they are in annotators' queue already
    # Whether people have run out of looks, and label other items. Each label that they change is owed more looks, so
    # to wait for all that is owed could take for ever.
    is_outpaced: bool = False
    can_pick: bool = True  # whether any item is left to pick for training
    has_new_class: bool = False  # whether a class was added after the last attempt froze its labels
    is_closed: bool = False  # whether the last attempt has been accepted, so that only an extension of it can go on
    # Where a label can be right about one class and wrong about another, the classes are its aspects.
    aspects: Collection[str] = ()
    faults: Faults = NO_FAULTS  # by item
    worst_share: float = 1.0  # the share of the wrong pre-labels that are wrong about the worst aspect
    errors: Mapping[int, float] = {}  # by F1, each frozen label's error beside its item's label; 1 if it has no entry
    slices: Mapping[int, str] = {}  # each item's slice, if the goal has a field; "" stands for a missing value
    drawing: Drawing | None = None  # None if answers are only chosen, so that a look is all that one costs
    to_compare: Sequence[int] = ()  # labels to settle if training does not pay, which show whether people draw alike


@dataclass(frozen=True)
class Attempt:
    """Labels that were frozen to be proven, and the draw among them so far. It is all that a plan stores."""

    number: int  # how many attempts have shared the plan's risk before it; an extension keeps the number
    each_class: bool
    cohort: Cohort
    items: Sequence[int]
    labels: Sequence[Any]  # hashable answers
    trial: Trial
    p_wrong: np.ndarray  # each label's error probability when it was asked about, or else when it was frozen
    n_unsettled: int = 0  # the last so many labels are people's, and those before them are pre-labels
    dropped: bool = False
    trusts_people: bool = False  # an earlier release made it, which took every person's answer for settled
    scope: Scope = field(default_factory=Scope)
    slices: Sequence[str] = ()  # each item's slice when it was frozen, if the scope has a field
    risks: Mapping[str, float] = field(default_factory=dict)  # each of those slices' share of the attempt's risk

    def saved(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the attempt as the JSON document and the arrays of a campaign's file."""
        document = {name: getattr(self, name) for name in _SAVED_FIELDS}
        document |= {"labels": [label.text for label in self.labels], "cohort": self.cohort.saved()}
        document |= {"scope": asdict(self.scope), "slices": list(self.slices), "risks": dict(self.risks)}
        arrays = np.array(self.items, np.intp), self.trial.times, self.trial.rates, self.p_wrong
        return document, dict(zip(_SAVED_ARRAYS, arrays, strict=True), plan_starts=self.trial.starts)

    @classmethod
    def loaded(cls, document: dict[str, Any], arrays: dict[str, np.ndarray], from_text: Callable[[str], Any]) -> Self:
        rows, times, rates, p_wrong = (arrays[name] for name in _SAVED_ARRAYS)
        labels, cohort = list(map(cache(from_text), document["labels"])), Cohort.loaded(document.get("cohort", {}))
        fields = {name: document[name] for name in _SAVED_FIELDS}
        fields |= {name: document[name] for name in ("slices", "risks") if name in document}
        fields["scope"] = Scope.of(**document.get("scope", {}))
        trial = Trial(times, rates, arrays.get("plan_starts", np.zeros(len(rows))))
        return cls(cohort=cohort, items=rows.tolist(), labels=labels, trial=trial, p_wrong=p_wrong, **fields)


class Action(Enum):
    TRAIN = auto()  # Ask for a look at each of `chosen`, and for up to `n_picks` of the model's picks.
    FREEZE = auto()  # Store the new `attempt`, and get the next step.
    EXTEND = auto()  # The same, for an `attempt` that carries on the last one's test with more labels.
    GO_BACK = auto()  # Store the `attempt`, which is now dropped, and get the next step.
    ASK = auto()  # Store the `attempt` if there is one. Ask for one look at each of `drawn` and `chosen`.
    WAIT = auto()  # Enough has been asked for now.
    STOP = auto()  # The stage says whether the goal is proven.


class Step(NamedTuple):
    action: Action
    stage: Stage
    attempt: Attempt | None = None
    drawn: Sequence[int] = ()
    chosen: Sequence[int] = ()
    n_picks: int = 0
