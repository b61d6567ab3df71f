"""A `Finder` addressed by task."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from heapq import nlargest
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit, logit

from rsel_backend.detection.detections import DetectionResult
from rsel_backend.jobs.job import JobResult
from rsel_backend.kinds.follower import Follower
from rsel_backend.kinds.kind import Estimate, Proposal
from rsel_backend.kinds.objects.claims import all_drawn, box_claim, read_claim
from rsel_backend.kinds.objects.estimator import Finder
from rsel_backend.kinds.objects.review import BoxReview
from rsel_backend.kinds.suggestions import Weighed, as_they_are
from rsel_backend.labels.answer import Answer, Prelabel
from rsel_backend.labels.object_scores import tally
from rsel_backend.labels.objects import Box, Objects

if TYPE_CHECKING:
    from rsel_backend.kinds.objects.kind import Boxes  # noqa: F401

# For sheets: how many boxes are kept for each class, and the least doubt that is worth a look.
MOST_DOUBTED, LEAST_DOUBT = 500, 0.02
# The confidence of a whole image is fitted on few, so its log odds may be this far off.
SPREAD = 1.5
GAP_WEIGHT = 4  # in log odds, against a suggestion that shares no box with the detector


class BoxLearner(Follower["Boxes", Finder]):
    def begin(self, vectors: np.ndarray) -> Finder:
        return Finder(vectors, self._method.selector, self._method.seed)

    def look_through(self, studied: JobResult | None, contents: Mapping[int, bytes]) -> None:
        self.campaign.see(studied if isinstance(studied, DetectionResult) else None, contents)

    def teach(self, answers: Mapping[int, Answer], barred: Iterable[int], n_rounds: int) -> None:
        finder, kind = self.campaign, self.kind
        finder.drawings = {
            self.placed[task].rows.start: each
            for task, each in answers.items()
            if isinstance(each, Objects) and not kind.no_label(each)
        }
        finder.skipped, finder.verdicts = set(self._rows({*answers, *barred})), {}
        finder.classes, finder.n_rounds = kind.classes, n_rounds

    def weigh(self, suggestions: Mapping[int, Answer], answers: Mapping[int, Answer]) -> Weighed:
        """The further one is from what the detector finds, the more it is doubted. It learns from people alone."""
        plain = super().weigh(suggestions, answers)
        self.teach(answers, (), 0)
        tasks, gaps = self._tasks(), {}
        for row, (guess, _) in self.campaign.guesses().items():
            if isinstance(given := suggestions.get(tasks[row]), Objects) and tasks[row] not in answers:
                n_right, n_drawn, n_true, _ = tally(guess, given, self.kind.iou)
                gaps[tasks[row]] = 1 - (2 * n_right + 1) / (n_drawn + n_true + 1)
        usual = fmean(gaps.values()) if gaps else 0
        shifts = {task: GAP_WEIGHT * (usual - gaps.get(task, usual)) for task in suggestions}
        return as_they_are(
            suggestions, {task: float(expit(logit(plain.chances[task]) + shifts[task])) for task in shifts}
        )

    def hear(self, claims: Mapping[int, Sequence[str]]) -> None:
        said = {task: filter(None, map(read_claim, own)) for task, own in claims.items()}
        listed = {"", *self.kind.classes}
        self.campaign.verdicts = {
            self.placed[task].rows.start: [box for box in own if box.label in listed] for task, own in said.items()
        }

    def weigh_groups(self, sizes: Mapping[int, int]) -> None:
        """Copies share no boxes, and so none stands for another."""

    def propose(self, k: int, queued: Iterable[int] = ()) -> Proposal:
        return Proposal(list(map(self._tasks().__getitem__, self.campaign.propose(k, queued=self._rows(queued)))), [])

    def estimate(self) -> Estimate:
        finder, tasks = self.campaign, self._tasks()
        guesses = {tasks[row]: each for row, each in finder.guesses().items()}
        labels = {tasks[row]: each for row, each in finder.drawings.items()}
        sightings = {tasks[row]: each for row, each in finder.sightings.items()}
        # Tasks are placed one after another, so they are in the order of their rows.
        review = BoxReview(finder.space, np.array(list(self.placed)), labels, sightings, finder.names)
        doubts = _doubted(
            {task: each for task, (each, _) in guesses.items() if finder.skipped.isdisjoint(self.placed[task].rows)}
        )
        for task, label in labels.items():
            for name in self.kind.unknown_in(label):
                doubts[all_drawn(name)].append((task, LEAST_DOUBT))
        return Estimate(
            {task: Prelabel(*each) for task, each in guesses.items()},
            len({name for each in labels.values() for name in each.labels}.intersection(self.kind.classes)),
            review,
            SPREAD,
            finder.surveyed.class_scores if finder.surveyed else {},
            dict(doubts),
        )

    def _tasks(self) -> dict[int, int]:
        return {own.rows.start: task for task, own in self.placed.items()}


def _doubted(drawings: Mapping[int, Objects]) -> defaultdict[str, list[tuple[int, float]]]:
    by_class: defaultdict[str, list[tuple[float, int, Box]]] = defaultdict(list)
    for task, drawing in drawings.items():
        for box, chance in zip(drawing.boxes, drawing.scores, strict=False):
            if 1 - chance >= LEAST_DOUBT:
                by_class[box.label].append((1 - chance, task, box))
    by_claim = defaultdict(list)
    for doubt, task, box in (each for own in by_class.values() for each in nlargest(MOST_DOUBTED, own)):
        by_claim[box_claim(box)].append((task, doubt))
    return by_claim
