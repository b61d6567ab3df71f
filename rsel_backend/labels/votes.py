"""A vote is one answer from one source, and a team says whose votes count for how much."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Generic, NamedTuple

from rsel_backend.labels.answer import A


class VoteOrigin(StrEnum):
    """The way by which a vote reached us."""

    PYTHON = "python"  # a call to a campaign, about a row that no plan or audit had asked for
    ASKED = "asked"  # a call to a campaign, which answers a plan or an audit
    EDITOR = "editor"  # Label Studio's editor
    API = "api"  # another program wrote it into Label Studio
    SHEET = "sheet"  # one of our review sheets
    DISPUTE = "dispute"  # a verdict on a dispute, given with the other answers in view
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
        was_edited: Whether it was saved again later, when other answers may have been in view.
        overrules: Whether it is a verdict on an earlier label, and so replaces the votes that were saved before it.
        annotation: The id of its annotation in Label Studio, or 0 if it has none.
        sheet: The id of the sheet that it was given on.
        seconds: How long the annotator had the task open in the editor, or None if that is unknown.
        check_of: If it is a check, the digest of the drawing whose draft it started from.
    """

    answer: A
    annotator: str | None = None
    at: str = ""
    saved_at: str = ""
    origin: VoteOrigin = VoteOrigin.PYTHON
    saw_prelabel: bool = False
    had_prediction: bool = False
    ground_truth: bool = False
    was_edited: bool = False
    overrules: bool = False
    annotation: int = 0
    sheet: str | None = None
    seconds: float | None = None
    check_of: str = ""

    @property
    def imported(self) -> bool:
        return self.origin is VoteOrigin.IMPORT

    @property
    def is_blind(self) -> bool:
        """Whether it is a look that started from a blank form."""
        return self.is_look and not self.check_of

    @property
    def is_look(self) -> bool:
        """Whether it is one known person's own answer, given with no label in view, from a blank form or as a check.

        What a program wrote into Label Studio is not one, since it may be a model's output or an upload of old labels.
        """
        if self.saw_prelabel or self.was_edited or self.overrules:
            return False
        return self.origin is VoteOrigin.ASKED or (self.origin is VoteOrigin.EDITOR and self.annotator is not None)


class Team(NamedTuple):
    """What a lead has said about the annotators, who are named as in `Vote.annotator`."""

    reviewers: frozenset[str | None] = frozenset()  # one blind answer of theirs settles an image
    set_aside: frozenset[str | None] = frozenset()  # their votes are ignored

    def is_review(self, vote: Vote) -> bool:
        """Whether this vote alone settles its image."""
        return vote.annotator in self.reviewers and (vote.is_blind or vote.origin is VoteOrigin.DISPUTE)


EQUALS = Team()
"""A team with no reviewer, in which everybody's votes count."""
