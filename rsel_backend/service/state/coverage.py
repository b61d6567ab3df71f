"""Which tasks an export would lack, and what is proven of the rest. The dashboard, status and export all quote it."""

from collections.abc import Sequence

from pydantic import BaseModel

from rsel_backend.core.certify.plan import Scope
from rsel_backend.core.precision_recall import ClassEstimate
from rsel_backend.labels.consensus import MOST_LOOKS
from rsel_backend.text import count, percent

TASKS_NAMED = 10
RIGHT_MEANS = "A label is right if it equals the settled answer: the one that two looks agree on, or a reviewer's."


def named_tasks(tasks: Sequence[int]) -> str:
    """Count the tasks and name the first few, as in "2 tasks (#4, #9)"."""
    named, more = ", ".join(f"#{task}" for task in tasks[:TASKS_NAMED]), ", …" if len(tasks) > TASKS_NAMED else ""
    return f"{count(len(tasks), 'task')} ({named}{more})"


class Shortfall(BaseModel):
    """Tasks that lack a label, or a part of one, for the same reason."""

    n_tasks: int
    reason: str  # It follows words like "3 tasks".
    remedy: str = ""

    def __str__(self) -> str:
        return f"{count(self.n_tasks, 'task')} {self.reason}. {self.remedy}".rstrip()


class SetProof(BaseModel):
    """What a plan's accepted attempt proves of the labels as they are today."""

    audit: int
    promised: float  # the accuracy that it was accepted with
    accuracy: float | None  # It is lower if the set has shrunk since, and None if nothing is proven any more.
    confidence: float
    each_class: bool
    scope: Scope = Scope()
    in_each: str  # how the kind words a promise in each class
    n_tasks: int  # in the project
    n_labels: int  # people's labels, and this proof's accepted ones that still stand
    n_accepted: int
    n_later: int = 0  # people's labels of tasks that are outside its cohort
    later_classes: list[str]  # classes that were added after the pre-labels were frozen
    trusts_people: bool = True  # An earlier release made it, and its stored status does not have this field.
    n_by_reviewer: int = 0  # settled answers that rested on a reviewer's one answer when it was accepted
    moved: list[int] = []  # The first tasks that have gone to another slice since they were proven.
    to_settle: list[int] = []  # If it does not hold, these are the first tasks whose settled answers could restore it.
    class_estimates: list[ClassEstimate] = []  # They are for tags and boxes, and are no part of the promise.

    @property
    def holds(self) -> bool:
        return self.accuracy == self.promised

    @property
    def can_extend(self) -> bool:
        """Whether a plan with the same `each_class` and scope would carry it on. Any other proves the set anew."""
        return not (self.trusts_people or self.later_classes)

    def promise(self, accuracy: float, labels: str) -> str:
        """Say that this accuracy is proven of those `labels`."""
        claim = self.scope.claim(accuracy, labels) + (f" {self.in_each}" if self.each_class else "")
        return f"With {percent(self.confidence)} confidence, {claim}.{self.scope.on_recall}"

    def __str__(self) -> str:
        if self.accuracy is None:
            names, verb = ", ".join(self.later_classes), "was" if len(self.later_classes) == 1 else "were"
            why = f"{names} {verb} added after its pre-labels were made" if names else "labels have changed or gone"
            if self.moved and not names:
                why = f"the {self.scope.field} of {named_tasks(self.moved)} has changed"
            return f"The proof of {percent(self.promised)} no longer holds, since {why}."
        is_partial = self.n_labels < self.n_tasks
        text = f"The proof covers {self.n_labels:,} of the {count(self.n_tasks, 'task')}. " if is_partial else ""
        text += self.promise(self.accuracy, f"{'those' if is_partial else 'all'} {count(self.n_labels, 'label')}") + " "
        if not self.holds:
            text += f"That is less than the {percent(self.promised)} that was proven, since the set has changed. "
        verb = "was" if self.n_accepted == 1 else "were"
        text += f"People gave {self.n_labels - self.n_accepted:,}, and {self.n_accepted:,} {verb} accepted."
        if self.trusts_people:
            return f"{text} An earlier release made this proof, and assumed that people's labels are right."
        if self.n_by_reviewer:
            text += f" It rests on a reviewer's one answer for {count(self.n_by_reviewer, 'task')}."
        return text


class Coverage(BaseModel):
    missing: list[Shortfall] = []  # every task that an export would lack
    incomplete: list[Shortfall] = []  # labels that say nothing of some class
    proof: SetProof | None = None
    unsettleable: list[int] = []  # tasks on which people have given up
    n_unsettled: int = 0  # people's labels that no second look or reviewer has confirmed
    n_waiting: int = 0  # tasks with no label that the queue serves
    n_deleted: int = 0  # waiting tasks whose accepted annotation was deleted, and can be written again
    n_replaced: int = 0  # tasks that still hold an accepted annotation for an image that they no longer show
    needs_plan: bool = False  # a plan would give labels that are missing, or prove some that are not proven
    can_accept_again: bool = False  # the last audit's labels were taken back, and it still proves some

    @property
    def is_whole(self) -> bool:
        """Whether every task has a complete label, and the proof holds for them all."""
        proof = self.proof
        return proof is not None and proof.holds and proof.n_labels == proof.n_tasks and not self.incomplete

    @property
    def given_up(self) -> str:
        """Name the unsettleable tasks, if there are any."""
        if not self.unsettleable:
            return ""
        return (
            f"{MOST_LOOKS} looks have not settled {named_tasks(self.unsettleable)}. "
            "No label of such a task counts as right until a reviewer settles it."
        )

    @property
    def n_missing(self) -> int:
        return sum(each.n_tasks for each in self.missing)

    @property
    def shortfalls(self) -> list[Shortfall]:
        """The list is empty while the work is under way, since nobody then takes the set for finished."""
        return [*self.missing, *self.incomplete] if self.proof or not self.n_waiting else []
