"""Work that a page has started: one job at a time for each project, on a thread of its own."""

import itertools
import logging
import threading
from collections.abc import Callable

from fastapi import HTTPException
from pydantic import BaseModel

from rsel_backend.errors import RselError, explain
from rsel_backend.hints import on_page
from rsel_backend.progress import watcher
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.loop.project_loop import ProjectLoop
from rsel_backend.service.loop.sync import Wake
from rsel_backend.service.loop.worker import Worker

logger = logging.getLogger(__name__)


class Question(BaseModel):
    """The page shows the text and, if the person agrees, posts `body` to the same route."""

    text: str
    body: dict[str, int | float]


class JobOutcome(BaseModel):
    message: str = ""
    question: Question | None = None
    download: str = ""  # the name of a file that the page is to fetch


class PageJob(BaseModel):
    number: int
    asked: str  # the action, with its arguments
    running: bool = True
    cancelled: bool = False
    doing: str = "Reading the project"
    done: int = 0
    total: int = 0
    error: str | None = None
    outcome: JobOutcome | None = None


class _Cancelled(BaseException):
    """This is not an `Exception`, so that code which carries on after a failure does not catch it."""


class Jobs:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._last: dict[int, PageJob] = {}
        self._interrupts: dict[int, Callable[[], None]] = {}
        self._lock, self._numbers = threading.Lock(), itertools.count(1)

    def served(self, project_id: int) -> ProjectLoop:
        if (loop := self._worker.loop(project_id)) is None:
            raise HTTPException(404, f"Project {project_id} is not connected to this backend.")
        return loop

    def last(self, project_id: int) -> PageJob | None:
        return self._last.get(project_id)

    def start(
        self,
        project_id: int,
        asked: object,
        work: Callable[[ProjectContext], JobOutcome],
        interrupt: Callable[[], None] = lambda: None,
    ) -> PageJob:
        """Start a job, or return the running one if it is the same. A cancel calls `interrupt` to end any wait."""
        resources = self._worker.resources

        def context() -> JobOutcome:
            try:
                return work(ProjectContext(resources.settings, resources.client, project_id))
            finally:
                self._worker.wake(project_id, Wake.CHANGES)

        return self.start_offline(project_id, asked, context, interrupt)

    def start_offline(
        self,
        project_id: int,
        asked: object,
        work: Callable[[], JobOutcome],
        interrupt: Callable[[], None] = lambda: None,
    ) -> PageJob:
        """The same, for work that does not read Label Studio."""
        self.served(project_id)
        with self._lock:
            if (last := self.last(project_id)) and last.running:
                if last.asked != repr(asked) or last.cancelled:
                    raise HTTPException(409, f"Wait for what is under way: {last.doing.lower()}.")
                return last
            self._last[project_id] = job = PageJob(number=next(self._numbers), asked=repr(asked))
            self._interrupts[project_id] = interrupt
        threading.Thread(target=_run, args=(job, work), name="rsel-job", daemon=True).start()
        return job

    def cancel(self, project_id: int) -> None:
        """The job ends when it next reports its progress, if not sooner."""
        with self._lock:
            if (job := self.last(project_id)) and job.running:
                job.cancelled = True
                self._interrupts[project_id]()


def _run(job: PageJob, work: Callable[[], JobOutcome]) -> None:
    def tell(doing: str, done: int, total: int) -> None:
        if job.cancelled:
            raise _Cancelled
        job.doing, job.done, job.total = doing, done, total

    watcher.set(tell)
    on_page.set(True)
    try:
        job.outcome = work()
    except _Cancelled:
        pass
    except (RselError, OSError) as error:
        job.error = None if job.cancelled else explain(error)
    except Exception as error:
        logger.exception("A job from the dashboard failed")
        job.error = f"unexpected {type(error).__name__}: the backend's log has more"
    finally:
        job.running = False
