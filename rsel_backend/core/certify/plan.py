"""What a plan is asked to prove, and how it reports its progress. `PlanDriver` takes the decisions."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from rsel_backend.core.certify.proof import Promise, check_share
from rsel_backend.errors import InputError
from rsel_backend.text import first_few, percent

# Each slice needs a proof of its own, so with more than this nearly every label would be checked by hand.
MOST_SLICES = 100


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
class Scope:
    """What a plan counts, and where its promise holds. It is fixed before the draw, since the risk rests on it."""

    field: str | None = None  # The promise holds in each slice by this field.
    critical: tuple[str, ...] = ()  # Of the images that show such a class, at least `recall` are labelled with it.
    recall: float = 0.95
    by_f1: bool = False  # The accuracy is the mean of the labels' F1, and not the share that is wholly right.

    @property
    def has_parts(self) -> bool:
        return bool(self.field or self.critical)

    @classmethod
    def of(
        cls, field: str | None = None, critical: Iterable[str] = (), recall: float = recall, by_f1: bool = False
    ) -> "Scope":
        check_share(recall, "recall")
        names = tuple(sorted(set(critical)))
        return cls(field or None, names, recall if names else cls.recall, by_f1)

    @property
    def in_each(self) -> str:
        return f" in each slice by {self.field}" if self.field else ""

    def target(self, accuracy: float, unit: str = "") -> str:
        """Name the goal in a few words. `unit` follows a share of whole labels."""
        return (f"a mean F1 of {percent(accuracy)}" if self.by_f1 else f"{percent(accuracy)}{unit}") + self.in_each

    def claim(self, accuracy: float, labels: str, *, in_future: bool = False) -> str:
        """State the promise about those `labels`, as a clause."""
        if self.by_f1:
            return (
                f"the mean F1 of {labels} {'will be' if in_future else 'is'} at least {percent(accuracy)}{self.in_each}"
            )
        return f"at least {percent(accuracy)} of {labels} {'will be' if in_future else 'are'} right{self.in_each}"

    @property
    def on_recall(self) -> str:
        """The promises about critical classes, each a sentence with a space before it."""
        there = " in each slice" if self.field else ""
        return "".join(f" The recall of {name}{there} is at least {percent(self.recall)}." for name in self.critical)

    def check(self, classes: Collection[str], slices: Iterable[str]) -> None:
        """`slices` has the slice of each item."""
        if unknown := [name for name in self.critical if name not in classes]:
            raise InputError(f"there is no class {unknown[0]!r} to call critical: give {first_few(list(classes), 20)}")
        if (n_slices := len(set(slices))) > MOST_SLICES:
            raise InputError(
                f"there are {n_slices:,} slices by {self.field}, and a plan can prove at most {MOST_SLICES}: "
                "give a field with fewer values"
            )


@dataclass(frozen=True)
class Goal:
    promise: Promise  # its precision is the accuracy of all the cohort's labels
    each_class: bool = False
    cohort: Cohort = Cohort()
    scope: Scope = Scope()

    @classmethod
    def of(
        cls, accuracy: float, level: float, each_class: bool = False, cohort: Cohort = cohort, scope: Scope = scope
    ) -> "Goal":
        check_share(accuracy, "accuracy")
        if each_class and scope.has_parts:
            raise InputError(
                "a promise for each class cannot be joined with one for each slice or about a critical class: "
                "leave one of them out"
            )
        # A promise about each class counts the labels that are right about it, so F1 plays no part.
        scope = Scope() if each_class else scope
        return cls(Promise(accuracy, level), bool(each_class), cohort, scope)


class Stage(StrEnum):
    TEACHING = "teaching"  # picks are labelled to train the model
    MENDING = "mending"  # the labels that are most likely wrong are checked
    PROVING = "proving"  # a random sample is labelled
    PROVEN = "proven"
    STUCK = "stuck"  # nothing is left that can be asked about, or the goal is out of the team's reach


class _Decisions(NamedTuple):
    decisions: int
    low: int
    high: int


class Forecast(_Decisions):
    """The number of `decisions` that remain, with an interval from `low` to `high`. It unpacks as those three."""

    edits: int | None = None
    """For boxes, how many will be drawn, moved, renamed or deleted in those decisions."""

    def with_edits(self, edits: int | None) -> "Forecast":
        forecast = Forecast(*self)
        forecast.edits = edits
        return forecast

    def __repr__(self) -> str:
        return super().__repr__()[:-1] + (")" if self.edits is None else f", edits={self.edits})")
