"""Order the labelling stream, which serves the lowest prediction score first.

Tasks that are owed a look score below 0.02, picks below 0.1, the reserve from 0.1, and every other task its
pre-label's confidence, but at least 0.11.
"""

import math
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rsel_backend.labels.answer import Prelabel
from rsel_backend.labels.checks import Draft
from rsel_backend.studio.predictions import MOST_BULK_WRITES, Predictions, StudioPrediction
from rsel_backend.studio.tasks import Task

PICK_SCORE = 0.02
RESERVE_SCORE = 0.1
LEAST_CONFIDENCE = 0.11
RANK_STEP = 1e-6
# A single write is slow, so a prediction whose confidence moved by less than this is left alone.
SCORE_TOLERANCE = 0.25
MAX_RETIRED_VERSIONS = 2
LEAST_SECONDS_TO_REWRITE = 30
# For each prediction, it takes about a millisecond to write a new version, and five more to delete the old one.
REWRITE_SECONDS_EACH = 0.006
# A bulk write recounts the whole project, so fewer predictions than this are quicker one by one.
LEAST_BULK = 60
# All predictions are read again after a bulk write, so a project with no more than this many is written at once.
LEAST_SLICE = 10_000


class Look(NamedTuple):
    """How the stream serves a task that is owed a look."""

    rank: int
    draft: Draft | None = None  # what the form starts from, if the look is a check


class Queue(NamedTuple):
    """What a round wants annotators to see."""

    picks: Sequence[int]
    reserve: Sequence[int]  # served after the picks, while the next round runs
    prelabels: Mapping[int, Prelabel]  # this is empty until there are labels

    def wanted(
        self, tasks: Mapping[int, Task], current: Mapping[int, StudioPrediction], blank: Mapping[int, Look | None]
    ) -> dict[int, StudioPrediction]:
        """Return the prediction that each task should have. `blank` maps tasks to the look that `blinded` takes."""
        wanted = {
            task: StudioPrediction(answer, max(round(confidence, 4), LEAST_CONFIDENCE))
            for task, (answer, confidence) in self.prelabels.items()
            if task in tasks and tasks[task].label is None and not tasks[task].finished
        }
        # A task that an earlier batch left at the front goes to the back, unless a second annotator has yet to see it.
        for task, prediction in current.items():
            if prediction.score < LEAST_CONFIDENCE and task in tasks and task not in wanted:
                if tasks[task].finished:
                    wanted[task] = prediction._replace(score=1.0)
                elif tasks[task].label is None:
                    wanted[task] = StudioPrediction(None, 1.0)
            # The labels that this pre-label came from are gone, as when suggestions are taken back.
            if prediction.answer and not self.prelabels and task in tasks and tasks[task].untouched:
                wanted[task] = StudioPrediction(None, 1.0)
            if task in tasks and tasks[task].outside and not tasks[task].finished:
                wanted[task] = StudioPrediction(None, 1.0)
        for least, front in ((PICK_SCORE, self.picks), (RESERVE_SCORE, self.reserve)):
            for rank, task in enumerate(front, 1):
                if task in tasks and tasks[task].untouched:
                    answer = self.prelabels[task].answer if task in self.prelabels else None
                    wanted[task] = StudioPrediction(answer, round(least + rank * RANK_STEP, 6))
        for task, look in blank.items():
            if task in tasks and (blind := blinded(look, wanted.get(task))):
                wanted[task] = blind
        return wanted


def blinded(look: Look | None, otherwise: StudioPrediction | None) -> StudioPrediction | None:
    """Return the prediction for a task that must show no pre-label. It has a `look` while it is owed one."""
    if look is None:
        return otherwise and StudioPrediction(None, otherwise.score)
    score, draft = round(look.rank * RANK_STEP, 6), look.draft
    return StudioPrediction(draft.answer, score, draft.digest) if draft else StudioPrediction(None, score)


