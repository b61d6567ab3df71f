"""Which image of a group the model sees. The others are its copies, and get its label."""

from collections import Counter
from collections.abc import Container, Hashable, Iterable, Mapping

# The chance that a copy's label is right, where a person has labelled its original.
SHARED_CONFIDENCE = 0.99


def originals_of(
    groups: Iterable[list[int]], answers: Mapping[int, Hashable], classless: Container[int] = ()
) -> dict[int, int]:
    """By copy. A group shares nothing if people have told its images apart, or their answer is no label."""
    originals: dict[int, int] = {}
    for group in groups:
        answered = [each for each in group if each in answers]
        if group and len({answers[each] for each in answered}) < 2 and not any(each in classless for each in answered):
            first = (answered or group)[0]
            originals |= {each: first for each in group if each != first}
    return originals


def group_sizes(originals: Mapping[int, int]) -> dict[int, int]:
    """By original, which counts too."""
    return {original: n_copies + 1 for original, n_copies in Counter(originals.values()).items()}
