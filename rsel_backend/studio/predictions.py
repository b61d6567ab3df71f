"""Read and write our predictions in one project."""

import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from operator import itemgetter
from typing import Any, NamedTuple

from rsel_backend.labels.answer import Answer
from rsel_backend.progress import tracked
from rsel_backend.studio.annotations import as_draft, check_of, items_of
from rsel_backend.studio.bulk import BULK_TIMEOUT, batches, call_once
from rsel_backend.studio.client import StudioClient, StudioError
from rsel_backend.studio.form import Form
from rsel_backend.studio.project import OUR_VERSIONS, VERSION_PATTERN, read_project, version_name

# Deleting a prediction that an annotator has open makes their Submit fail, so such ones are moved to this version.
HELD_VERSION = "rsel-held"
HELD_FOR = timedelta(hours=24)  # as long as Label Studio locks an open task
# A version can only be deleted whole, at about 5 ms a prediction. A larger one is first thinned one by one.
MOST_DELETED = 4_000
THINNING_SECONDS = 10
# Each bulk write recounts the whole project, so in a large one a smaller call is no quicker. It takes at most so many.
MOST_BULK_WRITES = 10


class StudioPrediction(NamedTuple):
    answer: Answer | None  # None shows a blank form
    score: float
    check_of: str = ""  # If the answer is the draft of a check, this is the digest of the drawing.


class Predictions:
    """Mirrors our predictions, which it reads when it is created. The highest-numbered version is the current one."""

    def __init__(self, client: StudioClient, project_id: int, form: Form) -> None:
        self._client, self._project_id, self._form = client, project_id, form
        self.seconds_per_write = 0.05
        self.current: dict[int, StudioPrediction] = {}
        self._ids: dict[int, int] = {}
        self.retired: dict[int, dict[int, int]] = {}  # for each older version, its predictions' ids by task
        self._older: dict[int, list[int]] = {}  # for each task, the ids of our other predictions that are not blank
        self.changed_at: dict[int, str] = {}
        """When each task's predictions were last written by us, on Label Studio's clock."""
        self.suggested: dict[int, Answer] = {}
        """Each task's newest answer from another model, if the kind makes use of those."""
        nothing = form.read([])
        self.unseen = None if nothing is None or form.write(nothing) else nothing
        """The answer, if any, that looks like a blank form, and so is read back as None."""
        self._held_since: datetime | None = None
        self._number = 1
        self.n_in_project = 0
        """How many predictions the project should have, of any model. Deleting some raises no event, so we count."""
        self._read()

    @property
    def version(self) -> str:
        return version_name(self._number)

    @property
    def takes_bulk(self) -> bool:
        return all(control.takes_bulk for control in self._form.controls)

    def body(self, task: int, prediction: StudioPrediction) -> dict[str, Any]:
        result = [] if prediction.answer is None else self._form.write(prediction.answer)
        if prediction.check_of:
            result = as_draft(result, prediction.check_of)
        return {"task": task, "result": result, "score": prediction.score, "model_version": self.version}

    def write(self, task: int, prediction: StudioPrediction) -> None:
        """Create a task's prediction, or change it in place."""
        started = time.monotonic()
        if task in self._ids:
            saved = self._client.patch(f"api/predictions/{self._ids[task]}/", self.body(task, prediction))
        else:
            saved = self._client.post("api/predictions/", self.body(task, prediction))
            self.n_in_project += 1
        self.current[task], self._ids[task], self.changed_at[task] = prediction, saved["id"], saved["updated_at"]
        self.seconds_per_write += 0.1 * (time.monotonic() - started - self.seconds_per_write)

    def forget(self, task: int) -> None:
        """Take note that a task has been deleted, and its predictions with it."""
        self.n_in_project -= sum(ids.pop(task, None) is not None for ids in (self._ids, *self.retired.values()))
        for known in (self.current, self._older, self.changed_at):
            known.pop(task, None)

    def blank_older(self, task: int) -> None:
        """Blank a task's older predictions, which the table shows. Deleting them could make a Submit fail."""
        while ids := self._older.get(task):
            self.changed_at[task] = self._client.patch(f"api/predictions/{ids[-1]}/", {"result": []})["updated_at"]
            ids.pop()

    def create(self, predictions: dict[int, StudioPrediction], *, new_version: bool = False) -> None:
        """Create predictions in bulk."""
        self._number += new_version
        bodies = [self.body(task, prediction) for task, prediction in predictions.items()]
        import_predictions(self._client, self._project_id, bodies, in_bulk=self.takes_bulk)
        self._read()

    def delete_retired(self, maybe_open: set[int]) -> None:
        """Delete the older versions, sparing the tasks that may be open. This blocks annotators on SQLite.

        Large versions take several calls, and stay in `retired` until the last.
        """
        deadline = time.monotonic() + THINNING_SECONDS
        for ids in self.retired.values():
            for task in list(ids.keys() - maybe_open)[MOST_DELETED:]:
                if time.monotonic() > deadline:
                    return
                self._client.delete(f"api/predictions/{ids[task]}/")
                self.n_in_project -= 1
                if (deleted := ids.pop(task)) in self._older.get(task, ()):
                    self._older[task].remove(deleted)
        if self._held_since and datetime.now(UTC) - self._held_since > HELD_FOR:
            delete_version(self._client, self._project_id, HELD_VERSION)
        for number, ids in self.retired.items():
            for task in maybe_open & ids.keys():
                self._hold(ids[task])
            delete_version(self._client, self._project_id, version_name(number))
        self._read()

    def _read(self) -> None:
        versions: defaultdict[int, dict[int, dict[str, Any]]] = defaultdict(dict)
        found = list_predictions(self._client, self._project_id)
        self.n_in_project, self.suggested, ours = len(found), {}, []
        for each in sorted(found, key=itemgetter("id")):
            if OUR_VERSIONS.fullmatch(each["model_version"] or ""):
                ours.append(each)
            elif answer := self._form.suggested(each["result"]):
                self.suggested[each["task"]] = answer
        for each in ours:
            numbered = VERSION_PATTERN.fullmatch(each["model_version"])
            if numbered and versions[int(numbered[1])].setdefault(each["task"], each) is not each:
                self._hold(each["id"])  # a write whose answer was lost left the task with two
        held = [datetime.fromisoformat(each["updated_at"]) for each in ours if each["model_version"] == HELD_VERSION]
        self._held_since = max([*held, *filter(None, [self._held_since])], default=None)
        self._number = max(versions, default=self._number)
        current = versions.pop(self._number, {})
        self._ids = {task: each["id"] for task, each in current.items()}
        self.current = {task: self._parsed(each) for task, each in current.items()}
        self.retired = {number: {task: each["id"] for task, each in own.items()} for number, own in versions.items()}
        self.changed_at = {each["task"]: each["updated_at"] for each in sorted(ours, key=itemgetter("updated_at"))}
        self._older = {}
        for each in ours:
            if each["result"] and each is not current.get(each["task"]):
                self._older.setdefault(each["task"], []).append(each["id"])

    def _parsed(self, prediction: dict[str, Any]) -> StudioPrediction:
        answer = self._form.read(prediction["result"]) if prediction["result"] else None
        return StudioPrediction(answer, prediction["score"] or 0.0, check_of(items_of(prediction)))

    def _hold(self, prediction_id: int) -> None:
        self._client.patch(f"api/predictions/{prediction_id}/", {"model_version": HELD_VERSION})
        self._held_since = datetime.now(UTC)


