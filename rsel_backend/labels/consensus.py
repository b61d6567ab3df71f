"""What one image's votes say together: its label, and whether that is a settled answer. See docs/method.md."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from rsel_backend.labels.answer import Answer
from rsel_backend.labels.checks import Draft, draft_of
from rsel_backend.labels.object_settling import settle_objects
from rsel_backend.labels.objects import Objects
from rsel_backend.labels.votes import EQUALS, Team, Vote

LOOKS_TO_SETTLE = 2
# An image that this many looks have not settled is left to a reviewer. Each of three people has then looked twice.
MOST_LOOKS = 6

Merge = Callable[[Sequence[Any]], Any]
"""Combines a kind's answers into one, or into None for a tie."""


class Consensus(NamedTuple):
    answer: Answer | None = None  # the label; None if no vote counts, or if the votes tie
    votes: tuple[Vote, ...] = ()  # those that count, oldest first
    is_settled: bool = False
    by_reviewer: bool = False  # it is settled by a reviewer's answer, and not by looks that agree
    is_withheld: bool = False  # a ruling has found the label too doubtful to train on
    by_object: bool = False  # it holds objects under a promise about F1, so a check is a look and a few may be disputed
    error: float = 0.0  # the loss of F1 that the disputed objects of its settled answer are expected to cause
    void: tuple[Vote, ...] = ()  # checks that left their planted error in, and so are no votes

    @property
    def looks(self) -> list[Vote]:
        return [vote for vote in self.votes if vote.is_blind or (self.by_object and vote.is_look)]

    @property
    def rests_on_check(self) -> bool:
        """Whether it is settled with only one blind look."""
        return self.is_settled and not self.by_reviewer and sum(look.is_blind for look in self.looks) < LOOKS_TO_SETTLE

    @property
    def draft(self) -> Draft | None:
        """What its next look may start from. Only a second look can be a check, and only one is tried."""
        if self.is_settled or not self.by_object or self.void or len(looks := self.looks) != 1:
            return None
        return draft if (draft := draft_of(looks[0].answer)).is_offered else None

    @property
    def n_looks_needed(self) -> int:
        """How many more looks would settle it, if they all agreed."""
        return 0 if self.is_settled else max(1, LOOKS_TO_SETTLE - len(self.looks))

    @property
    def has_dissent(self) -> bool:
        """Whether any two of its votes differ."""
        return any(not self.votes[0].answer.agrees(vote.answer) for vote in self.votes[1:])

    @property
    def is_split(self) -> bool:
        """Whether people disagree about it, and nothing has settled that."""
        return not self.is_settled and self.has_dissent

    @property
    def is_unsettleable(self) -> bool:
        return not self.is_settled and len(self.looks) >= MOST_LOOKS

    @property
    def is_disputed(self) -> bool:
        return self.is_split or self.is_unsettleable

    def is_valid(self, vote: Vote) -> bool:
        """Any vote is, except a check that does not count, since that may hold a planted error."""
        return not vote.check_of or vote in self.votes

    def times_seen(self, annotator: str | None) -> tuple[int, int]:
        """How many looks that person has given, and how many other votes. Whoever has the fewest is asked next."""
        n_looks = sum(look.annotator == annotator for look in self.looks)
        return n_looks, sum(vote.annotator == annotator for vote in (*self.votes, *self.void)) - n_looks


def consensus(
    votes: Iterable[Vote],
    merge: Merge,
    team: Team = EQUALS,
    is_listed: Callable[[Any], bool] = lambda _: True,
    *,
    by_f1: bool = False,
) -> Consensus:
    """Derive an image's label from its votes, which come oldest first.

    Votes of people who are set aside are dropped, and so are those saved before the latest verdict that overrules
    them. Two preferences then apply in turn, each only if some vote meets it: the project's own people over an
    import, and answers for which `is_listed` holds (their classes are still in the project) over the rest. The label
    is then the first of these that exists: a reviewer's answer, the answer that blind looks agree on, the votes marked
    as ground truth, and all the votes merged.

    A check counts only if it has mended its planted error. With `by_f1` it is then a look, and objects that the looks
    do not wholly agree on are settled one by one.
    """
    counted = _not_overruled([vote for vote in votes if vote.annotator not in team.set_aside or vote.imported])
    counted = [vote for vote in counted if not vote.imported] or counted
    counted = [vote for vote in counted if is_listed(vote.answer)] or counted
    counted, void = _without_void(counted)
    if not counted:
        return Consensus()
    case = Consensus(None, tuple(counted), by_object=by_f1 and isinstance(counted[0].answer, Objects), void=tuple(void))
    if reviews := list(filter(team.is_review, counted)):
        return case._replace(answer=reviews[-1].answer, is_settled=True, by_reviewer=True)
    if (agreed := _agreed(looks := case.looks, merge)) is not None:
        return case._replace(answer=agreed, is_settled=True)
    if case.by_object and len(looks) >= LOOKS_TO_SETTLE and (settled := settle_objects(looks)):
        return case._replace(answer=settled.answer, is_settled=True, error=settled.error)
    marked = [vote for vote in counted if vote.ground_truth]
    return case._replace(answer=merge([vote.answer for vote in marked or counted]))


def _without_void(votes: list[Vote]) -> tuple[list[Vote], list[Vote]]:
    """Return the votes that count, and the void checks. A check whose drawing no longer counts is in neither."""
    if not any(vote.check_of for vote in votes):
        return votes, []
    drafts = {draft.digest: draft for draft in (draft_of(vote.answer) for vote in votes if vote.is_blind)}
    void = [vote for vote in votes if vote.check_of in drafts and drafts[vote.check_of].error_is_in(vote.answer)]
    return [vote for vote in votes if vote.check_of in ("", *drafts) and vote not in void], void


def _agreed(looks: list[Vote], merge: Merge) -> Answer | None:
    """The answer that at least two people give, and more than give any other. The label under test plays no part.

    A person who is asked again may repeat a mistaken belief, so only their latest look counts. Repeats count only
    where nobody else has looked.
    """
    latest = {vote.annotator: vote.answer for vote in looks}
    answers = list(latest.values()) if len(latest) > 1 else [vote.answer for vote in looks]
    if len(answers) < LOOKS_TO_SETTLE or (merged := merge(answers)) is None:
        return None
    if not merged.per_class:
        return merged if sum(merged.agrees(each) for each in answers) >= LOOKS_TO_SETTLE else None
    # Tags and boxes are settled class by class, so three people can settle an image on which no two wholly agree.
    n_against = max(Counter(name for each in answers for name in merged.faults(each)).values(), default=0)
    is_tied = any(merged.unknown & each.classes for each in answers)
    return merged if len(answers) - n_against >= max(LOOKS_TO_SETTLE, n_against + 1) and not is_tied else None


def _not_overruled(votes: list[Vote]) -> list[Vote]:
    verdicts = [datetime.fromisoformat(vote.at) for vote in votes if vote.overrules]
    if not verdicts:
        return votes
    return [vote for vote in votes if datetime.fromisoformat(vote.saved_at or vote.at) >= max(verdicts)]


def dissent_of(cases: Collection[Consensus]) -> float:
    """The share of the cases in which people chose different classes. Tags and drawings differ far more often."""
    compared = (case for case in cases if len(case.votes) > 1 and not case.votes[0].answer.per_class)
    return sum(case.has_dissent for case in compared) / max(len(cases), 1)
