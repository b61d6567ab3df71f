"""Decide which images share the label of another, and so are hidden from the model.

Two near-copies can differ by the very detail that is being labelled. So they share a label only once people have given
the same answer to enough such pairs. Files with the same content always do.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from rsel_backend.core.learn.duplicates import Agreement

# A label is right for an identical file with this probability. It is below 1 because people make mistakes.
SHARED_CONFIDENCE = 0.99


class Sharing(NamedTuple):
    originals: dict[int, int]  # maps a copy to the image whose label it gets
    probabilities: dict[int, float]  # maps a copy to the probability that its original's label is right for it
    unpicked: dict[int, int]  # maps a copy that keeps its own pre-label to the image that is picked in its place


def sharing_of(
    groups: Sequence[list[int]],
    contents: Mapping[int, Hashable],
    answers: Mapping[int, Hashable],
    classless: Container[int] = (),
    *,
    can_share: bool = True,
) -> Sharing:
    """`contents` are equal for identical images. The answers of the `classless` images are no label."""
    originals = _originals(groups, answers, classless)
    if not can_share:
        return Sharing({}, {}, originals)
    agreement = _agreement(groups, contents, answers)
    identical = [part for group in groups for part in _by_content(group, contents)]
    shared = _originals(identical, answers, classless) | (originals if agreement.is_shown else {})
    probabilities = {
        copy: SHARED_CONFIDENCE
        if contents[copy] == contents[original]
        else min(agreement.probability, SHARED_CONFIDENCE)
        for copy, original in shared.items()
    }
    # A group is picked once. When it has a label, its other images can be picked to learn whether copies agree.
    unpicked = {copy: first for copy, first in originals.items() if copy not in shared and first not in answers}
    return Sharing(shared, probabilities, unpicked)


def group_sizes(originals: Mapping[int, int]) -> dict[int, int]:
    """Return the size of each original's group, counting the original."""
    return {original: n_copies + 1 for original, n_copies in Counter(originals.values()).items()}


def _originals(
    groups: Iterable[list[int]], answers: Mapping[int, Hashable], classless: Container[int]
) -> dict[int, int]:
    """Map each copy to its original. A group has none if its answers differ, or if their answer is not a label."""
    originals: dict[int, int] = {}
    for group in groups:
        answered = [each for each in group if each in answers]
        if group and len({answers[each] for each in answered}) < 2 and not any(each in classless for each in answered):
            first = (answered or group)[0]
            originals |= {each: first for each in group if each != first}
    return originals


def _agreement(
    groups: Iterable[list[int]], contents: Mapping[int, Hashable], answers: Mapping[int, Hashable]
) -> Agreement:
    """Count how often near-copies got the same answer. Identical files always should, so they count as one image."""
    answered = ({contents[each]: answers[each] for each in group if each in answers} for group in groups)
    agreeing = [first == second for own in answered for first, second in pairwise(own.values())]
    return Agreement(len(agreeing), sum(agreeing))


def _by_content(group: list[int], contents: Mapping[int, Hashable]) -> Iterable[list[int]]:
    parts = defaultdict(list)
    for each in group:
        parts[contents[each]].append(each)
    return parts.values()
