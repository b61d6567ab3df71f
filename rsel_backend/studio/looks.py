"""The writes that make Label Studio's stream serve a task again: reopening it, and temporary copies of it."""

import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping

from rsel_backend.studio.bulk import act
from rsel_backend.studio.client import StudioClient, ignoring
from rsel_backend.studio.project import Project
from rsel_backend.studio.tasks import list_tasks, selection, task_filter
from rsel_backend.studio.turns import BAR_LEAD_TIME, COPY_KEY, TemporaryCopy, Turns


def overlap_for_one_more(project: Project, skips: Iterable[bool]) -> int:
    """The least overlap at which a task is served again. `skips` says of each of its annotations if it is a skip.

    The stream counts annotations for this, and not their authors.
    """
    return 1 + sum(not is_skip or project.skip_queue != "REQUEUE_FOR_OTHERS" for is_skip in skips)


def is_finished(project: Project, turns: Turns, overlap: int) -> bool:
    """Whether Label Studio would call the task finished at that overlap. For this it counts the authors."""
    counted = (turn for turn in turns.taken if not turn.is_skip or project.skip_queue == "IGNORE_SKIPPED")
    return len({turn.person for turn in counted}) >= overlap


class LookWriter:
    """Each write can be made again after a lost response, except `create_copy`, which then leaves two copies."""

    def __init__(self, client: StudioClient, project: Project) -> None:
        self._client, self._project = client, project

    def reopen(self, task: int, overlap: int) -> None:
        """A change of the overlap alone would leave the task finished."""
        self._patch(task, {"overlap": overlap, "is_labeled": False})

    def close(self, task: int, turns: Turns, overlap: int) -> None:
        """Give a task its own overlap back. It is never marked unfinished, since someone may just have answered."""
        self._patch(
            task, {"overlap": overlap} | ({"is_labeled": True} if is_finished(self._project, turns, overlap) else {})
        )

    def finish(self, copy: int) -> None:
        """Take a copy out of the stream. Somebody who has it open can still submit it."""
        self._patch(copy, {"is_labeled": True})

    def create_copy(self, task: int, overlap: int) -> int | None:
        """Return the copy's id, or None if the task has been deleted."""
        listed = list_tasks(self._client, self._project.id, "id,data", query=selection([task]))
        for found in (each for each in listed if each["id"] == task):
            body = {"project": self._project.id, "data": found["data"], "meta": {COPY_KEY: task}, "overlap": overlap}
            return self._client.post("api/tasks/", body)["id"]
        return None

    def bar(self, copy: int, person: str) -> bool:
        """Keep a copy out of that person's stream. Return False if there is no such user, or no longer such a copy."""
        if not person.isdecimal():
            return False
        body = {"result": [], "was_cancelled": True, "completed_by": int(person), "lead_time": BAR_LEAD_TIME}
        with ignoring(400, 404):
            self._client.post(f"api/tasks/{copy}/annotations/", body)
            return True
        return False

    def lift(self, bar: int) -> None:
        with ignoring(404):
            self._client.delete(f"api/annotations/{bar}/")

    def move_answers(self, copy: TemporaryCopy) -> None:
        """Write the copy's answers to the original task, in their authors' names.

        They name no prediction, because the copy's never showed a pre-label. That is how they count as looks.
        A check is still known by the ids of its regions.
        """
        for each in copy.answers:
            body = {name: each.get(name) for name in ("result", "completed_by", "lead_time")}
            key = uuid.uuid5(uuid.NAMESPACE_OID, f"{self._project.key} look {each['id']} {each['created_at']}")
            body |= {"was_cancelled": bool(each.get("was_cancelled")), "unique_id": str(key)}
            with ignoring(404, 409):
                self._client.post(f"api/tasks/{copy.original}/annotations/", body)

    def delete_copies(self, copies: Mapping[int, TemporaryCopy]) -> bool:
        """Delete the copies, except any that has been answered since it was read. Return whether all of them went."""
        by_count, n_deleted = defaultdict(list), 0
        for task, copy in copies.items():
            by_count[sum(not each.get("was_cancelled") for each in copy.annotations)].append(task)
        for n_answers, tasks in by_count.items():
            unchanged = task_filter(("total_annotations", "less_or_equal", "Number", n_answers))
            n_deleted += act(self._client, self._project.id, "delete_tasks", tasks, filters=unchanged)[
                "processed_items"
            ]
        return n_deleted == len(copies)

    def _patch(self, task: int, fields: Mapping[str, object]) -> None:
        with ignoring(404):
            self._client.patch(f"api/tasks/{task}/", fields)
