"""How far a team's settled answers can themselves be trusted, and what accuracy is within its reach."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from hashlib import sha256
from typing import NamedTuple

import numpy as np

from rsel_backend.core.certify.agreement import Agreement
from rsel_backend.core.intervals import share
from rsel_backend.labels.answer import Answer
from rsel_backend.labels.consensus import LOOKS_TO_SETTLE, Consensus
from rsel_backend.labels.object_agreement import object_agreement
from rsel_backend.labels.reliability import ways_to_err
from rsel_backend.labels.votes import Vote

# The assumption that mistakes fall evenly, on all classes and all wrong answers, counts as this many observations.
EVEN_WEIGHT = 5
N_CAUSES = 3
# The first so many second looks at drawings are blind, to show early whether the team draws alike.
LEAST_BLIND_PAIRS = 10
# A team's reach is questioned only after this many images have had a second look.
LEAST_COMPARED = 30
# It is then measured on a uniform sample, which grows through these sizes until the result is clear.
SAMPLE_SIZES = (50, 100, 200)
# It is clearly enough if the team's losses are at most this share of what the accuracy allows.
CLEAR_SHARE = 0.3


def agreement(
    cases: Iterable[Consensus], n_classes: int, *, is_sample: bool = False, at_best: bool = False
) -> Agreement:
    """With `at_best`, each rate of disagreement is taken at the low end of its 95% interval.

    A first look is often checked because it seems wrong. So unless the cases are a uniform sample, only second looks
    show how often a look is wrong.
    """
    cases, settled, given_up = list(cases), [], []
    for case in cases:
        if case.is_settled:
            settled.append(case)
        elif case.is_unsettleable:
            given_up.append(case)
    agreed = [case for case in settled if not case.by_reviewer]
    compared = [case for case in settled if len(case.looks) >= LOOKS_TO_SETTLE] + given_up
    # A check keeps most of the drawing that it started from, so it does not show how far two people agree.
    compared = [case for case in compared if all(look.is_blind for look in case.looks[:LOOKS_TO_SETTLE])]
    counts = Agreement(
        n_settled=len(settled),
        n_by_reviewer=len(settled) - len(agreed),
        n_by_one_person=sum(len({look.annotator for look in case.looks}) == 1 for case in agreed),
        n_unsettleable=len(given_up),
        n_compared=len(compared),
        causes=tuple(Counter(name for case in compared for name in _disputed_classes(case)).most_common(N_CAUSES)),
    )
    if any(case.by_object for case in cases):
        return object_agreement(counts, cases, compared, at_best=at_best)

    def rate(n_found: int, n: int) -> float:
        found = share(n_found, n)
        return 0.0 if found is None else found.low if at_best else found.value

    first = 0 if is_sample else 1
    judged = [(look, case.answer) for case in agreed if case.answer for look in case.looks[first:2]]
    overruled = rate(sum(not look.answer.agrees(answer) for look, answer in judged), len(judged))
    wrong = _settled_wrongly(judged, overruled, _coincidence(agreed, n_classes)) if overruled else 0.0
    lost = rate(len(given_up), len(compared))
    return replace(
        counts,
        looks_differ=rate(sum(bool(_disputed_classes(case)) for case in compared), len(compared)),
        settled_differ=2 * wrong * (1 - wrong),
        reach=(1 - wrong) * (1 - lost),
    )


def _settled_wrongly(judged: list[tuple[Vote, Answer]], overruled: float, coincidence: float) -> float:
    """The probability that two slips agree before two right looks do, given how often a look is overruled.

    Each class and each person has a rate of their own. Slips coincide more often where they crowd into a few classes,
    and less often where they are mostly one person's, since it takes two people to settle an image.
    """
    classes = ["" if answer.per_class else answer.text for _, answer in judged]
    people = [look.annotator or "" for look, _ in judged]
    cell = tuple(np.unique(each, return_inverse=True)[1] for each in (classes, people))
    sizes, counts = np.zeros((2, cell[0].max() + 1, cell[1].max() + 1))
    np.add.at(sizes, cell, 1)
    np.add.at(counts, cell, [not look.answer.agrees(answer) for look, answer in judged])
    counts *= overruled * len(judged) / counts.sum()
    of_person, of_class = (
        (counts.sum(axis) + EVEN_WEIGHT * overruled) / (sizes.sum(axis) + EVEN_WEIGHT) for axis in (0, 1)
    )
    expected = np.outer(of_class, of_person) / overruled
    rates, shares = (counts + EVEN_WEIGHT * expected) / (sizes + EVEN_WEIGHT), sizes.sum(axis=0) / len(judged)
    rate = rates @ shares
    # This is the root mean product of two different people's rates.
    if len(shares) > 1:
        rate = np.sqrt(np.maximum(rate**2 - rates**2 @ shares**2, 0) / (1 - shares @ shares))
    # A slip is overruled unless another one coincides with it, so rate = slips * (1 - coincidence * slips).
    slips = np.minimum((1 - np.sqrt(np.maximum(1 - 4 * coincidence * rate, 0))) / (2 * coincidence), 1)
    # With slips s and coincidence c, the first two looks agree wrongly with probability c s^2. One right look among
    # the first two adds 2 c s^2 (1 - s). The last term is for a fourth look, after three that all differ.
    wrong = coincidence * slips**2 * (3 - 2 * slips + 8 * (1 - coincidence) * slips)
    return float(np.average(np.minimum(wrong, 0.5), weights=sizes.sum(axis=1)))


def _coincidence(agreed: list[Consensus], n_classes: int) -> float:
    """The probability that two people who err on images of one class give the same wrong answer."""
    mistakes: dict[object, Counter] = defaultdict(Counter)
    for case in agreed:
        for look in case.looks:
            if case.answer and not case.answer.per_class and not look.answer.agrees(case.answer):
                mistakes[case.answer][look.annotator, look.answer] += 1
    n_same = n_pairs = 0
    for own in mistakes.values():
        for (person, answer), n in own.items():
            n_pairs += n * sum(m for (other, _), m in own.items() if other != person)
            n_same += n * sum(m for (other, given), m in own.items() if other != person and given == answer)
    even = 1 / ways_to_err(agreed[0].votes[0].answer, n_classes)
    return (n_same / 2 + EVEN_WEIGHT * even) / (n_pairs / 2 + EVEN_WEIGHT)


def _disputed_classes(case: Consensus) -> Collection[str]:
    """What the first two looks differ about: a pair of classes, or single classes of tags and boxes."""
    first, second = (look.answer for look in case.looks[:2])
    if first.per_class or first.agrees(second):
        return first.faults(second)
    return [" or ".join(sorted(each.caption or "none of these" for each in (first, second)))]


class Reach(NamedTuple):
    to_settle: list[int]  # the items whose settled answers would show whether the accuracy is within reach
    short: Agreement | None  # the evidence, once the accuracy is known to be out of reach


def to_compare(cases: Mapping[int, Consensus], accuracy: float, found: Agreement) -> list[int]:
    """The drawings to settle if training does not pay, since the cause may be that people cannot draw alike."""
    n_wanted = (LEAST_BLIND_PAIRS if found.reach >= accuracy else LEAST_COMPARED) - found.n_compared
    if not found.by_f1 or n_wanted <= 0:
        return []
    own = (item for item, case in cases.items() if case.answer and not (case.is_settled or case.is_unsettleable))
    return sorted(own, key=lambda item: (-len(cases[item].looks), _shuffled(item)))[:n_wanted]


def _shuffled(item: int) -> bytes:
    return sha256(str(item).encode()).digest()


def check_reach(
    cases: Mapping[int, Consensus], members: Iterable[int], n_classes: int, accuracy: float, found: Agreement
) -> Reach:
    """Second looks go to hard images, so if what they `found` is too little, a sample of all `members` decides."""
    if found.n_compared < LEAST_COMPARED or found.reach >= accuracy:
        return Reach([], None)
    order = sorted(members, key=_shuffled)
    for size in SAMPLE_SIZES:
        sample = {item: cases.get(item, Consensus()) for item in order[:size]}
        if open_items := [item for item, case in sample.items() if not (case.is_settled or case.is_unsettleable)]:
            return Reach(open_items, None)
        found = agreement(sample.values(), n_classes, is_sample=True)
        if 1 - found.reach <= CLEAR_SHARE * (1 - accuracy):
            break
        if agreement(sample.values(), n_classes, is_sample=True, at_best=True).reach < accuracy:
            break
    return Reach([], found if found.reach < accuracy else None)
