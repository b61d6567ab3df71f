"""Choose a label where votes are split, and find the labels that are too doubtful to train on. See docs/method.md.

Both rest on the model and on everybody's record, which change all the time. So they are worked out once for a batch of
votes and stored as rulings. Whoever reads a label applies the stored ruling, and needs no model.
"""

import zlib
from collections import Counter
from collections.abc import Callable, Container, Mapping
from typing import NamedTuple

from rsel_backend.labels.answer import Answer, OneClass
from rsel_backend.labels.consensus import Consensus
from rsel_backend.labels.reliability import NO_OPINIONS, Opinions, Reliability

# An answer breaks a tie, or replaces the label, only if it is this many times as likely. So labels do not flicker.
LEAST_ODDS = 1.5
# A label of one class is withheld if it is more likely than this to be wrong.
MOST_P_WRONG = 0.5
# A class with fewer labels keeps them all, since the model cannot yet tell its unusual images from mistakes.
LEAST_CLASS_SIZE = 5
# Tags and boxes that are partly wrong still teach, and no team draws boxes quite alike. So they are withheld only if
# they are right less than this share as often as the best annotator's.
LEAST_SHARE_OF_BEST = 0.25


class Ruling(NamedTuple):
    votes: int  # the checksum of the votes that it was made for; it is void once they change
    label: str | None  # the answer that was chosen among split votes, as text; None leaves the label as it is
    is_withheld: bool


def ruled(case: Consensus, ruling: Ruling | None) -> Consensus:
    if ruling is None or not _holds(ruling, case):
        return case._replace(is_withheld=False) if case.is_withheld else case
    answer = OneClass(ruling.label) if ruling.label is not None and is_open(case) else case.answer
    return case._replace(answer=answer, is_withheld=ruling.is_withheld)


def is_open(case: Consensus) -> bool:
    """Whether its label is for a ruling to choose. Any other type of answer than one class has its own merge."""
    return all(type(vote.answer) is OneClass for vote in case.votes) and case.is_split and not _is_final(case)


def awaits_ruling(case: Consensus, ruling: Ruling | None) -> bool:
    return is_open(case) and (ruling is None or not _holds(ruling, case))


def can_compare(cases: Mapping[int, Consensus]) -> bool:
    """One person who has answered each image once is taken on trust, since nothing but the model could doubt them."""
    authors = {vote.annotator for case in cases.values() for vote in case.votes if not vote.imported}
    return len(authors) > 1 or any(len(case.votes) > 1 for case in cases.values())


def held_out_opinions(
    cases: Mapping[int, Consensus], n_classes: int, cross_validate: Callable[[dict[int, Answer]], Opinions]
) -> Opinions:
    """Return the opinions of a model of what the votes alone say. No ruling trains it, so none can confirm itself."""
    if all(case.votes[0].answer.per_class for case in cases.values()):
        return NO_OPINIONS
    labels = {item: case.answer for item, case in cases.items() if case.answer is not None}
    if split := [item for item, case in cases.items() if is_open(case)]:
        found = Reliability(cases, n_classes)
        labels |= {item: _ranked(cases[item], found.probabilities(item))[0] for item in split}
    opinions = cross_validate(labels)
    # The model would speak against any answer that it has no examples of, such as "none of these".
    known = {labels[item] for item in opinions}
    return {item: own for item, own in opinions.items() if all(vote.answer in known for vote in cases[item].votes)}


def make_rulings(cases: Mapping[int, Consensus], found: Reliability, frozen: Container[int] = ()) -> dict[int, Ruling]:
    """Rule on every open case, and on every label that is to be withheld.

    The `cases` have any earlier rulings applied. A `frozen` item keeps its label, since a proof covers that one.
    """
    chosen = {
        item: case.answer if case.answer and item in frozen else _choice(case, found.probabilities(item))
        for item, case in cases.items()
        if is_open(case)
    }
    labels = {item: label for item, case in cases.items() if (label := chosen.get(item, case.answer)) is not None}
    doubtful = {item for item in _doubtful(cases, labels, found) if not _is_final(cases[item])}
    return {
        item: Ruling(_checksum(cases[item]), label.text if (label := chosen.get(item)) else None, item in doubtful)
        for item in sorted(chosen.keys() | doubtful)
    }


def _choice(case: Consensus, probabilities: Mapping[Answer, float]) -> Answer | None:
    """A label is always somebody's answer, even where the model prefers another."""
    first, second, *_ = _ranked(case, probabilities)
    return first if probabilities[first] >= LEAST_ODDS * probabilities[case.answer or second] else case.answer


def _ranked(case: Consensus, probabilities: Mapping[Answer, float]) -> list[Answer]:
    return sorted(dict.fromkeys(vote.answer for vote in case.votes), key=lambda answer: -probabilities[answer])


def _doubtful(cases: Mapping[int, Consensus], labels: Mapping[int, Answer], found: Reliability) -> list[int]:
    if all(type(label) is OneClass for label in labels.values()):
        sizes = Counter(labels.values())
        common = (item for item, label in labels.items() if sizes[label] >= LEAST_CLASS_SIZE)
        return [item for item in common if found.p_wrong(item, labels[item]) > MOST_P_WRONG]
    least = LEAST_SHARE_OF_BEST * max((record.accuracy.low for record in found.annotators()), default=0)
    agreed = (item for item in labels if not cases[item].has_dissent)
    return [item for item in agreed if 1 - found.p_wrong(item, labels[item]) < least]


def _is_final(case: Consensus) -> bool:
    return (
        case.is_settled or any(vote.ground_truth for vote in case.votes) or all(vote.overrules for vote in case.votes)
    )


def _holds(ruling: Ruling, case: Consensus) -> bool:
    return not _is_final(case) and ruling.votes == _checksum(case)


def _checksum(case: Consensus) -> int:
    return zlib.crc32(ascii([(vote.annotator, vote.answer.text) for vote in case.votes]).encode())
