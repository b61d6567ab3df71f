"""Derive labels from the votes in a file, by the same rule as in a project."""

from collections.abc import Mapping, Sequence

from rsel_backend.cli.text import note
from rsel_backend.formats.layout import LabelFile
from rsel_backend.labels.consensus import Merge, consensus
from rsel_backend.labels.votes import EQUALS, Team, Vote
from rsel_backend.text import count


def from_votes(
    votes: Mapping[int, Sequence[Vote]], merge: Merge, paths: Sequence[str], team: Team = EQUALS
) -> LabelFile:
    """`votes` are by the image's position, oldest first. An image whose votes tie is reported, and gets no label."""
    cases = {position: consensus(own, merge, team) for position, own in votes.items()}
    labels = {position: case.answer for position, case in cases.items() if case.answer and case.answer.text}
    names = {vote.annotator for own in votes.values() for vote in own} - {None}
    if len(names) > 1:
        n_votes, n_split = sum(map(len, votes.values())), sum(case.has_dissent for case in cases.values())
        note(
            f"Read {count(n_votes, 'vote')} by {len(names):,} annotators on {count(len(votes), 'image')}. "
            f"They disagree on {n_split:,}."
        )
    if tied := [position for position, case in cases.items() if case.answer is None]:
        note(f"Passed over {count(len(tied), 'image')} with annotators evenly split, such as {paths[tied[0]]!r}.")
    if partly := [
        at for at, own in labels.items() if any(own.unknown & vote.answer.classes for vote in cases[at].votes)
    ]:
        note(
            f"Annotators are evenly split on some class in {count(len(partly), 'image')}, such as "
            f"{paths[partly[0]]!r}. It is taken as unknown there."
        )
    settled = {position for position in labels if cases[position].is_settled}
    return LabelFile(labels, [], {}, [], cases=cases, team=team, settled=settled)
