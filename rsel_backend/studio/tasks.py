"""Keep a copy of a project's tasks, each with its votes and the answer that is derived from them."""

import json
import time
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple
from urllib.parse import unquote

from rsel_backend.labels.answer import Answer
from rsel_backend.labels.consensus import Consensus, consensus
from rsel_backend.labels.rulings import Ruling, ruled
from rsel_backend.labels.votes import EQUALS, Team, Vote
from rsel_backend.studio.additions import Addition, Additions
from rsel_backend.studio.annotations import ParsedAnnotations, began_from_prediction, marked_label, read_annotations
from rsel_backend.studio.client import StudioClient, StudioError
from rsel_backend.studio.form import Form, NoLabel
from rsel_backend.studio.label_config import Control
from rsel_backend.studio.turns import TemporaryCopy, Turns, original_of

# On SQLite, Label Studio fails on a page that holds a thousand uploaded files.
PAGE_SIZE = 950
# A selection's ids are sent in the address of a request, which servers limit to a few thousand characters.
IDS_PER_REQUEST = 200
# The annotations' fields are listed by their bare names. Label Studio gives users as ids, which costs it no query.
FIELDS = (
    "id,data,overlap,is_labeled,created_at,updated_at,annotations,"
    "result,was_cancelled,parent_prediction,lead_time,ground_truth,import_id,completed_by,updated_by"
)
# A change is stamped before it is committed, so one can appear behind the newest that we have seen.
OVERLAP = timedelta(seconds=5)
# Every change is taken to be committed this long after its stamp. One that is later waits for the next full read.
COMMIT_SECONDS = 60
# `rsel up` adds this key to the data of a task whose file was overwritten. Its annotations are of another image.
REPLACED_KEY = "rsel_replaced"
_NEVER = datetime.min.replace(tzinfo=UTC)
_NEWEST_FIRST = {"ordering": ["-tasks:updated_at"]}


class Task(NamedTuple):
    image: str  # as the task's data gives it; empty if it gives none
    finished: bool  # Label Studio serves it no more
    answer: Answer | None = None  # derived from the votes
    no_label: NoLabel | None = None
    accepted: Answer | None = None  # its accepted label, unless a person has answered
    votes: tuple[Vote, ...] = ()  # all of them, even those that `consensus` does not count
    outside: bool = False  # it is outside the tab that the campaign is limited to
    consensus: Consensus = Consensus()  # its answer is `answer`
    fields: Mapping[str, Any] = {}  # its metadata, which is the rest of its data

    @classmethod
    def of(cls, parsed: ParsedAnnotations, form: Form, image: str = "", finished: bool = False) -> "Task":
        """Derive the task's answer from its votes."""
        if not parsed.votes:
            return cls(image, finished, no_label=parsed.no_vote, accepted=parsed.accepted)
        return cls(image, finished).with_votes(parsed.votes, form)

    def with_votes(self, votes: tuple[Vote, ...], form: Form, team: Team = EQUALS, *, by_f1: bool = False) -> "Task":
        """Return the task with these votes, of which there is at least one, and with what they say together."""
        return self._replace(votes=votes)._with_consensus(derive(votes, form, team, by_f1=by_f1), form)

    def with_ruling(self, ruling: Ruling | None, form: Form) -> "Task":
        case = ruled(self.consensus, ruling)
        return self if case == self.consensus else self._with_consensus(case, form)

    def _with_consensus(self, case: Consensus, form: Form) -> "Task":
        if case.answer is None:
            no_label: NoLabel | None = NoLabel.TIED if case.votes else NoLabel.SET_ASIDE
        else:
            no_label = form.no_label(case.answer)
        return self._replace(answer=case.answer, no_label=no_label, consensus=case)

    @property
    def label(self) -> Answer | None:
        """People's answer, where it names a class that the config lists."""
        return None if self.no_label else self.answer

    @property
    def valid_votes(self) -> list[Vote]:
        return list(filter(self.consensus.is_valid, self.votes))

    @property
    def is_disputed(self) -> bool:
        return self.consensus.is_disputed

    @property
    def only_on_sheets(self) -> bool:
        """Whether its answer rests on sheets alone."""
        sheets = [vote.sheet for vote in self.votes if vote.answer == self.answer]
        return bool(sheets) and all(sheets)

    @property
    def imported(self) -> bool:
        """Whether its answer rests on an import alone."""
        return bool(self.votes) and all(vote.imported for vote in self.votes)

    @property
    def annotated(self) -> bool:
        return self.answer is not None or self.no_label is not None

    @property
    def untouched(self) -> bool:
        return not (self.annotated or self.finished or self.outside)


def derive(votes: Iterable[Vote], form: Form, team: Team = EQUALS, *, by_f1: bool = False) -> Consensus:
    """Apply `consensus` with the project's merge rule and classes."""
    return consensus(votes, form.merge, team, lambda each: form.no_label(each) is not NoLabel.UNLISTED, by_f1=by_f1)


