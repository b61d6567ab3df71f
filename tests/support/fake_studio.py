"""Enough of Label Studio's API, in memory, to drive the real client and worker through many cases quickly."""

import itertools
import json
import operator
import re
from datetime import UTC, datetime, timedelta

import httpx

from tests.support.data import COLOURS, swatch
from tests.support.real_studio import config, result

URL = "http://studio.test"
OPERATORS = {"greater": operator.gt, "equal": operator.eq, "less_or_equal": operator.le}


def _now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _columns(task):
    n_skips = sum(bool(each.get("was_cancelled")) for each in task["annotations"])
    return task | {
        "total_annotations": 0 if task.get("uncounted") else len(task["annotations"]) - n_skips,
        "cancelled_annotations": n_skips,
        "draft_exists": bool(task["drafts"]),
    }


def _answers(task):
    return [each for each in task["annotations"] if not each.get("was_cancelled")]


def _is_labeled(task):
    return len({each.get("completed_by") for each in _answers(task)}) >= task.get("overlap", 1)


def _meets(task, filters):
    return not filters or all(
        OPERATORS[each["operator"]](_columns(task)[each["filter"].removeprefix("filter:tasks:")], each["value"])
        for each in filters["items"]
    )


class FakeStudio:
    """One project, whose images are swatches of colour."""

    def __init__(self, n_tasks=40, project_id=1):
        self._ids = itertools.count(1)
        self.misleading = set()  # tasks whose class is not the colour that they show
        self.project = {
            "id": project_id,
            "title": "Swatches",
            "created_at": _now(),
            "label_config": config(COLOURS),
            "sampling": "Sequential sampling",
            "model_version": "",
            "show_collab_predictions": True,
            "maximum_annotations": 1,
            "overlap_cohort_percentage": 100,
            "skip_queue": "REQUEUE_FOR_OTHERS",
        }
        self.backends = [
            {"id": 1, "title": "Ours", "url": "http://backend.test", "model_version": "rsel-1", "extra_params": None}
        ]
        self.tasks, self.predictions, self.files = {}, {}, {}
        self.requests, self.hosts = [], set()
        self.tabs, self.in_tab = [], set()
        self.storages, self.bucket = [], {}  # the source storages, and the files that all of them hold
        self.locked = set()  # settings that a change leaves as they were
        self.people = []
        self.add_people(2)
        self.person = 1  # the id of the login that annotates, and whose stream it is
        self.open_tasks = {}  # by login, the task that `next_task` has locked for it
        self.down = False
        self.lose_answer_to = None  # a path whose next write is made, but not answered
        self.page_limit = 25
        self.n_locked = 0  # how many bulk annotations are yet to find the database locked
        self.add_tasks(n_tasks)

    def add_tasks(self, count):
        for _ in range(count):
            task = next(self._ids)
            path = f"/data/upload/1/{task}.png"
            self.files[path] = swatch(list(COLOURS)[task % len(COLOURS)], task)
            self._create_task(task, data={"photo": path}, overlap=self.project["maximum_annotations"])

    def _create_task(self, task, **fields):
        bare = {"annotations": [], "drafts": [], "meta": {}, "overlap": 1, "is_labeled": False, "updated_at": _now()}
        self.tasks[task] = {"id": task} | bare | fields
        return self.tasks[task]

    def add_storage(self):
        self.storages.append({"type": "localfiles", "id": next(self._ids), "title": "Line 1", "status": "initialized"})
        return self.storages[-1]

    def sync_storage(self, storage):
        """Each file that has no task gets one, even if it had one that was deleted."""
        new = sorted(self.bucket.keys() - {task["data"]["photo"] for task in self.tasks.values()})
        for path in new:
            self.files[path.partition("?")[0]] = self.bucket[path]
            self._create_task(next(self._ids), data={"photo": path})
        meta = {"tasks_existed": len(self.bucket) - len(new), "duration": 0.1}
        storage.update(status="completed", last_sync_count=len(new), meta=meta)
        return storage

    def add_people(self, count):
        for number in range(len(self.people) + 1, len(self.people) + count + 1):
            names = {"first_name": "", "last_name": ""}
            self.people.append({"id": number, "email": f"annotator{number}@example.com"} | names)

    def set_overlap(self, overlap):
        """As the project's settings do, without marking any task as updated."""
        self.project["maximum_annotations"] = overlap
        for found in self.tasks.values():
            found.update(overlap=overlap)
            found.update(is_labeled=_is_labeled(found))

    def original(self, task):
        """The task that this one is a temporary copy of, or else itself."""
        return self.tasks.get(task, {}).get("meta", {}).get("rsel_copy_of", task)

    def temporary_copies(self):
        return [task for task in self.tasks if self.original(task) != task]

    def set_classes(self, classes):
        self.project["label_config"] = config(classes)

    def truth(self, task):
        task = self.original(task)
        return list(COLOURS)[(task + (task in self.misleading)) % len(COLOURS)]

    def annotate(self, task, label=None, **fields):
        stamps = dict.fromkeys(("created_at", "updated_at"), _now())
        annotation = {"id": next(self._ids), "result": result(label or self.truth(task)), "lead_time": 2.0} | stamps
        authors = dict.fromkeys(("completed_by", "updated_by"), self.person)  # Label Studio gives the users' ids
        self.set_annotations(task, [*self.tasks[task]["annotations"], annotation | authors | fields])
        return self.tasks[task]["annotations"][-1]

    def submit(self, task, label=None, shown=None):
        """As the editor does, on a form that starts from the prediction `shown`, by default the current one."""
        shown, given = shown or self.shown().get(task), result(label or self.truth(task))
        kept = shown and shown["result"] and ("prediction" if shown["result"] == given else "prediction-changed")
        made = [item | {"origin": kept or "manual"} for item in given]
        return self.annotate(task, result=made, parent_prediction=shown and shown["id"])

    def skip(self, task):
        return self.annotate(task, result=[], was_cancelled=True)

    def edit(self, task, label):
        first, *others = self.tasks[task]["annotations"]
        changes = {"result": result(label), "updated_at": _now(), "lead_time": 3.0, "was_cancelled": False}
        # A person takes more than a second to come back to an annotation, which is how an edit is recognised.
        changes["created_at"] = (datetime.fromisoformat(first["created_at"]) - timedelta(seconds=1)).isoformat()
        self.set_annotations(task, [first | changes, *others])

    def set_annotations(self, task, annotations):
        self.tasks[task].update(annotations=annotations, updated_at=_now(), uncounted=False)
        self.tasks[task].update(is_labeled=_is_labeled(self.tasks[task]))

    def draft(self, task):
        on = self.tasks[task]["annotations"][:1]
        self.tasks[task]["drafts"].append({"id": next(self._ids), "annotation": on[0]["id"] if on else None})

    def replace_image(self, task):
        path = f"/data/upload/1/new-{next(self._ids)}.png"
        self.files[path] = swatch("grey", task)
        self.tasks[task].update(data={"photo": path}, updated_at=_now())

    def shown(self):
        """By task, the predictions in the project's version."""
        found = [each for each in self.predictions.values() if each["model_version"] == self.project["model_version"]]
        assert len({each["task"] for each in found}) == len(found)
        return {each["task"]: each for each in found}

    def batch(self):
        """The tasks that score below 0.1, in the stream's order."""
        shown = self.shown()
        return sorted((task for task in shown if shown[task]["score"] < 0.1), key=lambda task: shown[task]["score"])

    def stream(self, person=None):
        """The tasks that Label All Tasks would serve to a login, in its order."""
        shown, person = self.shown(), person or self.person
        served = [task for task, found in self.tasks.items() if self._is_served(found, person)]
        return sorted(served, key=lambda task: shown[task]["score"] if task in shown else 2)

    def _is_served(self, task, person):
        if task["is_labeled"] or any(each.get("completed_by", 1) == person for each in task["annotations"]):
            return False
        n_locks = sum(
            own == task["id"] and all(each["completed_by"] != other for each in task["annotations"])
            for other, own in self.open_tasks.items()
            if other != person
        )
        return n_locks + sum(not each.get("ground_truth") for each in _answers(task)) < task.get("overlap", 1)

    def next_task(self, person):
        """Log in, and open the stream's next task, which stays locked until it is answered. None if there is none."""
        stream, self.person = self.stream(person), person
        if self.open_tasks.get(person) not in stream:
            self.open_tasks[person] = next(iter(stream), None)
        return self.open_tasks[person]

    def prelabels(self):
        shown = self.shown()
        return {
            task: shown[task]["result"][0]["value"]["choices"][0]
            for task in shown
            if shown[task]["result"] and not self.tasks[task]["is_labeled"]
        }

    def delete_task(self, task):
        del self.tasks[task]
        self.predictions = {
            key: prediction for key, prediction in self.predictions.items() if prediction["task"] != task
        }

    def __call__(self, request):
        if self.down:
            raise httpx.ConnectError("Connection refused")
        self.hosts.add(request.url.host)
        self.requests.append((request.method, request.url.path))
        if request.url.path.startswith("/data/"):
            found = self.files.get(request.url.path)
            return httpx.Response(200 if found is not None else 404, content=found)
        body = self._answer(request.method, request.url.path, request.url.params, json.loads(request.content or "null"))
        if request.method != "GET" and request.url.path == self.lose_answer_to:
            self.lose_answer_to = None
            raise httpx.ReadTimeout("timed out")
        if isinstance(body, httpx.Response):
            return body
        return httpx.Response(404, json={"detail": "Not found"}) if body is None else httpx.Response(200, json=body)

    def _answer(self, method, path, query, body):
        match method, path.replace(f"/projects/{self.project['id']}/", "/projects/ID/"):
            case "GET" | "PATCH", "/api/projects/ID/":
                self.project.update({name: value for name, value in (body or {}).items() if name not in self.locked})
                return self.project | {
                    "task_number": len(self.tasks),
                    "total_predictions_number": len(self.predictions),
                }
            case "GET" | "POST", "/api/dm/views/":
                self.tabs += [body | {"id": next(self._ids)}] if body else []
                return self.tabs
            case "GET", "/api/storages/":
                return self.storages
            case "POST", _ if found := re.fullmatch(r"/api/storages/\w+/(\d+)/sync", path):
                return self.sync_storage(next(each for each in self.storages if each["id"] == int(found[1])))
            case "GET", "/api/webhooks/":
                return []
            case "GET", "/api/ml/":
                return self.backends
            case "GET", "/api/tasks/":
                asked = json.loads(query.get("query", "{}"))
                tasks = [task for task in self.tasks.values() if _meets(task, asked.get("filters"))]
                if "selectedItems" in asked:
                    tasks = [task for task in tasks if task["id"] in asked["selectedItems"]["included"]]
                if "ordering" in asked:
                    assert asked["ordering"] == ["-tasks:updated_at"]
                    tasks.sort(key=operator.itemgetter("updated_at"), reverse=True)
                tasks = [task for task in tasks if "view" not in query or task["id"] in self.in_tab]
                start = (int(query["page"]) - 1) * self.page_limit
                return {"total": len(tasks), "tasks": list(map(_columns, tasks[start : start + self.page_limit]))}
            case "POST", "/api/tasks/":
                return self._create_task(next(self._ids), **body)
            case "PATCH", _ if found := re.fullmatch(r"/api/tasks/(\d+)/", path):
                self.tasks.get(int(found[1]), {}).update(body, updated_at=_now())
                return self.tasks.get(int(found[1]))
            case "GET", "/api/predictions/":
                return list(self.predictions.values())
            case "POST", "/api/predictions/":
                return self.create_prediction(body)
            case "POST", "/api/projects/ID/import/predictions":
                return {"created": len([self.create_prediction(prediction) for prediction in body])}
            case "DELETE", "/api/projects/ID/model-versions/":
                version = body["model_version"]
                self.predictions = {
                    key: prediction
                    for key, prediction in self.predictions.items()
                    if prediction["model_version"] != version
                }
                for annotation in (each for task in self.tasks.values() for each in task["annotations"]):
                    if annotation.get("parent_prediction") not in self.predictions:
                        annotation["parent_prediction"] = None
                return {}
            case "GET", "/api/current-user/whoami":
                return self.people[0]
            case "GET", "/api/invite":
                return {"invite_url": "/user/signup/?token=invited", "token": "invited"}
            case "GET", "/api/users/":
                return self.people
            case "POST", _ if found := re.fullmatch(r"/api/tasks/(\d+)/annotations/", path):
                return self._create_annotation(int(found[1]), body)
            case "POST", "/api/dm/actions":
                return self._act(query["id"], body)
            case "GET" | "DELETE", _ if path.startswith("/api/annotations/"):
                return self._annotation(int(re.findall(r"\d+", path)[0]), delete=method == "DELETE")
            case "DELETE", _ if found := re.fullmatch(r"/api/predictions/(\d+)/", path):
                return self.predictions.pop(int(found[1]), None)
            case "PATCH", _ if prediction := self.predictions.get(int(re.findall(r"\d+", path)[0])):
                prediction.update(body, updated_at=_now())
                return prediction

    def _create_annotation(self, task, body):
        keys = [each.get("unique_id") for own in self.tasks.values() for each in own["annotations"]]
        if body.get("unique_id", "") in keys:
            return httpx.Response(409, json={"detail": "Annotation with this unique id already exists"})
        return self.annotate(task, **{"lead_time": None, "updated_by": 1} | body) if task in self.tasks else None

    def _act(self, action, body):
        assert body["selectedItems"]["included"]
        selected = [task for task in body["selectedItems"]["included"] if task in self.tasks]
        tasks = {task for task in selected if _meets(self.tasks[task], body.get("filters"))}
        if action == "delete_tasks":
            return {"processed_items": len([self.delete_task(task) for task in tasks])}
        if action == "delete_tasks_predictions":
            self.predictions = {key: each for key, each in self.predictions.items() if each["task"] not in tasks}
            return {}
        if action == "delete_tasks_annotations":
            n_deleted = sum(len(self.tasks[task]["annotations"]) for task in tasks)
            for task in tasks:
                self.set_annotations(task, [])
                self.tasks[task]["drafts"] = []
            return {"processed_items": n_deleted}
        assert action == "predictions_to_annotations"
        version = [each for each in self.predictions.values() if each["model_version"] == body["model_version"]]
        used = {each.get("parent_prediction") for task in tasks for each in self.tasks[task]["annotations"]}
        copied = [each for each in version if each["task"] in tasks and each["id"] not in used]
        for each in copied:
            self.annotate(each["task"], result=each["result"], lead_time=None, parent_prediction=each["id"])
        if self.n_locked:  # it failed before it had counted them, and then ran again
            self.n_locked -= 1
            for each in copied:
                self.tasks[each["task"]].update(uncounted=True, is_labeled=False)
            return {"detail": "Created 0 annotations"}
        return {"detail": f"Created {len(copied)} annotations"}

    def _annotation(self, annotation, *, delete):
        for task, data in self.tasks.items():
            for found in [each for each in data["annotations"] if each["id"] == annotation]:
                if delete:
                    self.set_annotations(task, [each for each in data["annotations"] if each is not found])
                return found

    def create_prediction(self, body):
        prediction = body | {"id": next(self._ids), "updated_at": _now()}
        self.predictions[prediction["id"]] = prediction
        return prediction
