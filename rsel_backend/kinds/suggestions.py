"""Suggestions are labels from elsewhere that nobody here has checked.

They become pre-labels, and the likeliest errors among them become picks.
"""

from collections.abc import Collection, Container, Mapping
from typing import NamedTuple

from rsel_backend.labels.answer import Answer, Prelabel

# The share of suggestions that is taken to be right until people's answers say otherwise, and how many answers that
# belief counts for.
USUAL_RIGHT, PRIOR_WEIGHT = 0.9, 20


class Weighed(NamedTuple):
    """What a learner makes of the suggestions, by task."""

    prelabels: Mapping[int, Prelabel] = {}  # for each suggestion, and for any other task that learnt from them
    chances: Mapping[int, float] = {}  # the probability that each suggestion is right

    @classmethod
    def unchanged(cls, suggestions: Mapping[int, Answer], chances: Mapping[int, float]) -> "Weighed":
        return cls({task: Prelabel(answer, chances[task]) for task, answer in suggestions.items()}, chances)

    def merged_into(self, known: Mapping[int, Prelabel], answered: Container[int]) -> dict[int, Prelabel]:
        """A suggestion replaces the model's pre-label. What was only learnt from suggestions does if it is surer."""
        better = {
            task: each
            for task, each in self.prelabels.items()
            if task not in answered
            and (task in self.chances or task not in known or known[task].confidence < each.confidence)
        }
        return {**known, **better}


def usual_chance(verdicts: list[bool]) -> float:
    """The probability that a suggestion is right. It errs low, since people check the doubtful ones first."""
    return (sum(verdicts) + PRIOR_WEIGHT * USUAL_RIGHT) / (len(verdicts) + PRIOR_WEIGHT)


class SuggestionQueue(NamedTuple):
    errors: Mapping[int, float] = {}  # the probability of an error in each pickable suggestion, the highest first
    other_errors: float = 0  # the errors to expect among all the other tasks that can be picked

    @classmethod
    def of(cls, weighed: Weighed, pickable: Collection[int]) -> "SuggestionQueue":
        errors = {task: 1 - each.confidence if (each := weighed.prelabels.get(task)) else 1 for task in pickable}
        ranked = sorted(errors.keys() & weighed.chances.keys(), key=lambda task: (-errors[task], task))
        others = sum(errors[task] for task in errors.keys() - weighed.chances.keys())
        return cls({task: errors[task] for task in ranked}, others)

    def share_of(self, k: int, queued: Container[int]) -> tuple[list[int], int]:
        """The suggestions that wait, and how many of `k` picks they get: their share of the expected errors."""
        waiting = [task for task in self.errors if task not in queued]
        errors = sum(self.errors[task] for task in waiting)
        return waiting, min(len(waiting), round(k * errors / max(errors + self.other_errors, 1e-9)))
