"""A worker process of low priority for slow work, so that neither rounds nor Label Studio wait for it.

It is not a loky executor, because loky takes a loaded model for a memory leak and restarts the worker, which loses a
training in progress. `benchmarks/loky_worker.py` shows this.
"""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, ParamSpec, Protocol, TypeVar

from rsel_backend.errors import RselError, explain

IDLE_SECONDS = 120

P = ParamSpec("P")
T = TypeVar("T")


class Executor(Protocol):
    def run(self, work: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> T: ...

    def close(self) -> None: ...


class InlineExecutor:
    """Runs the work in this process. A spawned one would run the user's own script again from the top."""

    def run(self, work: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> T:
        return work(*arguments, **keywords)

    def close(self) -> None:
        pass


class WorkerProcess:
    """It starts on first use, and stops when idle, which frees its models. Calls from several threads take turns."""

    def __init__(self, niceness: int = 19) -> None:
        self._niceness, self._closed = niceness, False
        self._turn, self._next = threading.Lock(), threading.Lock()
        self._process: Any = None
        self._pipe: Any = None

    def run(self, work: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> T:
        """`work` must be picklable, and take seconds at most. Any failure is raised as an `RselError`."""
        with self._next:  # Without this, a busy caller would take the turn back before a waiting one woke.
            self._turn.acquire()
        try:
            result, failure = self._exchange((work, arguments, keywords))
        finally:
            self._turn.release()
        if failure is not None:
            raise RselError(failure)
        return result

    def close(self) -> None:
        self._closed = True
        if process := self._process:
            process.kill()

    def _exchange(self, call: object) -> tuple[Any, str | None]:
        was_running = self._process is not None
        try:
            self._started().send(call)
            return self._pipe.recv()
        except (EOFError, OSError) as error:
            self._process.join()
            exit_code, self._process = self._process.exitcode, None
            if was_running and exit_code == 0:  # It had stopped because it was idle.
                return self._exchange(call)
            raise RselError("the worker process was killed, perhaps because memory ran out.") from error

    def _started(self) -> Connection:
        if self._closed:
            raise RselError("the backend is stopping.")
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, self._niceness), daemon=True)
            try:
                process.start()
            except OSError as error:
                raise RselError(f"no process can be started: {explain(error)}.") from error
            self._process = process
            theirs.close()
        return self._pipe


def _serve(pipe: Connection, niceness: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C stops the parent, which closes the pipe.
    os.nice(niceness)
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # Spinning threads would use the cores that we give up.
    with suppress(EOFError, OSError):
        while pipe.poll(IDLE_SECONDS):
            work, arguments, keywords = pipe.recv()
            outcome: tuple[object, str | None]
            try:
                outcome = work(*arguments, **keywords), None
            except Exception as error:
                outcome = None, explain(error).strip().partition("\n")[0] or type(error).__name__
            pipe.send(outcome)
    os._exit(0)
