"""Run the loops of all projects on a background thread, giving each a turn of bounded length."""

import logging
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from rsel_backend.errors import RselError, explain
from rsel_backend.hints import on_page
from rsel_backend.service.loop.project_loop import ProjectLoop
from rsel_backend.service.loop.resources import Resources
from rsel_backend.service.loop.sync import Disconnected, Replaced, Wake
from rsel_backend.studio.project import ProjectNotFound, version_name

logger = logging.getLogger(__name__)

TICK_SECONDS = 1
# Some work cannot be cut into slices, such as a bulk write or a large pool's round. A step that is not over after
# this long goes on beside the other projects' turns.
TURN_SECONDS = 5
RETRY_SECONDS = 5
# Label Studio calls /setup before it saves a new backend, so at first we may not find ourselves there.
JOIN_SECONDS = 15
MAX_JOINING = 1_000


class Worker:
    """HTTP requests only wake a project here. What they say is checked against Label Studio before it is used."""

    def __init__(self, resources: Resources) -> None:
        self.resources, self._clock = resources, resources.clock
        self._loops: dict[int, ProjectLoop] = {}
        self._lock = threading.Lock()
        self._wakes: dict[int, Wake] = {}
        self._joining = dict.fromkeys(resources.store.connected(), 0.0)  # Each one's deadline for appearing.
        self._retry_at: dict[int, float] = {}
        self._began: dict[int, float] = {}
        self._errors: dict[int, str] = {}
        self._steps: dict[int, Future[bool]] = {}  # The steps that have outlasted their turn.
        # The executor starts a thread only when none is idle, so there is just one until a step outlasts its turn.
        self._threads = ThreadPoolExecutor(MAX_JOINING, "rsel-step")
        self._woken, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="rsel-worker", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self, timeout: float) -> bool:
        """Stop the worker, and return whether it ended in time. Interrupting it loses nothing."""
        self._stopping.set()
        self._woken.set()
        self._thread.join(timeout)
        self._threads.shutdown(wait=False)
        for loop in list(self._loops.values()):
            loop.stop_background_work()
        return not self._thread.is_alive() and not self.running_over()

    def running_over(self) -> list[int]:
        """The projects whose step has outlasted its turn."""
        return [project_id for project_id, step in list(self._steps.items()) if not step.done()]

    def loop(self, project_id: int) -> ProjectLoop | None:
        return self._loops.get(project_id)

    def is_joining(self, project_id: int) -> bool:
        return project_id in self._joining

    def step_seconds(self, project_id: int) -> float:
        """Return how long the project's current step has been running, or 0."""
        return max(0, self._clock() - self._began.get(project_id, float("inf")))

    def project_ids(self) -> list[int]:
        return list(self._loops)

    def setup(self, project_id: int, extra_params: Any) -> str:
        """Register a project, and return our model version in it.

        Label Studio calls /setup whenever the worker reads the backend's record, so this must not wake a known project
        whose options are unchanged.
        """
        loop = self.loop(project_id)
        if loop is None:
            self.wake(project_id, Wake.NOTHING)
        elif extra_params != loop.sync.extra_params:
            self.wake(project_id, Wake.OPTIONS)
        return (loop and loop.status.version) or version_name(1)

    def wake(self, project_id: int, wake: Wake) -> None:
        with self._lock:
            if project_id not in self._loops:
                if len(self._joining) >= MAX_JOINING:
                    return
                self._joining[project_id] = self._clock() + JOIN_SECONDS
            self._wakes[project_id] = self._wakes.get(project_id, Wake.NOTHING) | wake
        self._woken.set()

    def turn(self) -> bool:
        """Give every project a step, unless its last is still running. Returns whether any has more to do at once."""
        with self._lock:
            project_ids = sorted(self._loops.keys() | self._joining.keys())
        due = [each for each in project_ids if self._clock() >= self._retry_at.get(each, 0)]
        return any([self._give_turn(each) for each in due if not self._stopping.is_set()])  # noqa: C419  (all must run)

    def _run(self) -> None:
        while not self._stopping.is_set():
            self._woken.clear()
            if not self.turn():
                self._woken.wait(TICK_SECONDS)

    def _give_turn(self, project_id: int) -> bool:
        if project_id in self.running_over():
            return False
        self._steps[project_id] = step = self._threads.submit(self._step, project_id)
        if wait([step], TURN_SECONDS).done:
            return self._steps.pop(project_id).result()
        step.add_done_callback(lambda _: self._woken.set())
        return False

    def _step(self, project_id: int) -> bool:
        self._began[project_id] = self._clock()
        on_page.set(True)
        try:
            if project_id not in self._loops:
                self._loops[project_id] = ProjectLoop(self.resources, project_id)
            with self._lock:
                self._joining.pop(project_id, None)
                wake = self._wakes.pop(project_id, Wake.NOTHING)
            busy = self._loops[project_id].step(wake)
        except Replaced:
            # Nothing of the old loop may touch the new project, which gets its own if it has our backend.
            self._loops.pop(project_id).close()
            self.wake(project_id, Wake.NOTHING)
            return True
        except Disconnected:
            self._leave(
                project_id, "it has no rsel backend: run `rsel connect`, or `rsel disconnect` to restore its settings"
            )
        except ProjectNotFound as error:
            self._leave(project_id, str(error))
        except Exception as error:
            self._fail(project_id, error)
        else:
            if self._errors.pop(project_id, None):
                logger.info("Project %d: working again", project_id)
            return busy
        finally:
            del self._began[project_id]
        return False

    def _leave(self, project_id: int, reason: str) -> None:
        with self._lock:
            if self._clock() < self._joining.get(project_id, 0):
                self._retry_at[project_id] = self._clock() + TICK_SECONDS
                return
            loop = self._loops.pop(project_id, None)
            for notes in (self._joining, self._wakes, self._retry_at, self._errors):
                notes.pop(project_id, None)
        if loop:
            loop.close()
            logger.info("Project %d: disconnected", project_id)
        self._record(project_id, reason)

    def _fail(self, project_id: int, error: Exception) -> None:
        expected = isinstance(error, RselError | OSError)
        message = explain(error) if expected else f"unexpected {type(error).__name__}: {error}"
        if self._errors.get(project_id) != message:
            logger.error("Project %d: %s", project_id, message, exc_info=not expected)
        self._errors[project_id] = message
        self._retry_at[project_id] = self._clock() + RETRY_SECONDS
        self._record(project_id, message)

    def _record(self, project_id: int, message: str) -> None:
        try:
            if loop := self.loop(project_id):
                loop.fail(message)
            else:
                self.resources.store.save_error(project_id, message)
        except RselError as error:  # the store itself may be what failed
            logger.error("%s", error)
