"""Write accepted labels as marked annotations, and take them away again.

Both go through the Data Manager's bulk actions, with filters that Label Studio checks as it acts. So a person who
annotates a task between our reading and our writing loses nothing.
"""

from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from rsel_backend.progress import tracked
from rsel_backend.studio.annotations import accepted_label, marked
from rsel_backend.studio.client import StudioClient
from rsel_backend.studio.form import Answer, Form
from rsel_backend.studio.predictions import BULK_TIMEOUT, import_predictions, list_predictions
from rsel_backend.studio.tasks import FIELDS, list_tasks, task_filter

# On SQLite an action locks annotators out, and they wait five seconds at most.
TASKS_PER_ACTION = 2_500


class Removal(NamedTuple):
    n_removed: int
    n_left: int  # because someone has begun to edit them


class AcceptedLabels:
    def __init__(self, client: StudioClient, project_id: int, form: Form) -> None:
        self._client, self._project_id, self._form = client, project_id, form

    def write(self, labels: Mapping[int, Answer], version: str, *, again: bool) -> int:
        """Annotate those tasks that have no annotation or draft, by way of predictions in `version`. Returns how many.

        `again` says that an earlier call with this version may have done part of the work.
        """
        bodies = {
            task: {"task": task, "result": marked(answer, self._form), "score": 1, "model_version": version}
            for task, answer in labels.items()
        }
        for present in list_predictions(self._client, self._project_id) if again and labels else []:
            body = bodies.pop(present["task"], None) if present["model_version"] == version else None
            if body and present["result"] != body["result"]:  # a later audit has blanked it
                self._client.patch(f"api/predictions/{present['id']}/", body)
        for batch in tracked("Sending the labels", [list(bodies.values())] if bodies else []):
            import_predictions(self._client, self._project_id, batch)
        unannotated = task_filter(
            ("total_annotations", "equal", "Number", 0),
            ("cancelled_annotations", "equal", "Number", 0),
            ("draft_exists", "equal", "Boolean", False),
        )
        n_written = 0
        for tasks in _batches("Making them annotations", list(labels)):
            answer = self._act("predictions_to_annotations", tasks, unannotated, model_version=version)
            n_written += int(answer["detail"].split()[1])  # "Created 12 annotations"
        if again or n_written > len(labels):
            # Label Studio finishes a request whose sender was killed, and repeats one that found its database locked.
            for task, ours in self._find():
                n_written -= len(ours[1:]) if task["id"] in labels else 0
                self._delete_singly(ours[1:])
        return n_written

    def remove(self, only: Collection[int] | None = None) -> Removal:
        """Delete the accepted annotations that nobody has edited or begun to edit, of all tasks or `only` these."""
        found = self._find(only)
        alone = {task["id"]: task for task, _ in found if len(task["annotations"]) == 1 and not task["drafts"]}
        n_removed = 0
        for tasks in _batches("Removing accepted labels", list(alone)):
            newest = max(datetime.fromisoformat(alone[task]["updated_at"]) for task in tasks)
            # The action takes all of a task's annotations and drafts.
            unchanged = task_filter(
                ("total_annotations", "equal", "Number", 1),
                ("cancelled_annotations", "equal", "Number", 0),
                ("draft_exists", "equal", "Boolean", False),
                ("updated_at", "less_or_equal", "Datetime", newest),
            )
            n_removed += self._act("delete_tasks_annotations", tasks, unchanged)["processed_items"]
        # A task's time also moves when a prediction is written, so the action may have passed over some.
        left = self._find(only) if n_removed < sum(len(ours) for _, ours in found) else []
        undrafted = [
            annotation
            for task, ours in left
            for annotation in ours
            if annotation not in [draft.get("annotation") for draft in task["drafts"]]
        ]
        self._delete_singly(undrafted)
        return Removal(n_removed + len(undrafted), sum(len(ours) for _, ours in left) - len(undrafted))

    def _find(self, only: Collection[int] | None = None) -> list[tuple[dict[str, Any], list[int]]]:
        """Each task that has accepted annotations, with their ids.

        All are read, since Label Studio's count of a task's annotations can stay 0 after an action on a busy database.
        """
        tasks = list_tasks(self._client, self._project_id, f"{FIELDS},drafts,annotation", fields="all")
        return [
            (task, ours)
            for task in tasks
            if (only is None or task["id"] in only)
            and (ours := sorted(each["id"] for each in task["annotations"] if accepted_label(each, self._form)))
        ]

    def _delete_singly(self, annotations: list[int]) -> None:
        for annotation in tracked("Removing accepted labels one by one", annotations, shown=len(annotations) > 20):
            path = f"api/annotations/{annotation}/"
            if accepted_label(self._client.get(path), self._form):
                self._client.delete(path)

    def _act(self, action: str, tasks: list[int], filters: dict[str, Any], **fields: object) -> Any:
        if not tasks:
            raise ValueError("Label Studio reads an empty selection as every task")
        body = {"selectedItems": {"all": False, "included": tasks}, "filters": filters, **fields}
        query = {"project": self._project_id, "id": action}
        return self._client.request("POST", "api/dm/actions", params=query, json=body, timeout=BULK_TIMEOUT)


def _batches(description: str, tasks: list[int]) -> Iterator[list[int]]:
    batches = [tasks[start : start + TASKS_PER_ACTION] for start in range(0, len(tasks), TASKS_PER_ACTION)]
    return tracked(description, batches, shown=bool(batches))
