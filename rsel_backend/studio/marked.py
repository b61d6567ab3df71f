"""Write accepted or imported labels as marked annotations, and take them away again.

Both go through the Data Manager's bulk actions, with filters that Label Studio checks as it acts. So a person who
annotates a task between our reading and our writing loses nothing. Only an empty accepted label is written singly,
because the bulk action copies nothing but result items, and so could not mark it.
"""

import json
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from rsel_backend.labels.answer import Answer
from rsel_backend.progress import tracked
from rsel_backend.studio.annotations import ACCEPTED, ACCEPTED_EMPTY_ID, Mark, marked, marked_label
from rsel_backend.studio.bulk import TASKS_PER_ACTION, act, batches
from rsel_backend.studio.client import StudioClient, StudioError, ignoring
from rsel_backend.studio.form import Form
from rsel_backend.studio.predictions import import_predictions, list_predictions
from rsel_backend.studio.tasks import FIELDS, IDS_PER_REQUEST, drafted_tasks, list_tasks, selection, unchanged_tasks
from rsel_backend.studio.verdicts import write_annotation

MOST_TRIES = 4
SUPERSEDED_AT_ONCE = 20
# Before empty labels are written, their tasks are read again in batches of this size, which take a few seconds each.
EMPTY_PER_READ = 50


class Removal(NamedTuple):
    n_removed: int
    n_left: int  # because someone has begun to edit them


class MarkedLabels:
    def __init__(self, client: StudioClient, project_id: int, form: Form, mark: Mark = ACCEPTED) -> None:
        self._client, self._project_id, self._form, self._mark = client, project_id, form, mark

    def write(self, labels: Mapping[int, Answer], version: str, *, again: bool) -> int:
        """Annotate the tasks that have no annotation or draft, through predictions in `version`, and return how many.

        `again` says that an earlier call with this version may have done part of the work.
        """
        results = {task: marked(answer, self._form, self._mark) for task, answer in labels.items()}
        empty = {task for task, result in results.items() if not result and self._mark == ACCEPTED}
        bodies = {
            task: {"task": task, "result": result, "score": 1, "model_version": version}
            for task, result in results.items()
            if task not in empty
        }
        for present in list_predictions(self._client, self._project_id) if again and bodies else []:
            body = bodies.pop(present["task"], None) if present["model_version"] == version else None
            if body and present["result"] != body["result"]:  # a later audit has blanked it
                self._client.patch(f"api/predictions/{present['id']}/", body)
        in_bulk = all(control.takes_bulk for control in self._form.controls)
        import_predictions(self._client, self._project_id, list(bodies.values()), in_bulk=in_bulk)
        if self._annotate(list(labels), empty, version) == len(labels) and not again:
            return len(labels)
        # Label Studio finishes a request whose sender was killed, and repeats one that found its database locked. The
        # annotations may then be doubled, or left out of its counts, so that their tasks are still served.
        for _ in range(MOST_TRIES):
            found = self._find()
            self._delete_singly([annotation for _, ours in found for annotation in ours[1:]])
            uncounted = [task for task, _ in found if not (task["total_annotations"] or task["drafts"])]
            if uncounted:  # those of another audit could not be written again
                listed = list_predictions(self._client, self._project_id)
                own = {each["task"] for each in listed if each["model_version"] == version and each["result"]}
                uncounted = [task for task in uncounted if task["id"] in own or task["id"] in empty]
            if not uncounted:
                return sum(task["id"] in labels for task, _ in found)
            self._clear(uncounted, n_counted=0)
            self._annotate([task["id"] for task in uncounted], empty, version)
        raise StudioError(f"Label Studio is too busy to count the {self._mark.noun}. Try again in a while.")

    def remove(self, only: Collection[int] | None = None) -> Removal:
        """Delete the marked annotations that nobody has edited or begun to edit, of all tasks or `only` these."""
        found = self._find(only)
        alone = [task for task, _ in found if len(task["annotations"]) == 1 and not task["drafts"]]
        n_removed = self._clear(alone, n_counted=1)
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

    def remove_superseded(self, annotations: Mapping[int, list[int]]) -> bool:
        """Delete a few of these annotations, and return whether any was tried. Tasks with a draft would lose it."""
        free = sorted(annotations.keys() - drafted_tasks(self._client, self._project_id))
        self._delete_singly([each for task in free[:SUPERSEDED_AT_ONCE] for each in annotations[task]])
        return bool(free)

    def _annotate(self, tasks: list[int], empty: Collection[int], version: str) -> int:
        n_copied = self._copy([task for task in tasks if task not in empty], version)
        fields = {"result": [], "import_id": ACCEPTED_EMPTY_ID}
        free = self._still_free([task for task in tasks if task in empty])
        return n_copied + sum(write_annotation(self._client, task, fields, f"{version} {task}") for task in free)

    def _still_free(self, tasks: list[int]) -> Iterator[int]:
        """Yield the tasks that have no annotation or draft. If a person answers one just after, their answer wins."""
        free: set[int] = set()
        for place, task in enumerate(tracked("Writing empty labels one by one", tasks, shown=len(tasks) > 20)):
            if place % EMPTY_PER_READ == 0:
                query = json.loads(selection(tasks[place : place + EMPTY_PER_READ])) | {"filters": unchanged_tasks(0)}
                free = {
                    each["id"] for each in list_tasks(self._client, self._project_id, "id", query=json.dumps(query))
                }
            if task in free:
                yield task

    def _copy(self, tasks: list[int], version: str) -> int:
        """Turn the predictions into annotations, and return how many Label Studio says that it made."""
        fields = {"filters": unchanged_tasks(0), "model_version": version}
        answers = (
            act(self._client, self._project_id, "predictions_to_annotations", batch, **fields)
            for batch in batches("Making them annotations", tasks, TASKS_PER_ACTION)
        )
        return sum(int(answer["detail"].split()[1]) for answer in answers)  # "Created 12 annotations"

    def _clear(self, tasks: list[dict[str, Any]], n_counted: int) -> int:
        """Delete all annotations and drafts of these tasks, except of tasks that have changed since we read them."""
        n_removed = 0
        for batch in batches(f"Removing {self._mark.noun}", tasks, TASKS_PER_ACTION):
            filters = unchanged_tasks(n_counted, max(datetime.fromisoformat(task["updated_at"]) for task in batch))
            ids = [task["id"] for task in batch]
            answer = act(self._client, self._project_id, "delete_tasks_annotations", ids, filters=filters)
            n_removed += answer["processed_items"]
        return n_removed

    def _find(self, only: Collection[int] | None = None) -> list[tuple[dict[str, Any], list[int]]]:
        """Return each task that has marked annotations, with their ids. A filter could miss some, if counts are off."""
        include = f"{FIELDS},total_annotations,drafts,annotation"
        query: dict[str, Any] = {"query": selection(list(only))} if only and len(only) <= IDS_PER_REQUEST else {}
        found = []
        for task in list_tasks(self._client, self._project_id, include, fields="all", **query):
            annotations = task["annotations"] if only is None or task["id"] in only else []
            if ours := sorted(each["id"] for each in annotations if marked_label(each, self._form, self._mark)):
                found.append((task, ours))
        return found

    def _delete_singly(self, annotations: list[int]) -> None:
        for annotation in tracked(f"Removing {self._mark.noun} one by one", annotations, shown=len(annotations) > 20):
            path = f"api/annotations/{annotation}/"
            with ignoring(404):  # someone else may just have deleted it
                if marked_label(self._client.get(path), self._form, self._mark):
                    self._client.delete(path)
