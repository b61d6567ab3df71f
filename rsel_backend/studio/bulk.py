"""Calls that act on many tasks at once. A proxy may cut a request at 60 s, so each is sized to take far less."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from rsel_backend.progress import Bar
from rsel_backend.studio.client import StudioClient, StudioError

BULK_TIMEOUT = 1_800
CALL_SECONDS = 12
FIRST_SIZE, LEAST_SIZE, MOST_GROWTH = 1_000, 200, 4
# On SQLite an action locks annotators out, and they wait five seconds at most.
TASKS_PER_ACTION = 2_500
# After a proxy has cut a call, we wait for it to end for this many times as long as it had run.
PATIENCE = 4

T = TypeVar("T")


def batches(description: str, items: Sequence[T], most: int | None = None, least: int = 0) -> Iterator[list[T]]:
    """Yield the items in batches under a progress bar. Each batch is sized by how long the last one took."""
    done, size = 0, max(FIRST_SIZE, least)
    with Bar(description, shown=len(items) > FIRST_SIZE) as bar:
        while batch := list(items[done : done + min(size, most or size)]):
            bar.update(done, len(items))
            started = time.monotonic()
            yield batch
            growth = min(CALL_SECONDS / max(time.monotonic() - started, 0.001), MOST_GROWTH)
            done, size = done + len(batch), max(LEAST_SIZE, least, int(growth * len(batch)))
        bar.update(done, len(items))


def call_once(call: Callable[[], T], is_done: Callable[[], bool]) -> T | None:
    """Make the call. If its response is lost, wait for `is_done` and return None, since a retry would double it."""
    started = time.monotonic()
    try:
        return call()
    except StudioError as error:
        if not error.unanswered:
            raise
        pause = (time.monotonic() - started) / 5
        for _ in range(5 * PATIENCE):
            if is_done():
                return None
            time.sleep(pause)
        raise


def act(client: StudioClient, project_id: int, action: str, tasks: list[int], **fields: object) -> Any:
    """Run one of the Data Manager's actions. Label Studio checks any `filters` at the moment that it acts."""
    if not tasks:
        raise ValueError("Label Studio reads an empty selection as every task")
    body = {"selectedItems": {"all": False, "included": tasks}, **fields}
    query = {"project": project_id, "id": action}
    return client.request("POST", "api/dm/actions", params=query, json=body, timeout=BULK_TIMEOUT)
