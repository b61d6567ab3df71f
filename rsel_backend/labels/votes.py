"""A vote is one answer from one source. A label is derived from an image's votes, here and nowhere else."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Generic

from rsel_backend.labels.answer import A


class VoteOrigin(StrEnum):
    """The way by which a vote reached us."""

    PYTHON = "python"  # a call to a campaign
    EDITOR = "editor"  # Label Studio's editor
    API = "api"  # another program wrote it into Label Studio
    SHEET = "sheet"  # one of our review sheets
    IMPORT = "import"  # a file of labels that we imported as trusted


@dataclass(frozen=True, slots=True)
class Vote(Generic[A]):
    """One answer about one image, with who gave it, when and how.

    Attributes:
        answer: What the annotator said.
        annotator: Who said it, or None for one unnamed person. For a user of Label Studio this is the user's id as
            text, or the email address if an export gives that.
        at: When it was first submitted, in ISO 8601. It is empty if the time is unknown.
        saved_at: When it was last edited, in the same form.
        origin: The way by which it reached us.
        saw_prelabel: Whether the annotator is known to have started from a suggested answer.
        had_prediction: Whether the editor's form began from a prediction, which may have been a blank one.
        ground_truth: Whether it is marked as ground truth in Label Studio.
        settles: Whether it was given to settle a dispute, and so overrules the votes that were saved before it.
        annotation: The id of its annotation in Label Studio, or 0 if it has none.
        sheet: The id of the sheet that it was given on.
    """

    answer: A
    annotator: str | None = None
    at: str = ""
    saved_at: str = ""
    origin: VoteOrigin = VoteOrigin.PYTHON
    saw_prelabel: bool = False
    had_prediction: bool = False
    ground_truth: bool = False
    settles: bool = False
    annotation: int = 0
    sheet: str | None = None

    @property
    def imported(self) -> bool:
        return self.origin is VoteOrigin.IMPORT


def derive_label(
    votes: Iterable[Vote[A]],
    merge: Callable[[Sequence[A]], A | None],
    is_listed: Callable[[A], bool] = lambda _: True,
) -> A | None:
    """Return the answer that the votes give together, or None if there are no votes or they tie.

    Votes that were saved before the latest settling vote are dropped. Three preferences then apply in turn, each only
    if some vote meets it: the project's own people over an import, answers for which `is_listed` holds (their classes
    are still in the project) over the rest, and ground truth over the rest. `merge` combines the answers that remain.
    """
    counted = _not_overruled(list(votes))
    counted = [vote for vote in counted if not vote.imported] or counted
    counted = [vote for vote in counted if is_listed(vote.answer)] or counted
    counted = [vote for vote in counted if vote.ground_truth] or counted
    return merge([vote.answer for vote in counted]) if counted else None


def _not_overruled(votes: list[Vote[A]]) -> list[Vote[A]]:
    settled = [datetime.fromisoformat(vote.at) for vote in votes if vote.settles]
    if not settled:
        return votes
    return [vote for vote in votes if datetime.fromisoformat(vote.saved_at or vote.at) >= max(settled)]
