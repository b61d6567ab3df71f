"""Run a project's embedding or detection job on its own thread. Rounds use what is ready, and never wait."""

import logging
import threading
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

from rsel_backend.errors import RselError, explain
from rsel_backend.jobs.job import EmbeddingResult, JobInput, JobResult, copied_contents
from rsel_backend.kinds.kind import Kind
from rsel_backend.kinds.learner import Method
from rsel_backend.labels.answer import Answer
from rsel_backend.progress import Stages
from rsel_backend.service.actions.served_files import long_path
from rsel_backend.service.loop.resources import Resources
from rsel_backend.service.loop.sync import SyncedProject
from rsel_backend.service.loop.task_pool import TaskPool
from rsel_backend.service.state.records import Checkpoint
from rsel_backend.studio.project import Project
from rsel_backend.text import count

logger = logging.getLogger(__name__)

RETRY_SECONDS = 600
# A job that can be interrupted stops once this many labels have changed, or a whole batch.
OUTDATING_LABELS = 10
# The time left is estimated only once a stage has run for this long.
LEAST_TIMED_SECONDS = 3


class JobOutput(NamedTuple):
    """A job's result, with the state of the project that it was computed from."""

    result: JobResult
    contents: Mapping[int, bytes]
    images: Mapping[int, str]  # The image that each task showed.
    words: Mapping[str, str | None]  # The text that describes each class.
    kind: str  # The name of the project's kind.


class _Stopped(Exception):
    pass


def _time_left(seconds: float, n_done: int, n_left: int) -> str:
    if seconds < LEAST_TIMED_SECONDS or not n_done or not n_left:
        return ""
    minutes = round(seconds / n_done * n_left / 60)
    return f", about {count(minutes, 'minute')} left" if minutes else ", under a minute left"


class JobRunner:
    def __init__(self, resources: Resources, project: Project, pool: TaskPool) -> None:
        self._resources, self._project, self._pool = resources, project, pool
        self.output: JobOutput | None = None
        self.activity: str | None = None
        self.warning: str | None = None
        self.has_reported = False
        """Whether the job has reported yet. After a restart, it takes a moment to load the cached embeddings."""
        self._thread: threading.Thread | None = None
        self._asked: object = None
        self._asked_at, self._closed = 0.0, False
        self._labels: dict[int, Answer] = {}  # The labels that the last job was given.
        self._is_outdated, self._compared_in = False, 0
        self._is_finished = False

    @property
    def busy(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def follow(
        self,
        synced: SyncedProject,
        last: Checkpoint,
        doubts: Mapping[int, float],
        copies: Collection[int],
        suggested: Mapping[int, Answer],
    ) -> None:
        """Start a job after each round, unless one is running. In a finished set, none goes past its first result."""
        made = last.round
        kind, encoders, now = synced.kind, self._resources.encoders, self._resources.clock()
        is_wanted = encoders is not None and (encoders.settings.view_images or kind.learner_type.needs_job)
        if kind.learner_type.job is None or not is_wanted:
            self.output, self.has_reported = None, True
            return
        self._is_finished = last.n_accepted > 0 and not any(task.untouched for task in synced.served.values())
        if self._is_finished and self.output:
            self._asked = None
            return
        retry = self.warning and now - self._asked_at > RETRY_SECONDS
        if self.busy and self._compared_in != made.number:
            changed = {task for task, _ in self._read_labels(synced).items() ^ self._labels.items()}
            self._is_outdated = len(changed) >= min(OUTDATING_LABELS, synced.options.batch_size)
            self._compared_in = made.number
        if self.busy or self._pool.n_waiting or (self._asked == (made.number, kind, suggested) and not retry):
            return
        self._asked, self._asked_at = (made.number, kind, suggested), now
        self._labels, self._is_outdated = self._read_labels(synced), False
        arguments = kind, dict(self._pool.images), doubts, copies, suggested, last.claims, made.picks + made.reserve
        self._thread = threading.Thread(target=self._run_job, args=arguments, name="rsel-job", daemon=True)
        if kind.learner_type.needs_job:  # Its first stage reports only once the encoder is loaded.
            self.activity = "getting the detector ready"
        self._thread.start()

    def close(self) -> None:
        self._closed = True

    def _read_labels(self, synced: SyncedProject) -> dict[int, Answer]:
        taught = (task for task in self._pool.images if not synced.tasks[task].consensus.is_withheld)
        return {task: label for task in taught if (label := synced.tasks[task].label)}

    def _run_job(
        self,
        kind: Kind,
        images: dict[int, str],
        doubts: Mapping[int, float],
        copies: Collection[int],
        suggested: Mapping[int, Answer],
        claims: Mapping[int, Sequence[str]],
        front: list[int],
    ) -> None:
        resources, words, job_type = self._resources, kind.words, kind.learner_type.job
        assert resources.encoders is not None and job_type is not None
        with closing(Stages(f"Project {self._project.id}: ")) as stages:
            began: dict[str, tuple[float, int]] = {}  # The stage's start time, and its count at that time.

            def report(stage: str, done: int, total: int) -> None:
                if self._closed or (self._is_finished and self.output):
                    raise _Stopped
                if stage not in began or done < began[stage][1]:
                    began.clear()
                at, n_before = began.setdefault(stage, (resources.clock(), done))
                left = _time_left(resources.clock() - at, done - n_before, total - done)
                self.activity = f"{stage.lower()}, {done:,} of {total:,}{left}" if total > 1 else stage.lower()
                stages.update(stage, done, total)

            try:
                contents = self._pool.contents(images)
                learner = kind.learner(Method())
                said = {task: answer for task, each in claims.items() if (answer := learner.partial_answer(each))}
                labels, others, verdicts = (
                    {contents[task]: each for task, each in answers.items() if task in contents}
                    for answers in (self._labels, suggested, said)
                )
                fetch, last = resources.fetcher.fetch, self.output and self.output.result
                job_input = JobInput(
                    scope=self._project.key,
                    first_key=resources.embedder.encoder.key,
                    files={each: partial(fetch, task, images[task]) for task, each in contents.items()},
                    doubts={each: doubts[task] for task, each in contents.items() if task in doubts},
                    labels=labels,
                    words=words,
                    objective=learner.objective(),
                    standard=kind.standard,
                    suggested=others,
                    verdicts={content: each for content, each in verdicts.items() if content not in labels},
                    paths={long_path(images[task]): each for task, each in contents.items()},
                    copies=copied_contents(contents, copies),
                    embedded=last.places if isinstance(last, EmbeddingResult) else (),
                    front=[contents[task] for task in front if task in contents],
                    is_outdated=lambda: self._is_outdated,
                )
                job = job_type(resources.encoders, job_input, report)
                for result in job.run(staged=True):
                    if result and self.output and result.key == self.output.result.key:
                        result = self.output.result  # The learner then keeps what it has built on it.
                    if result or not job.warnings:
                        self.output = JobOutput(result, contents, images, words, kind.name) if result else None
                        self.has_reported = True
                self._warn(" ".join(job.warnings) or None)
            except _Stopped:
                pass
            except Exception as error:
                expected = isinstance(error, RselError | OSError)
                self._warn(f"{kind.presenter.wording.job_failed}: {explain(error)}", trace=not expected)
            finally:
                self.activity, self.has_reported = None, True

    def _warn(self, message: str | None, *, trace: bool = False) -> None:
        if message and message != self.warning and not self._closed:
            logger.warning("Project %d: %s", self._project.id, message, exc_info=trace)
        self.warning = message
