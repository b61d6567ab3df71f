"""Run a round: train on the labels, and make the queue. `Schedule` says when."""

import hashlib
import logging
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from rsel_backend.core.learn.confidence import accuracy_interval
from rsel_backend.jobs.job import EmbeddingResult
from rsel_backend.kinds.kind import Kind
from rsel_backend.kinds.learner import Estimate, Learner, Method
from rsel_backend.labels.answer import Answer
from rsel_backend.service.actions.verdicts import partial_claims
from rsel_backend.service.loop.copy_finder import CopyFinder
from rsel_backend.service.loop.intake import Intake
from rsel_backend.service.loop.job_runner import JobOutput, JobRunner
from rsel_backend.service.loop.resources import Resources
from rsel_backend.service.loop.sync import Reading
from rsel_backend.service.state import sheet_book
from rsel_backend.service.state.prelabels import Saved, load_prelabels, save_prelabels
from rsel_backend.service.state.records import Checkpoint, Round, Segment
from rsel_backend.studio.project import Project
from rsel_backend.studio.queue import Queue
from rsel_backend.text import count

logger = logging.getLogger(__name__)

# A large project gets its first batch once this many images are embedded.
FIRST_POOL = 2_000
LEAST_RESERVE, MOST_RESERVE = 10, 50
MOST_REQUESTED = 200


class Planned(NamedTuple):
    """All that a round made. It never changes."""

    checkpoint: Checkpoint
    estimate: Estimate
    kind: Kind
    images: Mapping[int, str]  # that its tasks showed
    originals: Mapping[int, int]  # by copy. The learner has not seen the copies.
    views: str  # the key of those that the learner had

    @property
    def queue(self) -> Queue:
        return Queue(self.checkpoint.round.picks, self.checkpoint.round.reserve, self.estimate.prelabels)


class RoundInputs(NamedTuple):
    """What a round is made from, apart from labels and queued tasks. `Checkpoint` stores and explains each field."""

    options: str
    merged: bool
    kind: str
    classes: list[str]
    requests: str
    views: str
    n_accepted: int
    pool: str
    copies: list[list[int]]


