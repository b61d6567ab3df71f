"""Report how accurate each annotator is, and what people disagree on."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from rsel_backend.inspection.report import UNNAMED, Annotator, Confusion
from rsel_backend.labels.answer import Answer
from rsel_backend.labels.consensus import Consensus
from rsel_backend.labels.reliability import Opinions, Reliability
from rsel_backend.text import first_few

MOST_NAMED = 5


def annotators(cases: Mapping[int, Consensus], opinions: Opinions, paths: Sequence[str]) -> list[Annotator]:
    """The least accurate comes first. The keys of `cases` and `opinions` are positions in `paths`."""
    classes = {name for case in cases.values() for vote in case.votes for name in vote.answer.classes}
    found = []
    for record in Reliability(cases, len(classes), opinions).annotators():
        confusions = [Confusion(each.true, each.given, [paths[at] for at in each.items]) for each in record.confusions]
        value, low, high = (round(each, 4) for each in record.accuracy)
        found.append(Annotator(record.name, record.n_answers, value, (low, high), confusions))
    return sorted(found, key=lambda each: each.accuracy)


def disagreements(cases: Mapping[int, Consensus], shown: Callable[[Answer], str | None]) -> dict[int, str]:
    """Say who gave what, for each image that people disagree on. Ties come first, and then the closest votes."""

    def support(case: Consensus) -> float:
        return sum(vote.answer.agrees(case.answer) for vote in case.votes) / len(case.votes) if case.answer else 0

    found = {}
    for position in sorted((at for at, case in cases.items() if case.has_dissent), key=lambda at: support(cases[at])):
        sides = defaultdict(list)
        for vote in cases[position].votes:
            sides[shown(vote.answer) or "none of these"].append(vote.annotator or UNNAMED)
        largest_first = sorted(sides.items(), key=lambda side: -len(side[1]))
        found[position] = " / ".join(f"{text} ({first_few(names, MOST_NAMED)})" for text, names in largest_first)
    return found
