"""What a plan is asked to prove, and how it reports its progress. `PlanDriver` takes the decisions."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from rsel_backend.core.certify.proof import Promise, check_share


@dataclass(frozen=True)
class Cohort:
    """A named set of tasks or rows that one proof covers. With no `members` it has all, even those added later."""

    name: str = "all"
    members: frozenset[int] | None = None

    def __contains__(self, item: int) -> bool:
        return self.members is None or item in self.members

    def saved(self) -> dict[str, Any]:
        return {"name": self.name, "members": None if self.members is None else sorted(self.members)}

    @classmethod
    def loaded(cls, document: dict[str, Any]) -> "Cohort":
        members = document.get("members")
        return cls(document.get("name", cls.name), None if members is None else frozenset(members))


@dataclass(frozen=True)
class Goal:
    promise: Promise  # its precision is the accuracy of all the cohort's labels
    each_class: bool = False
    cohort: Cohort = Cohort()

    @classmethod
    def of(cls, accuracy: float, level: float, each_class: bool = False, cohort: Cohort = cohort) -> "Goal":
        check_share(accuracy, "accuracy")
        return cls(Promise(accuracy, level), bool(each_class), cohort)


class Stage(StrEnum):
    TEACHING = "teaching"  # picks are labelled to train the model
    MENDING = "mending"  # the labels that are most likely wrong are checked
    PROVING = "proving"  # a random sample is labelled
    PROVEN = "proven"
    STUCK = "stuck"  # nothing is left that can be asked about, or the goal is out of the team's reach


class Forecast(NamedTuple):
    """The number of decisions that remain, with an interval around it."""

    decisions: int
    low: int
    high: int