def count_untouched(tasks: Mapping[int, Task], among: Iterable[int]) -> int:
    """Count the untouched tasks `among` these. A task that has been deleted does not count."""
    return sum(task in tasks and tasks[task].untouched for task in among)


class TaskMirror:
    def __init__(
        self, client: StudioClient, project_id: int, form: Form, predicted: set[int], added: Mapping[str, Addition] = {}
    ) -> None:
        self._client, self._project_id, self.form = client, project_id, form
        self._additions = Additions(form, added)
        self.crowded: set[int] = set()
        """Tasks that give no answer, since someone has ticked several choices."""
        self.superseded: dict[int, list[int]] = {}
        """For each task that a person has answered, the accepted annotations that it still has."""
        self.tasks: dict[int, Task] = {}
        self.turns: dict[int, Turns] = {}
        self.last_turns: dict[str, datetime] = {}
        """When each person was last at work in the stream."""
        self.temporary: dict[int, TemporaryCopy] = {}
        """The copies that we have made for second looks. They are not among the `tasks`."""
        self.predicted = predicted
        """Annotations seen to have begun from a prediction. Label Studio forgets that when it deletes one."""
        self._in_tab: set[int] | None = None
        self._newest: datetime | None = None
        self._newest_seen_at = 0.0
        self._complete_until = _NEVER  # The changes with stamps up to this have been committed, and read.

    def read_all(self) -> None:
        # The newest time is read first, so that a change to a page that we have already passed is caught next time.
        query = {"page": 1, "page_size": 1, "include": "id,updated_at", "query": json.dumps(_NEWEST_FIRST)}
        newest = self._client.get("api/tasks/", project=self._project_id, **query)["tasks"]
        seen_at, found, self.turns, self.temporary = time.monotonic(), self._list(), {}, {}
        self.tasks, self._newest = self._read_each(found), _stamp(newest[0]) if newest else None
        self._newest_seen_at, self._complete_until = seen_at, _NEVER

    def read_changes(self) -> None:
        """Read the tasks that are new or whose annotations have changed. This does not notice deleted tasks."""
        if self._newest is None:
            return self.read_all()
        # An import stamps thousands of tasks within the overlap, which must not be read again at every poll.
        is_committed = time.monotonic() - self._newest_seen_at > COMMIT_SECONDS
        changed = task_filter(("updated_at", "greater", "Datetime", max(self._newest - OVERLAP, self._complete_until)))
        # In this order, a change during the read is newer than the first task, and pushes no other out of reach.
        found = self._list(query=json.dumps({"filters": changed} | _NEWEST_FIRST))
        self.tasks = dict(sorted((self.tasks | self._read_each(found)).items())) if found else self.tasks
        if is_committed:
            self._complete_until = self._newest
        if found and _stamp(found[0]) > self._newest:
            self._newest, self._newest_seen_at = _stamp(found[0]), time.monotonic()

    def read_tab(self, tab_id: int | None) -> None:
        """Mark the tasks that a Data Manager tab leaves out; with no tab, none."""
        listed = None if tab_id is None else list_tasks(self._client, self._project_id, "id", view=str(tab_id))
        self._in_tab = None if listed is None else {task["id"] for task in listed}
        self.tasks = {task: self._placed(task, found) for task, found in self.tasks.items()}

    def _placed(self, task: int, found: Task) -> Task:
        if found.no_label is NoLabel.OVERWRITTEN:
            return found._replace(outside=True)
        # A labelled task is never outside, because a tab of unannotated tasks loses each one as it is labelled.
        return found._replace(outside=self._in_tab is not None and task not in self._in_tab and not found.annotated)

    def _list(self, **query: str) -> list[dict[str, Any]]:
        found = list(list_tasks(self._client, self._project_id, FIELDS, with_copies=True, fields="all", **query))
        if self._additions:
            self._additions.learn(each for task in found for each in task.get("annotations") or [])
        return found

    def _read_each(self, found: list[dict[str, Any]]) -> dict[int, Task]:
        for task in (task for task in found if original_of(task) is not None):
            self.temporary[task["id"]] = TemporaryCopy.of(task, image_of(task["data"], self.form.control))
        return dict(self._read(task) for task in found if original_of(task) is None)

    def _read(self, task: dict[str, Any]) -> tuple[int, Task]:
        annotations = task.get("annotations") or []
        self.predicted.update(annotation["id"] for annotation in annotations if began_from_prediction(annotation))
        parsed = read_annotations(
            annotations, self.form, self.predicted, self._additions.as_asked if self._additions else None
        )
        self.turns[task["id"]] = turns = Turns.of(task, parsed.votes)
        for turn in turns.taken:
            if turn.at:
                self.last_turns[turn.person] = max(turn.at, self.last_turns.get(turn.person, turn.at))
        found = Task.of(parsed, self.form, image_of(task["data"], self.form.control), bool(task["is_labeled"]))
        if found.no_label is NoLabel.EMPTY and any(
            len(self.form.control.ticks_in(each.get("result"))) > 1 for each in annotations
        ):
            self.crowded.add(task["id"])
        self.superseded.pop(task["id"], None)
        if found.votes and (ours := [each["id"] for each in annotations if marked_label(each, self.form)]):
            self.superseded[task["id"]] = ours
        if isinstance(task["data"], dict) and REPLACED_KEY in task["data"]:
            found = Task(found.image, found.finished, no_label=NoLabel.OVERWRITTEN)
        if fields := fields_of(task["data"], found.image):
            found = found._replace(fields=fields)
        return task["id"], self._placed(task["id"], found)