class Planner:
    def __init__(self, resources: Resources, project: Project, intake: Intake, job_runner: JobRunner) -> None:
        self._store, self._project, self._intake = resources.store, project, intake
        self._job_runner, self._sheets = job_runner, resources.store.sheet_book(project)
        self._requests: deque[int] = deque(maxlen=MOST_REQUESTED)  # since the last round; other threads add to it
        self.checkpoint = self._store.checkpoint(project)
        self.matcher = CopyFinder(resources, intake, self.checkpoint.copies if self.checkpoint else None)
        self.planned: Planned | None = None
        """The last round, once it has run or been resumed, and been saved."""
        self._unsaved: Planned | None = None
        self._learner: Learner | None = None
        self._parsed: tuple[Checkpoint, Kind, dict[int, Answer]] | None = None

    def ready(self) -> bool:
        """Whether there is enough to plan with."""
        n_images = len(self._intake.images)
        return n_images >= FIRST_POOL or (n_images > 0 and not self._intake.n_waiting)

    def request(self, tasks: Iterable[int]) -> None:
        """Put these before the picks, until they are labelled."""
        self._requests.extend(tasks)

    def requested(self, reading: Reading, from_sheets: Sequence[int] | None = None) -> list[int]:
        """Those that are yet to be labelled. Some may be waiting for an open sheet to let them go."""
        asked = [*list(self._requests), *(self._sheets.queued() if from_sheets is None else from_sheets)]
        if last := self.checkpoint:
            undoable = set(last.from_sheets)
            asked += [task for task in last.requested + last.deferred if task not in undoable]
        asked += [task for task in reading.asked.sample if task in self._intake.images]
        return _untouched(reading, asked)

    def inputs(self, reading: Reading) -> RoundInputs:
        shaping = {"batch_size", "selector", "transfer", "budget", "seed", "control", "none_class"}
        return RoundInputs(
            options=reading.options.model_dump_json(include=shaping),
            merged=reading.options.merge_copies,
            kind=reading.kind.name,
            classes=list(reading.kind.classes),
            requests=reading.asked.stamp,
            views=self.embeddings_key(reading.kind),
            n_accepted=sum(task.accepted is not None for task in reading.tasks.values()),
            pool=hashlib.sha256(ascii(sorted(self._intake.images.items())).encode()).hexdigest(),
            copies=self.matcher.groups,
        )

    def unsettled_inputs(self) -> set[str]:
        """Name the inputs that background work has yet to complete. A round waits for their final values."""
        unsettled = {"views": not self._job_runner.has_answered, "pool": self._intake.n_waiting or self.matcher.busy}
        return {name for name, is_unsettled in unsettled.items() if is_unsettled}

    def embeddings_key(self, kind: Kind) -> str:
        return _key(self._seen(kind))

    def labels(self, reading: Reading) -> dict[int, Answer]:
        return {task: label for task in self._intake.images if (label := reading.tasks[task].label)}

    def labels_of(self, last: Checkpoint, kind: Kind) -> dict[int, Answer]:
        """The labels that a round was trained on. They are parsed once, since they are compared at every step."""
        if self._parsed is None or self._parsed[0] is not last or self._parsed[1] != kind:
            self._parsed = last, kind, {task: kind.form.answer.from_text(text) for task, text in last.source.items()}
        return self._parsed[2]

    def claims(self, reading: Reading) -> dict[int, list[str]]:
        return partial_claims(self._sheets, reading.kind.claims, reading.served)

    def has_new_requests(self, reading: Reading, last: Checkpoint) -> bool:
        """Whether tasks were queued or taken off since that round, or a sheet has released some that were queued."""
        from_sheets, deferred = _untouched(reading, self._sheets.queued()), _untouched(reading, last.deferred)
        if self._requests or set(from_sheets) != set(_untouched(reading, last.from_sheets)):
            return True
        return bool(deferred) and not self._held_back(reading).issuperset(deferred)

    def is_overtaken(self, reading: Reading) -> bool:
        """Whether an open sheet has some of the batch: it was dealt while the round ran, or its page has come back."""
        if (last := self.checkpoint) is None:
            return False
        taken = self._sheets.under_review().intersection(_untouched(reading, last.round.picks + last.round.reserve))
        return bool(taken) and bool(taken.difference(last.requested) or taken & self._held_back(reading))

    def open_picks(self, reading: Reading) -> list[int]:
        return _untouched(reading, self.checkpoint.round.picks if self.checkpoint else [])

    def budget_left(self, reading: Reading) -> int | None:
        """A budget counts the labels made since it was set."""
        if (budget := reading.budget) is None:
            return None
        start = self.checkpoint.budget_start if self.checkpoint else None
        return budget if start is None else max(0, min(budget, budget - _n_labels(reading) + start))

    def run_round(self, reading: Reading, reason: str) -> None:
        """The round counts once `save` has succeeded."""
        options, kind, tasks, last = reading.options, reading.kind, reading.tasks, self.checkpoint
        source, number = self.labels(reading), last.round.number + 1 if last else 1
        n_picks, n_reserve = options.batch_size, min(max(options.batch_size, LEAST_RESERVE), MOST_RESERVE)
        budget_start = None
        if (left := self.budget_left(reading)) is not None:
            n_picks = min(n_picks, left)
            n_reserve = min(n_reserve, left - n_picks)
            budget_start = last.budget_start if last and last.budget_start is not None else _n_labels(reading)
        answers = {task: answer for task in self._intake.images if (answer := tasks[task].answer)}
        classless = answers.keys() - source.keys()
        added_class = last and set(kind.classes) - set(last.classes)
        outdated = classless if added_class else classless & set(last.outdated if last else ())
        seen, n_requests = self._seen(kind), len(self._requests)
        from_sheets, held = _untouched(reading, self._sheets.queued()), self._held_back(reading)
        asked = [task for task in self.requested(reading, from_sheets) if task in self._intake.images]
        requested = [task for task in asked if task not in held]
        requested = requested[: MOST_REQUESTED if left is None else min(left, MOST_REQUESTED)]
        current = {task: answers[task] for task in answers.keys() - outdated}
        # A job can finish at any moment, so the record names the embeddings that this round really uses.
        inputs, claims = self.inputs(reading)._replace(views=_key(seen)), self.claims(reading)
        learner = self._trained_learner(reading, current, claims, number - 1, seen)
        originals, picks = learner.sharing.originals, learner.propose(max(0, n_picks - len(requested)), requested)
        picks = picks._replace(tasks=requested + picks.tasks)
        if left is not None:
            n_reserve = min(n_reserve, left - len(requested))
        reserve, estimate = learner.propose(n_reserve, picks.tasks), learner.estimate()
        waiting = [each.confidence for task, each in estimate.prelabels.items() if tasks[task].untouched]
        made = Round(
            number=number,
            n_labels=len(source),
            n_classes=estimate.n_classes,
            picks=picks.tasks,
            reserve=reserve.tasks,
            guesses={task: estimate.prelabels[task].answer.text for task in picks.tasks if task in estimate.prelabels},
            mean_confidence=fmean(waiting) if waiting else None,
            interval=accuracy_interval(np.array(waiting), estimate.spread) if waiting and estimate.spread else None,
            segments=[Segment(**each._asdict()) for each in picks.segments],
        )
        checkpoint = Checkpoint(
            round=made,
            source={task: answer.text for task, answer in source.items()},
            budget_start=budget_start,
            outdated=sorted(outdated),
            requested=requested,
            deferred=[task for task in asked if task in held],
            from_sheets=from_sheets,
            claims=claims,
            **inputs._asdict(),
        )
        for _ in range(n_requests):
            self._requests.popleft()
        self._unsaved = Planned(checkpoint, estimate, kind, dict(self._intake.images), originals, _key(seen))
        project_id = self._project.id
        logger.info(
            "Project %d: round %d (%s): %s, %s",
            project_id,
            number,
            reason,
            count(len(source), "label"),
            count(len(made.picks), "pick"),
        )
        if left == 0:
            logger.info("Project %d: the budget of %d labels is spent", project_id, options.budget)

    def resume(self, reading: Reading) -> None:
        """The last round once more. Its saved pre-labels stand, since a pool that is built anew can give others."""
        last, kind, images = self.checkpoint, reading.kind, dict(self._intake.images)
        assert last is not None
        source = self.labels_of(last, kind)
        usable = {task: answer for task, answer in source.items() if task in images and not kind.form.no_label(answer)}
        seen = self._seen(kind)
        learner = self._trained_learner(reading, usable, last.claims, last.round.number - 1, seen)
        estimate = learner.estimate()
        saved = load_prelabels(self._store.folder, self._project, kind, reading.served)
        if saved.round == last.round.number:
            # A large pool is resumed before all of it is embedded again.
            images = {task: reading.tasks[task].image for task in saved.prelabels} | images
            estimate = estimate._replace(prelabels={**estimate.prelabels, **saved.prelabels})
        self._unsaved = Planned(last, estimate, kind, images, learner.sharing.originals, _key(seen))

    def save(self) -> None:
        """Save the round that has just run or been resumed, if any. If that fails, the next call tries again."""
        if (planned := self._unsaved) is None:
            return
        saved = Saved(planned.checkpoint.round.number, dict(planned.estimate.prelabels))
        save_prelabels(self._store.folder, self._project, planned.kind, saved, planned.images)
        self._store.save_checkpoint(self._project, planned.checkpoint)
        self.checkpoint, self.planned, self._unsaved = planned.checkpoint, planned, None

    def _held_back(self, reading: Reading) -> set[int]:
        """The tasks that stay out of the queue even if they are asked for, since they are on an open sheet."""
        return self._sheets.under_review(sheet_book.PLAN_HOLD_SECONDS if reading.ledger.plan else None)

    def _trained_learner(
        self,
        reading: Reading,
        answers: Mapping[int, Answer],
        claims: Mapping[int, Sequence[str]],
        n_rounds: int,
        seen: JobOutput | None,
    ) -> Learner:
        options, images = reading.options, self._intake.images
        copies = self.matcher.groups if options.merge_copies else []
        known = self._intake.contents(images) if copies else {}
        contents = {task: known.get(task, task) for group in copies for task in group}
        method = Method(options.selector, options.transfer, options.seed)
        self._learner = learner = reading.kind.learner(method, self._learner)
        learner.follow(images, self._intake.features, answers, copies, contents)
        if seen:
            unchanged = {task: each for task, each in seen.contents.items() if images.get(task) == seen.images[task]}
            learner.use(seen.studied, unchanged)
        else:
            learner.use(None, {})
        barred = {task for task in images if not reading.tasks[task].untouched} | self._sheets.under_review()
        learner.train(barred, n_rounds, claims, reading.suggestions)
        return learner

    def _seen(self, kind: Kind) -> JobOutput | None:
        """The newest views, without their names if those were of another config."""
        if (seen := self._job_runner.seen) is None or seen.kind != kind.name:
            return None
        if seen.words != kind.words and isinstance(seen.studied, EmbeddingResult):
            views, names = seen.studied.embeddings, seen.studied.embeddings.names
            if names and kind.aspects:  # these do not vie with each other, so those that are unchanged still hold
                kept = [at for at, name in enumerate(names.classes) if seen.words.get(name) == kind.words.get(name)]
                names = names._replace(classes=[names.classes[at] for at in kept], logits=names.logits[:, kept])
            views = views._replace(names=names if kind.aspects else None)
            return seen._replace(studied=seen.studied._replace(key=f"{seen.studied.key} unnamed", embeddings=views))
        return seen


def _untouched(reading: Reading, tasks: Iterable[int]) -> list[int]:
    return [task for task in dict.fromkeys(tasks) if task in reading.tasks and reading.tasks[task].untouched]


def _key(seen: JobOutput | None) -> str:
    return seen.studied.key if seen else ""


def _n_labels(reading: Reading) -> int:
    return sum(task.label is not None for task in reading.tasks.values())