class Publication:
    """The writes that bring a project's predictions into line with a queue, most urgent first.

    It is done in slices, and dropped when a newer round has a queue of its own.
    """

    def __init__(
        self, predictions: Predictions, queue: Queue, tasks: Mapping[int, Task], blank: Mapping[int, Look | None]
    ) -> None:
        self._predictions = predictions
        current = predictions.current
        self._wanted = wanted = {
            task: each._replace(answer=None) if each.answer == predictions.unseen else each
            for task, each in queue.wanted(tasks, current, blank).items()
        }
        stale = [task for task in wanted if task in current and _differs(current[task], wanted[task])]
        picks = [
            task
            for task in dict.fromkeys([*blank, *queue.picks])
            if task in wanted and wanted[task].score < RESERVE_SCORE and current.get(task) != wanted[task]
        ]
        old_picks = [
            task
            for task in stale
            if current[task].score < RESERVE_SCORE <= wanted[task].score and not tasks[task].finished
        ]
        self._front = picks + old_picks
        front = set(self._front)
        self._missing = [task for task in wanted if task not in current and task not in front]
        self.share_relabelled = sum(current[task].answer != wanted[task].answer for task in stale) / max(len(wanted), 1)
        # The reserve cannot wait for a bulk write.
        in_bulk = predictions.takes_bulk and len(self._missing) >= LEAST_BULK
        singly = {task for task in self._missing if not in_bulk or wanted[task].score < LEAST_CONFIDENCE}
        stale, self._missing = stale + sorted(singly), [task for task in self._missing if task not in singly]

        def urgency(task: int) -> tuple[bool, bool, float]:
            now = current.get(task, StudioPrediction(None, 1.0))
            soonest = min(now.score, wanted[task].score)
            return tasks[task].finished, soonest >= LEAST_CONFIDENCE and now.answer == wanted[task].answer, soonest

        self._stale = sorted((task for task in stale if task not in front), key=urgency, reverse=True)

    @property
    def n_left(self) -> int:
        return len(self._front) + len(self._missing) + len(self._stale)

    def write_front(self, seconds: float) -> bool:
        """Write the picks in rank order, and move earlier picks out of their way. Returns whether that is done."""
        deadline = time.monotonic() + seconds
        while self._front:
            self._predictions.write(self._front[0], self._wanted[self._front[0]])
            del self._front[0]
            if time.monotonic() > deadline:
                break
        return not self._front

    def write_more(self, seconds: float, *, may_bulk: bool, may_rewrite: bool) -> None:
        """Make one bulk write, or single ones for about `seconds`."""
        if may_bulk and may_rewrite and self._rewriting_pays():
            self._missing, self._stale = list(self._wanted), []
            self._create_some(new_version=True)
        elif may_bulk and self._missing:
            self._create_some(new_version=False)
        else:
            deadline = time.monotonic() + seconds
            while self._stale and time.monotonic() < deadline:
                self._predictions.write(self._stale[-1], self._wanted[self._stale[-1]])
                self._stale.pop()

    def _create_some(self, *, new_version: bool) -> None:
        """Create the missing predictions that will be served first. The rest wait, so that a round can run between."""
        self._missing.sort(key=lambda task: self._wanted[task].score)
        size = max(LEAST_SLICE, math.ceil(len(self._wanted) / MOST_BULK_WRITES))
        self._predictions.create({task: self._wanted[task] for task in self._missing[:size]}, new_version=new_version)
        del self._missing[:size]

    def _rewriting_pays(self) -> bool:
        patching = len(self._stale) * self._predictions.seconds_per_write
        return (
            patching > max(LEAST_SECONDS_TO_REWRITE, REWRITE_SECONDS_EACH * len(self._wanted))
            and self._predictions.takes_bulk
            and len(self._predictions.retired) < MAX_RETIRED_VERSIONS
        )


def _differs(now: StudioPrediction, wanted: StudioPrediction) -> bool:
    if min(now.score, wanted.score) < LEAST_CONFIDENCE:
        return now != wanted
    return now.answer != wanted.answer or abs(now.score - wanted.score) > SCORE_TOLERANCE