def _stamp(task: dict[str, Any]) -> datetime:
    return datetime.fromisoformat(task["updated_at"]).astimezone(UTC)


def submitted(client: StudioClient, project_id: int, form: Form) -> Iterator[tuple[datetime, Answer | None]]:
    """Yield the time at which each annotation was last saved, and its answer."""
    for task in list_tasks(client, project_id, FIELDS, fields="all"):
        for each in task.get("annotations") or []:
            yield datetime.fromisoformat(each["updated_at"]), form.read(each.get("result"))


def drafted_tasks(client: StudioClient, project_id: int) -> set[int]:
    """Return the tasks that have a draft, whether of a new annotation or of an edit."""
    query = json.dumps({"filters": task_filter(("draft_exists", "equal", "Boolean", True))})
    return {task["id"] for task in list_tasks(client, project_id, "id", query=query)}


def unchanged_tasks(n_annotations: int, since: datetime | None = None) -> dict[str, Any]:
    """Return the filter for tasks that have exactly that many annotations, and no skip or draft."""
    return task_filter(
        ("total_annotations", "equal", "Number", n_annotations),
        ("cancelled_annotations", "equal", "Number", 0),
        ("draft_exists", "equal", "Boolean", False),
        *([("updated_at", "less_or_equal", "Datetime", since)] if since else []),
    )


def task_filter(*conditions: tuple[str, str, str, object]) -> dict[str, Any]:
    """Return the Data Manager's filter for tasks that meet every (column, operator, type, value)."""

    def plain(value: object) -> object:
        return value.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ") if isinstance(value, datetime) else value

    items = [
        {"filter": f"filter:tasks:{column}", "operator": operator, "type": value_type, "value": plain(value)}
        for column, operator, value_type, value in conditions
    ]
    return {"conjunction": "and", "items": items}


def selection(tasks: list[int]) -> str:
    """Return the `query` that lists only these tasks."""
    return json.dumps({"selectedItems": {"all": False, "included": tasks}})


def list_tasks(
    client: StudioClient, project_id: int, include: str, *, with_copies: bool = False, **query: Any
) -> Iterator[dict[str, Any]]:
    """List the project's tasks, by default without our temporary copies.

    It pages until the total is reached, since an operator can cap the page size.
    """
    page, seen = 1, 0
    while True:
        try:
            found = client.get(
                "api/tasks/",
                project=project_id,
                page=page,
                page_size=PAGE_SIZE,
                include=f"{include},meta",
                resolve_uri="false",
                **query,
            )
        except StudioError as error:
            if error.status == 404 and page > 1:  # tasks were deleted while we read
                return
            raise
        yield from (task for task in found["tasks"] if with_copies or original_of(task) is None)
        page, seen = page + 1, seen + len(found["tasks"])
        if seen >= found["total"] or not found["tasks"]:
            return


def image_of(data: object, control: Control) -> str:
    if not isinstance(data, dict):
        return ""
    # Files uploaded before the project had a config are stored under $undefined$.
    value: Any = data.get(control.data_key, data.get("$undefined$"))
    if value is None:
        value = data
        for part in control.data_key.replace("[", ".").replace("]", "").split("."):
            if isinstance(value, list) and part.isdecimal() and int(part) < len(value):
                value = value[int(part)]
            else:
                value = value.get(part) if isinstance(value, dict) else None
    return value.strip() if isinstance(value, str) else ""


def fields_of(data: object, image: str) -> dict[str, Any]:
    """Return a task's data without its image, any other inline file, and the keys that `rsel up` keeps there."""

    def is_metadata(name: str, value: object) -> bool:
        if not isinstance(value, str):
            return name != REPLACED_KEY and value is not None
        is_own_path = name == "path" and "/data/local-files/" in image and value in unquote(image)
        return not (is_own_path or value.strip() in (image, "") or value.startswith("data:"))

    return {name: each for name, each in data.items() if is_metadata(name, each)} if isinstance(data, dict) else {}
