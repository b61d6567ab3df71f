"""A real Label Studio, and the things that people do in it."""

from contextlib import contextmanager
from html import escape

import httpx

from rsel_backend.studio.client import StudioClient
from rsel_backend.studio.embedded import USERNAME, EmbeddedStudio
from rsel_backend.studio.verdicts import token_owner
from tests.support.data import photo_crops
from tests.support.migrated_studio import copy_studio, migrated_studio
from tests.support.processes import free_port, wait_for

CLASSES = ["pagoda", "lake", "flower"]
NESTED = """<View><Image name="shot" value="$photo"/><Choices name="scene" toName="shot" allowNested="true">
<Choice value="animal"><Choice value="cat"/><Choice value="dog"/></Choice>
<Choice value="plant"><Choice value="fern"/></Choice><Choice value="None of these"/></Choices></View>"""


def config(classes):
    """With tag names of its own."""
    choices = "".join(f'<Choice value="{escape(name)}"/>' for name in classes)
    return f'<View><Image name="shot" value="$photo"/><Choices name="scene" toName="shot">{choices}</Choices></View>'


def tags_config(tags):
    return config(tags).replace("<Choices", '<Choices choice="multiple"')


def result(*labels, control="scene"):
    """With no label, the editor sends no item."""
    item = {"from_name": control, "to_name": "shot", "type": "choices", "value": {"choices": list(labels)}}
    return [item] if labels else []


def timeline_config(classes, attribute=""):
    labels = "".join(f'<Label value="{escape(name)}"/>' for name in classes)
    video = f'<Video name="shot" value="$photo" {attribute}/>'
    return f'<View><TimelineLabels name="scene" toName="shot">{labels}</TimelineLabels>{video}</View>'


def timeline_result(ranges):
    values = [{"ranges": [{"start": first, "end": last}], "timelinelabels": [name]} for first, last, name in ranges]
    return [{"from_name": "scene", "to_name": "shot", "type": "timelinelabels", "value": value} for value in values]


def ranges_in(result):
    return [(*item["value"]["ranges"][0].values(), *item["value"]["timelinelabels"]) for item in result]


def photo_project(studio, count):
    project = studio.create_project(config(CLASSES))
    studio.upload(project, {f"{number}.{name}.jpg": data for number, (name, data) in enumerate(photo_crops(count))})
    return project


def true_class(task):
    return task["data"]["photo"].split(".")[-2]


def label_batch(studio, project, picks):
    for pick in picks:
        task = studio.next_task(project)
        assert task["id"] == pick
        studio.submit(task, true_class(task))


class RealStudio:
    def __init__(self, url, token, legacy_token=None, folder=None):
        self.url, self.token, self.legacy_token, self.folder = url, token, legacy_token, folder
        self.client = StudioClient(url, token)

    @classmethod
    @contextmanager
    def start(cls, folder):
        copy_studio(migrated_studio(), folder)
        with EmbeddedStudio(folder, free_port()) as embedded:
            wait_for(embedded.is_ready, 600)
            token = _personal_token(embedded.url, "/user/login/", USERNAME, embedded.password)
            running = cls(embedded.url, token, embedded.token, folder)
            running.embedded = embedded
            yield running

    def restart(self):
        self.embedded.__exit__(None, None, None)
        wait_for(self.embedded.__enter__().is_ready, 600)

    def copy_to(self, folder):
        """Another instance that starts in `folder` has this one's projects and login."""
        copy_studio(self.folder, folder)

    @property
    def as_reviewer(self):
        """The flag that lets the token's owner settle a task with one answer."""
        return "--reviewer", token_owner(self.client).email

    def sign_up(self, email):
        """Join through the invitation link, and return this Label Studio as that login reaches it."""
        path = self.client.get("api/invite")["invite_url"].removeprefix(self.url)
        return RealStudio(self.url, _personal_token(self.url, path, email, "a scripted login's password"))

    def create_project(self, label_config):
        return self.client.post("api/projects/", {"title": "A test", "label_config": label_config})["id"]

    def upload(self, project, files):
        """Takes bytes by file name, which stays at the end of the task's URL."""
        names = list(files)
        for start in range(0, len(names), 50):
            parts = {name: (name, files[name]) for name in names[start : start + 50]}
            self.client.request("POST", f"api/projects/{project}/import", files=parts)

    def next_task(self, project):
        return self.client.get(f"api/projects/{project}/next/")

    def submit(self, task, label):
        return self.submit_result(task, result(label))

    def submit_result(self, task, items):
        """As the editor does, naming the pre-label that was shown."""
        parent = task["predictions"][0]["id"] if task["predictions"] else None
        body = {"result": items, "lead_time": 1.5, "parent_prediction": parent}
        return self.client.post(f"api/tasks/{task['id']}/annotations/", body)

    def skip(self, task):
        body = {"result": [], "lead_time": 1.5, "was_cancelled": True}
        return self.client.post(f"api/tasks/{task['id']}/annotations/", body)

    def tasks(self, project):
        found = self.client.get("api/tasks/", project=project, page_size=10_000, include="id,data,is_labeled")
        return {task["id"]: task for task in found["tasks"]}

    def predictions(self, project):
        """Without their age, which Label Studio words afresh on every request."""
        return [row | {"created_ago": None} for row in self.client.get("api/predictions/", project=project)]

    def current_rows(self, project):
        """By task, which must have no more than one."""
        version = self.client.get(f"api/projects/{project}/")["model_version"]
        rows = [row for row in self.predictions(project) if row["model_version"] == version]
        assert len({row["task"] for row in rows}) == len(rows)
        return {row["task"]: row for row in rows}


def _personal_token(url, form_path, email, password):
    with httpx.Client(base_url=url, timeout=60) as browser:
        browser.get(form_path)
        form = {"email": email, "password": password, "csrfmiddlewaretoken": browser.cookies["csrftoken"]}
        browser.post(form_path, data=form)
        return browser.post("/api/token/", headers={"X-CSRFToken": browser.cookies["csrftoken"]}).json()["token"]
