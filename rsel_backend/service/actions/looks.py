"""Take back what second looks have changed in a project, without losing an answer."""

from collections.abc import Iterator, Mapping

from rsel_backend.service.state.coverage import named_tasks
from rsel_backend.service.state.reopened import ReopenedTasks
from rsel_backend.service.state.store import Store
from rsel_backend.studio.client import StudioClient
from rsel_backend.studio.looks import LookWriter
from rsel_backend.studio.project import Project
from rsel_backend.studio.tasks import FIELDS, IDS_PER_REQUEST, list_tasks, selection
from rsel_backend.studio.turns import TemporaryCopy, Turns, original_of
from rsel_backend.text import count


def retire_copies(writer: LookWriter, copies: Mapping[int, TemporaryCopy], images: Mapping[int, object]) -> bool:
    """Move the copies' answers and delete them. Return False if one stays, because it has only just been answered.

    `images` is what each original task shows now. An answer about another image is dropped.
    """
    for copy in copies.values():
        if images.get(copy.original) == copy.image:
            writer.move_answers(copy)
    return writer.delete_copies(copies)


def close_reopened(
    writer: LookWriter, reopened: ReopenedTasks, overlaps: Mapping[int, int], turns: Mapping[int, Turns]
) -> Iterator[None]:
    """Give these tasks their `overlaps` back, and yield after each. A task that has been deleted has no `turns`."""
    for task, overlap in overlaps.items():
        if task in turns:
            writer.close(task, turns[task], overlap)
        reopened.forget(task)
        yield


def withdraw_looks(client: StudioClient, store: Store, project: Project) -> list[str]:
    """Delete every temporary copy and close every reopened task. Return what changed.

    It reads no answers, so it works even if we can no longer serve the label config.
    """
    writer, changes = LookWriter(client, project), []
    listed = list_tasks(client, project.id, "id", with_copies=True)
    if ids := [task["id"] for task in listed if original_of(task) is not None]:
        for _ in range(2):  # A second try takes any answer that came in during the first.
            found = _read(client, project, ids)
            copies = {task: TemporaryCopy.of(each, each["data"]) for task, each in found.items()}
            originals = _read(client, project, [copy.original for copy in copies.values()])
            data = {task: each["data"] for task, each in originals.items()}
            # Without the config we cannot tell whether it is the image that has changed, or another field.
            kept = {
                task
                for task, copy in copies.items()
                if copy.answers and data.get(copy.original, copy.image) != copy.image
            }
            if retire_copies(writer, {task: copy for task, copy in copies.items() if task not in kept}, data):
                break
        changes.append(
            f"Removed {count(len(ids) - len(kept), 'temporary task')} of second looks, and kept any answers."
        )
        if kept:
            changes.append(
                f"Left {named_tasks(sorted(kept))}: each is an answered copy of a task that has changed since."
            )
    reopened = ReopenedTasks(store.database, project)
    if overlaps := reopened.own_overlaps():
        turns = {task: Turns.of(each, ()) for task, each in _read(client, project, list(overlaps)).items()}
        n_closed = len(list(close_reopened(writer, reopened, overlaps, turns)))
        changes.append(f"Closed {count(n_closed, 'task')} that we had reopened for a second look.")
    return changes


def _read(client: StudioClient, project: Project, ids: list[int]) -> dict[int, dict]:
    queries = (selection(ids[start : start + IDS_PER_REQUEST]) for start in range(0, len(ids), IDS_PER_REQUEST))
    return {
        task["id"]: task
        for query in queries
        for task in list_tasks(client, project.id, FIELDS, with_copies=True, fields="all", query=query)
    }
