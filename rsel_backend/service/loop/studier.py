"""Keep better views of one project coming, on a thread of its own. Rounds take what is ready, and never wait."""

import logging
import threading
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from typing import NamedTuple

from rsel_backend.errors import RselError, explain
from rsel_backend.kinds.kind import Kind
from rsel_backend.progress import Stages
from rsel_backend.service.loop.intake import Intake
from rsel_backend.service.loop.resources import Resources
from rsel_backend.service.loop.sync import Reading
from rsel_backend.studio.form import Prelabel
from rsel_backend.studio.project import Project
from rsel_backend.views.study import Study
from rsel_backend.views.subject import Studied, Subject

logger = logging.getLogger(__name__)

RETRY_SECONDS = 600


class Seen(NamedTuple):
    """Views, with the tasks that they are of."""

    studied: Studied
    contents: Mapping[int, bytes]
    images: Mapping[int, str]  # that the tasks showed then
    words: Mapping[str, str | None]  # that its names were read from
    kind: str  # that they were made for


class _Stopped(Exception):
    pass


class Studier:
    def __init__(self, resources: Resources, project: Project, intake: Intake) -> None:
        self._resources, self._project, self._intake = resources, project, intake
        self.seen: Seen | None = None
        self.doing: str | None = None
        self.warning: str | None = None
        self.has_answered = False
        """Whether `seen` says anything yet. After a restart, it takes a moment to read the views back."""
        self._thread: threading.Thread | None = None
        self._asked: object = None
        self._asked_at, self._closed = 0.0, False

    @property
    def busy(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def follow(self, reading: Reading, round_number: int, prelabels: Mapping[int, Prelabel]) -> None:
        """Start a study after each round, unless one is under way."""
        kind, encoders, now = reading.kind, self._resources.encoders, self._resources.clock()
        if encoders is None or kind.words is None:
            self.seen, self.has_answered = None, True
            return
        retry = self.warning and now - self._asked_at > RETRY_SECONDS
        if self.busy or self._intake.n_waiting or (self._asked == (round_number, kind) and not retry):
            return
        self._asked, self._asked_at = (round_number, kind), now
        images = dict(self._intake.images)
        labels = {task: kind.to_text(label) for task in images if (label := reading.tasks[task].label)}
        self._thread = threading.Thread(
            target=self._study, args=(kind, images, labels, prelabels), name="rsel-study", daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        self._closed = True

    def _study(
        self, kind: Kind, images: dict[int, str], labels: dict[int, str], prelabels: Mapping[int, Prelabel]
    ) -> None:
        resources, words = self._resources, kind.words
        assert resources.encoders is not None and words is not None
        with closing(Stages(f"Project {self._project.id}: ")) as stages:

            def report(stage: str, done: int, total: int) -> None:
                if self._closed:
                    raise _Stopped
                self.doing = stage.lower() + f", {done:,} of {total:,}" * (total > 1)
                stages.update(stage, done, total)

            try:
                contents = self._intake.contents(images)
                subject = Subject(
                    scope=self._project.key,
                    first_key=resources.embedder.encoder.key,
                    files={
                        each: partial(resources.fetcher.fetch, task, images[task]) for task, each in contents.items()
                    },
                    confidence={
                        each: prelabels[task].confidence for task, each in contents.items() if task in prelabels
                    },
                    labels={contents[task]: label for task, label in labels.items() if task in contents},
                    words=words,
                    teaching=kind.teaching,
                )
                study = Study(resources.encoders, subject, report)
                for studied in study.run(staged=True):
                    if studied and self.seen and studied.key == self.seen.studied.key:
                        studied = self.seen.studied  # the learner then keeps what it has built on them
                    if studied or not study.warnings:
                        self.seen, self.has_answered = (
                            studied and Seen(studied, contents, images, words, kind.name),
                            True,
                        )
                self._warn(" ".join(study.warnings) or None)
            except _Stopped:
                pass
            except Exception as error:
                expected = isinstance(error, RselError | OSError)
                self._warn(f"Better views were not made: {explain(error)}", trace=not expected)
            finally:
                self.doing, self.has_answered = None, True

    def _warn(self, message: str | None, *, trace: bool = False) -> None:
        if message and message != self.warning and not self._closed:
            logger.warning("Project %d: %s", self._project.id, message, exc_info=trace)
        self.warning = message
