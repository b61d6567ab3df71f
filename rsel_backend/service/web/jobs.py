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

logger = logging.getLogger(__name__)


class Question(BaseModel):
    """The page asks it, and on a yes posts `body` to the same route."""

    text: str
    body: dict[str, int | float]


class Outcome(BaseModel):
    message: str = ""
    question: Question | None = None
    download: bool = False


class Job(BaseModel):
    number: int
    asked: str  # the action, with its arguments
    running: bool = True
    doing: str = "Reading the project"
    done: int = 0
    total: int = 0
    error: str | None = None
    outcome: Outcome | None = None


class Jobs:
    def __init__(self) -> None:
        self._last: dict[int, Job] = {}
        self._lock, self._numbers = threading.Lock(), itertools.count(1)

    def last(self, project_id: int) -> Job | None:
        return self._last.get(project_id)

    def start(self, project_id: int, asked: str, work: Callable[[], Outcome]) -> Job:
        """Asking again for the job that is running joins it."""
        with self._lock:
            if (last := self.last(project_id)) and last.running:
                if last.asked != asked:
                    raise HTTPException(409, f"Wait for what is under way: {last.doing.lower()}.")
                return last
            self._last[project_id] = job = Job(number=next(self._numbers), asked=asked)
        threading.Thread(target=_run, args=(job, work), name="rsel-job", daemon=True).start()
        return job


def _run(job: Job, work: Callable[[], Outcome]) -> None:
    def tell(doing: str, done: int, total: int) -> None:
        job.doing, job.done, job.total = doing, done, total

    watcher.set(tell)
    on_page.set(True)
    try:
        job.outcome = work()
    except (RselError, OSError) as error:
        job.error = explain(error)
    except Exception as error:
        logger.exception("A job from the dashboard failed")
        job.error = f"unexpected {type(error).__name__}: the backend's log has more"
    finally:
        job.running = False
