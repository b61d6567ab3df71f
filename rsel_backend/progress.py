"""Progress on standard error: a bar in a terminal, and a line now and then in a log."""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

SECONDS_BETWEEN_LINES = 10

Item = TypeVar("Item")
Output = TypeVar("Output")

# Markup is off because file and class names must reach the screen as they are.
console = Console(stderr=True, markup=False, emoji=False, highlight=False)

# A page that starts some work sets this callback, which then gets each update in place of the terminal.
watcher: ContextVar[Callable[[str, int, int], None] | None] = ContextVar("watcher", default=None)

# A terminal has room for one live display, so all bars share it.
_lock = threading.Lock()
_display = Progress(
    TextColumn("{task.description}", markup=False),
    BarColumn(),
    MofNCompleteColumn(),
    TimeRemainingColumn(),
    console=console,
    transient=True,
    redirect_stdout=False,
)


class Bar:
    def __init__(self, description: str, *, shown: bool = True) -> None:
        self._description, self._shown = description, shown
        self._task: TaskID | None = None
        self._last_line = -float("inf")

    def __enter__(self) -> "Bar":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def update(self, done: int, total: int) -> None:
        if not self._shown:
            return
        if tell := watcher.get():
            tell(self._description, done, total)
        elif console.is_terminal:
            with _lock:
                if self._task is None:
                    self._task = _display.add_task(self._description, total=total, completed=done)
                    _display.start()
                _display.update(self._task, completed=done, total=total)
        elif done == total or time.monotonic() - self._last_line > SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            console.print(f"{self._description}: {done:,}/{total:,}", soft_wrap=True)

    def close(self) -> None:
        with _lock:
            if self._task is not None:
                _display.remove_task(self._task)
                self._task = None
                if not _display.tasks:
                    _display.stop()


class Stages:
    """Shows a bar for each stage of a job, one after another."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix, self._stage, self._bar = prefix, "", Bar("")

    def update(self, stage: str, done: int, total: int) -> None:
        if stage != self._stage:
            self.close()
            self._stage, self._bar = stage, Bar(self._prefix + stage)
        self._bar.update(done, total)

    def close(self) -> None:
        self._bar.close()


def tracked(description: str, items: Iterable[Item], *, shown: bool = True, total: int | None = None) -> Iterator[Item]:
    """Yield the items under a progress bar. Give `total` for a slow iterator, so that it is not read ahead."""
    if total is None:
        items = list(items)
        total = len(items)
    with Bar(description, shown=shown) as bar:
        for done, item in enumerate(items):
            bar.update(done, total)
            yield item
        bar.update(total, total)


def map_in_threads(
    description: str, work: Callable[[Item], Output], items: Collection[Item], n_threads: int, *, shown: bool = True
) -> list[Output]:
    """Apply `work` to the items under a progress bar. An error or an interrupt cancels those that have not begun."""
    pool = ThreadPoolExecutor(n_threads)
    try:
        return list(tracked(description, pool.map(work, items), shown=shown, total=len(items)))
    finally:
        pool.shutdown(cancel_futures=True)
