"""What the dashboard may look into in a project of tags."""

from collections.abc import Mapping

import numpy as np

from rsel_backend.kinds.plain_review import PlainReview
from rsel_backend.kinds.tags.claims import claim_of
from rsel_backend.kinds.tags.estimator import Guessed
from rsel_backend.kinds.task_review import Member, Suspect

# People miss a tag far more often than they make one up, so it takes more to doubt one that is ticked.
MISSING_CHANCE, EXTRA_CHANCE, LEAST_EXAMPLES = 0.8, 0.01, 10


class TagReview(PlainReview):
    def __init__(self, found: Guessed, space: np.ndarray, tasks: np.ndarray, captions: Mapping[int, str]) -> None:
        """`tasks` has one for each of the rows, and `captions` one for each label."""
        super().__init__(space, tasks, found.answered)
        self._found, self._captions = found, captions

    def suspects(self) -> list[Suspect]:
        """One for each task, about its most doubtful tag."""
        found = self._found
        source = found.source.part(np.isin(found.source.rows, found.answered))
        chances = found.decided.chances[source.rows]
        missing = source.known & ~source.ticked & (chances > MISSING_CHANCE)
        extra = source.ticked & (chances < EXTRA_CHANCE) & (source.ticked.sum(axis=0) >= LEAST_EXAMPLES)
        scores = missing * chances + (extra & found.decided.asked[source.rows]) * MISSING_CHANCE * (1 - chances)
        best, columns = scores.max(axis=1), scores.argmax(axis=1)
        return [
            Suspect(
                task := int(self._tasks[source.rows[each]]),
                self._captions[task],
                claim_of(found.tags[columns[each]], bool(missing[each, columns[each]])),
                float(best[each]),
                claim_of(found.tags[columns[each]], not missing[each, columns[each]]),
            )
            for each in np.argsort(-best, kind="stable")[: np.count_nonzero(best)]
        ]

    def novel_groups(self) -> list[list[Member]]:
        """An image like no other may well have known tags, or none."""
        return []
