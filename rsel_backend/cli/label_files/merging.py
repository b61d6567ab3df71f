"""Derive labels from the votes in a file, by the same rule as in a project."""

from collections.abc import Mapping, Sequence

from rsel_backend.cli.text import note
from rsel_backend.formats.layout import LabelFile
from rsel_backend.labels.answer import Answer
from rsel_backend.labels.consensus import Consensus, Merge, consensus
from rsel_backend.labels.reliability import Reliability
from rsel_backend.labels.rulings import can_compare, make_rulings, ruled
from rsel_backend.labels.votes import EQUALS, Team, Vote
from rsel_backend.text import count


def from_votes(
    votes: Mapping[int, Sequence[Vote]], merge: Merge, paths: Sequence[str], team: Team = EQUALS
) -> LabelFile:
    """`votes` are by the image's position, oldest first. There is no model yet, so the annotators' records decide."""
    cases = {position: consensus(own, merge, team) for position, own in votes.items()}
    if can_compare(cases):
        classes = {name for own in votes.values() for vote in own for name in vote.answer.classes}
        rulings = make_rulings(cases, Reliability(cases, len(classes)))
        cases = {position: ruled(case, rulings.get(position)) for position, case in cases.items()}
    labels = labels_of(cases)
    names = {vote.annotator for own in votes.values() for vote in own} - {None}
    if len(names) > 1:
        n_votes, n_split = sum(map(len, votes.values())), sum(case.has_dissent for case in cases.values())
        note(
            f"Read {count(n_votes, 'vote')} by {len(names):,} annotators on {count(len(votes), 'image')}. "
            f"They disagree on {n_split:,}."
        )
    if tied := [position for position, case in cases.items() if case.answer is None]:
        note(
            f"Found {count(len(tied), 'image')} with annotators evenly split, such as {paths[tied[0]]!r}. "
            "A tie gets no label, unless the command has a model that breaks it."
        )
    if partly := [
        at for at, own in labels.items() if any(own.unknown & vote.answer.classes for vote in cases[at].votes)
    ]:
        note(
            f"Annotators are evenly split on some class in {count(len(partly), 'image')}, such as "
            f"{paths[partly[0]]!r}. It is taken as unknown there."
        )
    settled = {position for position in labels if cases[position].is_settled}
    return LabelFile(labels, [], {}, [], cases=cases, team=team, settled=settled)


def labels_of(cases: Mapping[int, Consensus]) -> dict[int, Answer]:
    return {position: case.answer for position, case in cases.items() if case.answer and case.answer.text}