def delete_version(client: StudioClient, project_id: int, version: str) -> None:
    if not version:
        raise ValueError("Label Studio reads an empty version as every prediction")
    path = f"api/projects/{project_id}/model-versions/"
    client.request("DELETE", path, json={"model_version": version}, timeout=BULK_TIMEOUT)


def list_predictions(client: StudioClient, project_id: int) -> list[dict[str, Any]]:
    return client.request("GET", "api/predictions/", params={"project": project_id}, timeout=BULK_TIMEOUT)


def import_predictions(client: StudioClient, project_id: int, bodies: list[dict[str, Any]], *, in_bulk: bool) -> None:
    """Create predictions in few calls, since each call recounts the project. A call appends, so it is never retried."""
    if in_bulk:
        least = read_project(client, project_id).n_tasks // MOST_BULK_WRITES
        for batch in batches("Sending labels", bodies, least=least):
            _import_batch(client, project_id, batch)
    else:
        for body in tracked("Sending labels one by one", bodies, shown=len(bodies) > 20):
            client.post("api/predictions/", body)


def _import_batch(client: StudioClient, project_id: int, bodies: list[dict[str, Any]]) -> None:
    expected = read_project(client, project_id).n_predictions + len(bodies)
    path = f"api/projects/{project_id}/import/predictions"
    answer = call_once(
        lambda: client.request("POST", path, json=bodies, timeout=BULK_TIMEOUT),
        lambda: read_project(client, project_id).n_predictions >= expected,
    )
    if answer and answer["created"] != len(bodies):
        raise StudioError(
            f"Label Studio kept {answer['created']:,} of {len(bodies):,} pre-labels. Its log gives the reason; "
            "a label config that has just changed is the likely one."
        )
