"""Run a round: train on the labels, and make the queue. `Schedule` says when."""

import hashlib
import logging
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import numpy as np

from rsel_backend.core.learn.confidence import accuracy_interval
from rsel_backend.jobs.job import EmbeddingResult
from rsel_backend.kinds.kind import Kind
from rsel_backend.kinds.learner import Estimate, Learner, Method
from rsel_backend.labels.answer import Answer
from rsel_backend.labels.consensus import dissent_of
from rsel_backend.labels.reliability import Opinions, Reliability
from rsel_backend.labels.rulings import Ruling, awaits_ruling, can_compare, held_out_opinions, make_rulings
from rsel_backend.service.actions.verdicts import partial_claims
from rsel_backend.service.loop.copy_finder import CopyFinder
from rsel_backend.service.loop.job_runner import JobOutput, JobRunner
from rsel_backend.service.loop.resources import Resources
from rsel_backend.service.loop.sync import SyncedProject
from rsel_backend.service.loop.task_pool import TaskPool
from rsel_backend.service.state import sheet_book
from rsel_backend.service.state.audits import State
from rsel_backend.service.state.prelabels import Saved, load_opinions, load_prelabels, save_prelabels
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
    """The result of a round. It never changes, so other threads may hold it."""

    checkpoint: Checkpoint
    estimate: Estimate
    kind: Kind
    images: Mapping[int, str]  # The image that each task showed.
    originals: Mapping[int, int]  # The original of each copy. The learner is given only the originals.
    embeddings_key: str  # The key of the embeddings that the learner had.
    rulings: Mapping[int, Ruling]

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
    def __init__(self, resources: Resources, project: Project, pool: TaskPool, job_runner: JobRunner) -> None:
        self._store, self._project, self._pool = resources.store, project, pool
        self._job_runner, self._sheets = job_runner, resources.store.sheet_book(project)
        self._book = resources.store.audit_book(project)
        self._requests: deque[int] = deque(maxlen=MOST_REQUESTED)  # Tasks queued since the last round, by any thread.
        self.checkpoint = self._store.checkpoint(project)
        self.copy_finder = CopyFinder(resources, pool, self.checkpoint.copies if self.checkpoint else None)
        self.planned: Planned | None = None
        """The last round, once it has run or been resumed, and been saved."""
        self._unsaved: Planned | None = None
        self._learner: Learner | None = None
        self._parsed: tuple[Checkpoint, Kind, dict[int, Answer]] | None = None

    def ready(self) -> bool:
        """Whether there is enough to plan with."""
        n_images = len(self._pool.images)
        return n_images >= FIRST_POOL or (n_images > 0 and not self._pool.n_waiting)

    def request(self, tasks: Iterable[int]) -> None:
        """Put these tasks before the picks, until they are labelled."""
        self._requests.extend(tasks)

    def requested(self, synced: SyncedProject, from_sheets: Sequence[int] | None = None) -> list[int]:
        """List the queued tasks that are still to be labelled, including any that an open sheet holds."""
        asked = [*list(self._requests), *(self._sheets.queued() if from_sheets is None else from_sheets)]
        if last := self.checkpoint:
            undoable = set(last.from_sheets)
            asked += [task for task in last.requested + last.deferred if task not in undoable]
        asked += [task for task in synced.asked.sample if task in self._pool.images]
        return _untouched(synced, asked)

    def inputs(self, synced: SyncedProject) -> RoundInputs:
        shaping = {"batch_size", "selector", "transfer", "budget", "seed", "control", "none_class"}
        return RoundInputs(
            options=synced.options.model_dump_json(include=shaping),
            merged=synced.options.merge_copies,
            kind=synced.kind.name,
            classes=list(synced.kind.classes),
            requests=synced.asked.stamp,
            views=self.embeddings_key(synced.kind),
            n_accepted=sum(task.accepted is not None for task in synced.tasks.values()),
            pool=hashlib.sha256(ascii(sorted(self._pool.images.items())).encode()).hexdigest(),
            copies=self.copy_finder.groups,
        )

    def unsettled_inputs(self) -> set[str]:
        """Name the inputs that background work has yet to complete. A round waits for their final values."""
        unsettled = {"views": not self._job_runner.has_reported, "pool": self._pool.n_waiting or self.copy_finder.busy}
        return {name for name, is_unsettled in unsettled.items() if is_unsettled}

    def embeddings_key(self, kind: Kind) -> str:
        return _key(self._job_output(kind))

    def labels(self, synced: SyncedProject) -> dict[int, Answer]:
        return {task: label for task in self._pool.images if (label := synced.tasks[task].label)}

    def labels_of(self, last: Checkpoint, kind: Kind) -> dict[int, Answer]:
        """The labels that a round was trained on. They are parsed once, since they are compared at every step."""
        if self._parsed is None or self._parsed[0] is not last or self._parsed[1] != kind:
            self._parsed = last, kind, {task: kind.form.answer.from_text(text) for task, text in last.source.items()}
        return self._parsed[2]

    def unruled(self, synced: SyncedProject) -> set[int]:
        """The tasks whose split votes no round has weighed yet."""
        rulings = synced.ledger.rulings
        return {task for task, each in synced.tasks.items() if awaits_ruling(each.consensus, rulings.get(task))}

    def claims(self, synced: SyncedProject) -> dict[int, list[str]]:
        return partial_claims(self._sheets, synced.kind.claims, synced.served)

    def has_new_requests(self, synced: SyncedProject, last: Checkpoint) -> bool:
        """Whether tasks were queued or taken off since that round, or a sheet has released some that were queued."""
        from_sheets, deferred = _untouched(synced, self._sheets.queued()), _untouched(synced, last.deferred)
        if self._requests or set(from_sheets) != set(_untouched(synced, last.from_sheets)):
            return True
        return bool(deferred) and not self._held_back(synced).issuperset(deferred)

    def is_overtaken(self, synced: SyncedProject) -> bool:
        """Whether an open sheet has some of the batch: it was dealt while the round ran, or its page has come back."""
        if (last := self.checkpoint) is None:
            return False
        taken = self._sheets.under_review().intersection(_untouched(synced, last.round.picks + last.round.reserve))
        return bool(taken) and bool(taken.difference(last.requested) or taken & self._held_back(synced))

    def open_picks(self, synced: SyncedProject) -> list[int]:
        return _untouched(synced, self.checkpoint.round.picks if self.checkpoint else [])

    def budget_left(self, synced: SyncedProject) -> int | None:
        """Return how many labels the budget still allows. It counts those made since it was set."""
        if (budget := synced.budget) is None:
            return None
        start = self.checkpoint.budget_start if self.checkpoint else None
        return budget if start is None else max(0, min(budget, budget - _n_labels(synced) + start))

    def run_round(self, synced: SyncedProject, reason: str) -> None:
        """Fit the learner and pick the next batch. The round takes effect once `save` has succeeded."""
        options, kind, last, output = synced.options, synced.kind, self.checkpoint, self._job_output(synced.kind)
        opinions, rulings = self._rule(synced, output)
        tasks = {task: each.with_ruling(rulings.get(task), kind.form) for task, each in synced.tasks.items()}
        synced = replace(synced, tasks=tasks)
        source, number = self.labels(synced), last.round.number + 1 if last else 1
        n_picks, n_reserve = options.batch_size, min(max(options.batch_size, LEAST_RESERVE), MOST_RESERVE)
        budget_start = None
        if (left := self.budget_left(synced)) is not None:
            n_picks = min(n_picks, left)
            n_reserve = min(n_reserve, left - n_picks)
            budget_start = last.budget_start if last and last.budget_start is not None else _n_labels(synced)
        answers = {task: answer for task in self._pool.images if (answer := tasks[task].answer)}
        classless = answers.keys() - source.keys()
        added_class = last and set(kind.classes) - set(last.classes)
        outdated = classless if added_class else classless & set(last.outdated if last else ())
        n_requests = len(self._requests)
        from_sheets, held = _untouched(synced, self._sheets.queued()), self._held_back(synced)
        asked = [task for task in self.requested(synced, from_sheets) if task in self._pool.images]
        requested = [task for task in asked if task not in held]
        requested = requested[: MOST_REQUESTED if left is None else min(left, MOST_REQUESTED)]
        current = {task: answers[task] for task in answers.keys() - outdated}
        # A job can finish at any moment, so the record names the embeddings that this round really uses.
        inputs, claims = self.inputs(synced)._replace(views=_key(output)), self.claims(synced)
        learner = self._trained_learner(synced, current, claims, number - 1, output)
        originals, first = learner.sharing.originals, synced.first
        picks = learner.propose(max(0, n_picks - len(requested)), requested, first)
        picks = picks._replace(tasks=requested + picks.tasks)
        if left is not None:
            n_reserve = min(n_reserve, left - len(requested))
        reserve = learner.propose(n_reserve, picks.tasks, first)
        estimate = learner.estimate()._replace(opinions=opinions)
        guesses = {task: estimate.prelabels[task] for task in picks.tasks if task in estimate.prelabels}
        waiting = [each.confidence for task, each in estimate.prelabels.items() if tasks[task].untouched]
        made = Round(
            number=number,
            n_labels=len(source),
            n_classes=estimate.n_classes,
            picks=picks.tasks,
            reserve=reserve.tasks,
            guesses={task: each.answer.text for task, each in guesses.items()},
            confidence={task: round(each.confidence, 4) for task, each in guesses.items()},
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
        self._unsaved = Planned(checkpoint, estimate, kind, dict(self._pool.images), originals, _key(output), rulings)
        counts = f"{count(len(source), 'label')}, {count(len(made.picks), 'pick')}"
        logger.info("Project %d: round %d (%s): %s", self._project.id, number, reason, counts)
        if left == 0:
            logger.info("Project %d: the budget of %d labels is spent", self._project.id, options.budget)

    def resume(self, synced: SyncedProject) -> None:
        """Fit the last round again after a restart. Its saved pre-labels are kept, since a new fit could differ."""
        last, kind, images = self.checkpoint, synced.kind, dict(self._pool.images)
        assert last is not None
        source = self.labels_of(last, kind)
        usable = {task: answer for task, answer in source.items() if task in images and not kind.form.no_label(answer)}
        output = self._job_output(kind)
        learner = self._trained_learner(synced, usable, last.claims, last.round.number - 1, output)
        estimate = learner.estimate()._replace(opinions=load_opinions(self._store.folder, self._project))
        saved = load_prelabels(self._store.folder, self._project, kind, synced.served)
        if saved.round == last.round.number:
            # A large pool is resumed before all of it is embedded again.
            images = {task: synced.tasks[task].image for task in saved.prelabels} | images
            estimate = estimate._replace(prelabels={**estimate.prelabels, **saved.prelabels})
        originals, rulings = learner.sharing.originals, self._book.ledger().rulings
        self._unsaved = Planned(last, estimate, kind, images, originals, _key(output), rulings)

    def save(self) -> None:
        """Save the round that has just run or been resumed, if any. If that fails, the next call tries again."""
        if (planned := self._unsaved) is None:
            return
        saved = Saved(planned.checkpoint.round.number, dict(planned.estimate.prelabels))
        save_prelabels(self._store.folder, self._project, saved, planned.images, planned.estimate.opinions)
        self._book.set_rulings(planned.rulings)
        self._store.save_checkpoint(self._project, planned.checkpoint)
        self.checkpoint, self.planned, self._unsaved = planned.checkpoint, planned, None

    def _held_back(self, synced: SyncedProject) -> set[int]:
        """The tasks that stay out of the queue even if they are asked for, since they are on an open sheet."""
        return self._sheets.under_review(sheet_book.PLAN_HOLD_SECONDS if synced.ledger.plan else None)

    def _rule(self, synced: SyncedProject, output: JobOutput | None) -> tuple[Opinions, dict[int, Ruling]]:
        """Return the model's held-out opinions of the labels, and the rulings that follow from those and the votes."""

        def cross_validate(labels: Mapping[int, Answer]) -> Opinions:
            answers = {task: labels[task] for task in self._pool.images if task in labels}
            learner = self._following_learner(synced, answers, output)
            return learner.opinions(learner.fit_to({task: answers[task] for task in learner.placed if task in answers}))

        cases = {task: each.consensus for task, each in synced.tasks.items() if each.consensus.votes}
        opinions = held_out_opinions(cases, n_classes := len(synced.kind.classes), cross_validate)
        if not can_compare(cases):
            return opinions, {}
        attempts = (each for each in synced.ledger.audits[::-1] if each.is_planned and each.state != State.CANCELLED)
        frozen = set(self._book.frozen(attempt).tasks) if (attempt := next(attempts, None)) else ()
        rulings = make_rulings(cases, Reliability(cases, n_classes, opinions), frozen)
        # Somebody has looked at these labels, which were listed as suspect, and confirmed them.
        for task, text in self._store.dismissed(self._project).items():
            if task in rulings and (label := cases[task].answer) and label.caption == text:
                rulings[task] = rulings[task]._replace(is_withheld=False)
        return opinions, rulings

    def _trained_learner(
        self,
        synced: SyncedProject,
        answers: Mapping[int, Answer],
        claims: Mapping[int, Sequence[str]],
        n_rounds: int,
        output: JobOutput | None,
    ) -> Learner:
        learner, tasks = self._following_learner(synced, answers, output), synced.tasks
        barred = {task for task in self._pool.images if not tasks[task].untouched} | self._sheets.under_review()
        withheld = [task for task in answers if tasks[task].consensus.is_withheld]
        dissent = dissent_of([tasks[task].consensus for task in answers])
        learner.train(barred, n_rounds, claims, synced.suggestions, withheld, dissent)
        return learner

    def _following_learner(
        self, synced: SyncedProject, answers: Mapping[int, Answer], output: JobOutput | None
    ) -> Learner:
        options, images = synced.options, self._pool.images
        copies = self.copy_finder.groups if options.merge_copies else []
        known = self._pool.contents(images) if copies else {}
        contents = {task: known.get(task, task) for group in copies for task in group}
        method = Method(options.selector, options.transfer, options.seed)
        self._learner = learner = synced.kind.learner(method, self._learner)
        learner.follow(images, self._pool.features, answers, copies, contents)
        if output:
            unchanged = {
                task: each for task, each in output.contents.items() if images.get(task) == output.images[task]
            }
            learner.use(output.result, unchanged)
        else:
            learner.use(None, {})
        return learner

    def _job_output(self, kind: Kind) -> JobOutput | None:
        """Return the job's latest output, without any scores for class names that have changed since."""
        if (output := self._job_runner.output) is None or output.kind != kind.name:
            return None
        if output.words != kind.words and isinstance(output.result, EmbeddingResult):
            views, names = output.result.embeddings, output.result.embeddings.names
            if names and kind.aspects:  # Tags are scored independently, so unchanged ones still hold.
                kept = [at for at, name in enumerate(names.classes) if output.words.get(name) == kind.words.get(name)]
                names = names._replace(classes=[names.classes[at] for at in kept], logits=names.logits[:, kept])
            views = views._replace(names=names if kind.aspects else None)
            return output._replace(result=output.result._replace(key=f"{output.result.key} unnamed", embeddings=views))
        return output


def _untouched(synced: SyncedProject, tasks: Iterable[int]) -> list[int]:
    return [task for task in dict.fromkeys(tasks) if task in synced.tasks and synced.tasks[task].untouched]


def _key(output: JobOutput | None) -> str:
    return output.result.key if output else ""


def _n_labels(synced: SyncedProject) -> int:
    return sum(task.label is not None for task in synced.tasks.values())
