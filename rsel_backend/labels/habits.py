"""Find who is careless or hasty, and who confuses two classes. People read this, so the evidence must be clear."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from math import asin, hypot, sqrt
from statistics import median
from typing import NamedTuple

from scipy.special import bdtrc, ndtri
from scipy.stats import hypergeom

from rsel_backend.core.intervals import TAIL
from rsel_backend.labels.consensus import Consensus
from rsel_backend.labels.reliability import Accuracy, AnnotatorRecord

# The probability that each test wrongly singles out anybody of a team.
FALSE_ALARM_RATE = 0.005
# A smaller difference in accuracy is not worth a lead's time, however sure it is.
LEAST_GAP = 0.05
# A careless person is called hasty if their median time is at most this share of the better colleague's.
HASTY_PACE = 0.6
LEAST_TIMED = LEAST_CONFUSED = 5

Name = str | None


class Habit(NamedTuple):
    """Mistakes that one person makes about the same classes, in either direction."""

    classes: tuple[str, ...]  # A tag or a class of boxes can be at fault by itself. An empty name is "none of these".
    items: list[int]


class Habits(NamedTuple):
    seconds: float | None  # the median time for an answer
    confused: list[Habit]
    better: AnnotatorRecord | None  # a colleague who is clearly more often right, if this person is careless
    is_hasty: bool


def habits(records: Sequence[AnnotatorRecord], cases: Mapping[int, Consensus], n_classes: int) -> dict[Name, Habits]:
    """`records` come from the `Reliability` of the same `cases`."""
    answered, times = defaultdict(set), defaultdict[Name, list[float]](list)
    for item, case in cases.items():
        for vote in case.votes:
            answered[vote.annotator].add(item)
            times[vote.annotator] += [vote.seconds] if vote.seconds else []
    paces = {name: median(own) for name, own in times.items() if len(own) >= LEAST_TIMED}
    per_class = any(vote.answer.per_class for case in cases.values() for vote in case.votes[:1])
    mistakes = {record.name: _by_classes(record, per_class) for record in records}
    wrong = {name: {item for items in own.values() for item in items} for name, own in mistakes.items()}
    favourites = {
        name: _favourites(own, [cases[item] for item in answered[name]], n_classes, per_class, len(records))
        for name, own in mistakes.items()
    }
    level = FALSE_ALARM_RATE / max(sum(map(len, favourites.values())), 1)

    def is_own(name: Name, habit: Habit) -> bool:
        """Fisher's exact test that the person makes this mistake more often than colleagues do."""
        n_made = sum(len(mistakes[each].get(habit.classes, ())) for each in mistakes)
        n_all = sum(record.n_answers for record in records)
        n_own = next(record.n_answers for record in records if record.name == name)
        return hypergeom.sf(len(habit.items) - 1, n_all, n_made, n_own) <= level

    def is_better(other: AnnotatorRecord, own: AnnotatorRecord) -> bool:
        """Somebody who mostly takes second looks gets the hard images, so the images that both had must agree."""
        both = answered[own.name] & answered[other.name]
        is_apart = _is_higher(other.accuracy, own.accuracy, n_comparisons=len(records) * (len(records) - 1))
        return is_apart and len(both & wrong[own.name]) > len(both & wrong[other.name])

    found = {}
    for record in records:
        confused = [each for each in favourites[record.name] if is_own(record.name, each)]
        # Somebody whose mistakes are mostly about one pair needs an explanation, and not more care.
        is_explained = 2 * len({item for each in confused for item in each.items}) > len(wrong[record.name])
        betters = (
            [] if is_explained else [other for other in records if other is not record and is_better(other, record)]
        )
        better, pace = max(betters, key=lambda each: each.accuracy.low, default=None), paces.get(record.name)
        is_hasty = better is not None and pace is not None and pace <= HASTY_PACE * paces.get(better.name, 0)
        found[record.name] = Habits(pace, confused, better, is_hasty)
    return found


def _is_higher(one: Accuracy, other: Accuracy, n_comparisons: int) -> bool:
    """A z-test on the arcsine scale, where the interval of a share is about symmetric."""
    (_, low, high), (_, its_low, its_high) = ([asin(sqrt(share)) for share in each] for each in (one, other))
    # The middles of the intervals are compared, since a run of right answers puts the estimate itself at the very end.
    lead, spread = (low + high - its_low - its_high) / 2, hypot(high - low, its_high - its_low) / (-2 * ndtri(TAIL))
    return one.value - other.value >= LEAST_GAP and lead >= -ndtri(FALSE_ALARM_RATE / n_comparisons) * spread


def _by_classes(record: AnnotatorRecord, per_class: bool) -> dict[tuple[str, ...], list[int]]:
    found = defaultdict[tuple[str, ...], list[int]](list)
    for each in record.confusions:
        found[tuple(sorted({each.true, each.given} - ({""} if per_class else set())))] += each.items
    return found


def _favourites(
    mistakes: Mapping[tuple[str, ...], list[int]],
    cases: list[Consensus],
    n_classes: int,
    per_class: bool,
    n_people: int,
) -> list[Habit]:
    """The mistakes that are too large a share of this person's to be slips, which fall on any wrong answer alike."""
    sizes = Counter(name for case in cases if case.answer for name in case.answer.classes or [""])
    n_mistakes, n_pairs, found = sum(map(len, mistakes.values())), max(n_classes * (n_classes - 1) // 2, n_classes), []
    for classes, items in mistakes.items():
        exposed = sum(sizes[name] for name in classes) / max(sizes.total(), 1)
        if per_class:
            chance = max(exposed, len(classes) / n_classes)
        else:
            chance = max(exposed, 1 / n_classes) / max(n_classes - 1, 1)
        p_value = bdtrc(len(items) - 1, n_mistakes, min(chance, 1))
        if len(items) >= LEAST_CONFUSED and p_value <= FALSE_ALARM_RATE / (n_pairs * n_people):
            found.append(Habit(classes, items))
    return sorted(found, key=lambda each: -len(each.items))
