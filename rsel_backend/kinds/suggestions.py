"""What is alike in how kinds weigh suggestions, which are labels from elsewhere that nobody here has checked."""

from collections.abc import Mapping
from typing import NamedTuple

from rsel_backend.labels.answer import Answer, Prelabel

# Until people's answers say otherwise; and how many answers that belief is worth.
USUAL_RIGHT, WORTH = 0.9, 20


class Weighed(NamedTuple):
    """By task."""

    prelabels: Mapping[int, Prelabel] = {}  # for each suggestion, and any others that were learnt from them
    chances: Mapping[int, float] = {}  # that each suggestion is right


def usual_chance(verdicts: list[bool]) -> float:
    """That a suggestion is right. The doubtful are asked about first, so this errs on the low side."""
    return (sum(verdicts) + WORTH * USUAL_RIGHT) / (len(verdicts) + WORTH)


def as_they_are(suggestions: Mapping[int, Answer], chances: Mapping[int, float]) -> Weighed:
    return Weighed({task: Prelabel(answer, chances[task]) for task, answer in suggestions.items()}, chances)
