"""How many of some labels are settled answers, for a project's status and an export's certificate."""

from collections.abc import Sequence
from typing import Protocol, Self

from pydantic import BaseModel

from rsel_backend.text import count


class Case(Protocol):
    """A task's `Consensus`, or a snapshot's record of it."""

    @property
    def is_settled(self) -> bool: ...

    @property
    def is_unsettleable(self) -> bool: ...


class SettledCount(BaseModel):
    n: int
    n_settled: int
    n_unsettleable: int = 0  # No more looks are asked for, so only a reviewer can settle these.

    @classmethod
    def of(cls, cases: Sequence[Case]) -> Self:
        n_settled, n_unsettleable = sum(each.is_settled for each in cases), sum(each.is_unsettleable for each in cases)
        return cls(n=len(cases), n_settled=n_settled, n_unsettleable=n_unsettleable)

    @property
    def n_open(self) -> int:
        return self.n - self.n_settled - self.n_unsettleable

    def __str__(self) -> str:
        stuck = f", and {self.n_unsettleable:,} can be settled only by a reviewer" if self.n_unsettleable else ""
        return f"{self.n_settled:,} of {count(self.n, 'label')} {'is' if self.n_settled == 1 else 'are'} settled{stuck}"
