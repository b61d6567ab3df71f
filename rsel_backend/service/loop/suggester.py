"""What suggestions do to a round: they become pre-labels, and the likeliest errors among them become picks."""

from collections.abc import Collection, Container, Mapping
from typing import NamedTuple

from rsel_backend.kinds.kind import Estimate, Learner, Proposal
from rsel_backend.kinds.suggestions import Weighed
from rsel_backend.labels.answer import Answer
from rsel_backend.service.loop.sync import Reading


class Suggested(NamedTuple):
    weighed: Weighed
    doubts: dict[int, float]  # of the tasks with a suggestion that can be picked, the highest first
    other_doubt: float  # of all the other tasks that can be picked, together

    @classmethod
    def of(
        cls,
        reading: Reading,
        learner: Learner,
        images: Collection[int],
        originals: Mapping[int, int],
        answers: Mapping[int, Answer],
        barred: Container[int],
    ) -> "Suggested":
        """An original with no suggestion takes a copy's. The learner must be taught afterwards."""
        given = reading.suggestions
        shared = {originals[task]: given[task] for task in given.keys() & originals.keys()}
        if not (own := {task: each for task, each in {**shared, **given}.items() if task in images}):
            return cls(Weighed(), {}, 0)
        weighed = learner.weigh(own, answers)
        doubts = {
            task: 1 - each.confidence if (each := weighed.prelabels.get(task)) else 1
            for task in images
            if task not in barred
        }
        ranked = sorted(doubts.keys() & own.keys(), key=lambda task: (-doubts[task], task))
        return cls(weighed, {task: doubts[task] for task in ranked}, sum(map(doubts.__getitem__, doubts.keys() - own)))

    def propose(self, learner: Learner, k: int, queued: Collection[int]) -> Proposal:
        """Tasks with a suggestion, and those without, each get their share of the errors."""
        waiting = [task for task in self.doubts if task not in queued]
        doubt = sum(map(self.doubts.__getitem__, waiting))
        n_own = min(len(waiting), round(k * doubt / max(doubt + self.other_doubt, 1e-9)))
        others = learner.propose(k - n_own, queued=queued)
        return others._replace(tasks=waiting[: k - len(others.tasks)] + others.tasks) if waiting else others

    def into(self, estimate: Estimate, answered: Container[int]) -> Estimate:
        known, chances = estimate.prelabels, self.weighed.chances
        better = {
            task: each
            for task, each in self.weighed.prelabels.items()
            if task not in answered
            and (task in chances or task not in known or known[task].confidence < each.confidence)
        }
        return estimate._replace(prelabels={**known, **better}, suggested=chances) if chances else estimate
