"""The fault run. The full one is `pytest -m slow -s tests/deployment/test_faults.py`; FAULT_SEED varies it."""

import base64
import json
import os
import random
import resource
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress

import pytest

from rsel_backend.kinds.registry import read_kind
from rsel_backend.service.settings import load_settings
from rsel_backend.service.state.store import Store
from tests.support.boxed import MIDDLE, boxes_config, boxes_result
from tests.support.data import framed_crops, photo_crops
from tests.support.processes import RSEL, answers, background, free_port, rsel, wait_for
from tests.support.real_studio import CLASSES, config, result, tags_config
from tests.support.servers import proxy

pytestmark = [
    pytest.mark.studio,
    pytest.mark.usefixtures("forked"),
    pytest.mark.skipif(sys.platform != "linux", reason="it needs prlimit"),
]

PHASES = ("embedding images", "training and selecting", "writing pre-labels")
BATCH_SIZE = 3
# Each kind's config, and what a person ticks for a photo of a class.
FORMS = {
    "classes": (config(CLASSES), result),
    "tags": (tags_config([*CLASSES, "China"]), lambda name: result(name, *["China"] * (name != "flower"))),
    "boxes": (boxes_config(CLASSES), lambda name: boxes_result([(name, *MIDDLE)])),
}


class FaultRun:
    def __init__(self, studio, folder, monkeypatch, stack, kind):
        xml, self.result = FORMS[kind]
        self.studio, self.log, self.port, self._stack = studio, folder / "backend.log", free_port(), stack
        self.rng = random.Random(seed := int(os.environ.get("FAULT_SEED", 0)))
        self.proxy = stack.enter_context(proxy(studio.url, seed=seed))
        settings = {"LABEL_STUDIO_URL": self.proxy.url, "LABEL_STUDIO_API_KEY": studio.token, "RSEL_ENCODER": "fast"}
        for name, value in (settings | {"RSEL_BATCH_SIZE": str(BATCH_SIZE), "RSEL_DEVICE": "cpu"}).items():
            monkeypatch.setenv(name, value)
        self.project, self.kind = studio.create_project(xml), read_kind(xml)
        self._photos = (framed_crops if self.kind.learner_type.needs_job else photo_crops)(10_000)
        self.truth, self.people, self.kills = {}, {}, Counter()
        self.add_tasks(40)
        self.start()
        rsel("connect", self.project, "--backend-url", f"http://127.0.0.1:{self.port}")
        self.rest()

    def start(self):
        self.backend = self._stack.enter_context(background(self.log, "serve", "--port", self.port, shown=False))
        wait_for(lambda: answers(f"http://127.0.0.1:{self.port}"), pause=0.05)

    def status(self):
        return Store(load_settings().data_dir).statuses()[0]

    def rest(self):
        """Until all that there is has been taken in and published."""

        def at_rest():
            status = self.status()
            counts = status.n_embedded, status.n_labelled
            return (
                counts == (len(self.truth), len(self.people))
                and status.activity == "waiting for labels"
                and not status.error
                and not (self.kind.learner_type.needs_job and (status.background or not status.views))
            )

        wait_for(at_rest)

    def add_tasks(self, count):
        photos = [next(self._photos) for _ in range(count)]
        tasks = [{"photo": f"data:image/jpeg;base64,{base64.b64encode(data).decode()}"} for _, data in photos]
        added = self.studio.client.post(f"api/projects/{self.project}/import?return_task_ids=true", tasks)["task_ids"]
        self.truth.update(zip(sorted(added), [name for name, _ in photos], strict=True))

    def label(self, count):
        for _ in range(count):
            task = self.studio.next_task(self.project)
            made = self.studio.submit_result(task, self.result(self.truth[task["id"]]))
            self.people[made["id"]] = self.stored(made["id"])

    def stored(self, annotation):
        found = self.studio.client.get(f"api/annotations/{annotation}/")
        return json.dumps(
            {name: value for name, value in found.items() if not name.startswith("created_") or name == "created_at"}
        )

    def kill_backend(self, phase):
        self.backend.kill()
        self.backend.wait()
        self.add_tasks(6)
        self.label(BATCH_SIZE)
        self.start()
        before = self.status()
        with suppress(AssertionError):
            wait_for(lambda: (now := self.status()) != before and now.activity == phase, 20, 0.005)
        time.sleep(self.rng.random() * 0.25)
        if self.kind.learner_type.needs_job and self.rng.random() < 0.5:
            wait_for(lambda: self.status().background)
            time.sleep(self.rng.random() * 15)
        self.kills[(self.status().background or self.status().activity).partition(",")[0]] += 1
        self.backend.kill()
        self.backend.wait()

    def run_out_of_space(self):
        """No file of the backend's may grow, as on a full disk."""
        resource.prlimit(self.backend.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        self.add_tasks(3)
        self.label(BATCH_SIZE)
        time.sleep(3)
        assert self.status().n_labelled < len(self.people)
        resource.prlimit(self.backend.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)

    def kill_acceptance(self, n_times):
        if self.kind.learner_type.needs_job:  # which has the lowest priority, and gives no pre-labels until it is done
            wait_for(lambda: (status := self.status()).n_prelabelled and not status.background, 1_500)
            self.rest()
        rsel("audit", self.project, "--size", 16, *self.studio.as_reviewer)
        self.label(16)
        accept = [RSEL, "accept", str(self.project), "--precision", "0.7", "--yes"]
        for number in range(n_times):
            with subprocess.Popen(accept, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as command:
                wanted = ("Sending the labels", "Making them annotations")[self.rng.random() < 0.5]
                if any(line.startswith((wanted, "Making")) for line in command.stderr):
                    time.sleep(self.rng.random() * 0.1)
                    self.kills["accepting"] += 1
                command.kill()
            if number % 2 and number < n_times - 1:
                rsel("accept", self.project, "--undo", "--yes")
        subprocess.run(accept, check=True)

    def check(self):
        """People's work is as it was, nothing is doubled, and the loop goes on."""
        self.add_tasks(45)  # by now most are near-copies of earlier ones, and are not picked
        self.rest()
        number = self.status().round
        self.label(BATCH_SIZE)
        wait_for(lambda: self.status().round > number)
        self.rest()
        assert {annotation: self.stored(annotation) for annotation in self.people} == self.people
        tasks = self.studio.client.get("api/tasks/", project=self.project, page_size=10_000, fields="all")["tasks"]
        assert max(len(task["annotations"]) for task in tasks) == 1
        assert sum(len(task["annotations"]) for task in tasks) == len(self.people) + self.status().n_accepted
        rows = self.studio.current_rows(self.project)
        waiting = [task["id"] for task in tasks if not task["annotations"]]
        given, wanted = [rows[task]["result"] for task in waiting], [self.result(self.truth[task]) for task in waiting]
        if self.kind.learner_type.needs_job:  # whose boxes are never quite a person's
            assert all(map(self.kind.agrees, map(self.kind.form.read, given), map(self.kind.form.read, wanted)))
        else:
            assert given == wanted
        assert self.studio.token not in self.log.read_text()
        print(f"Killed while: {dict(self.kills)}. Replies dropped: {self.proxy.n_dropped}.")


def fault_run(studio, folder, monkeypatch, n_kills, n_accept_kills, restart_studio, kind="classes"):
    with ExitStack() as stack:
        run = FaultRun(studio, folder, monkeypatch, stack, kind)
        run.proxy.drop = 0.01
        for number in range(n_kills):
            run.kill_backend(PHASES[number % len(PHASES)])
        run.start()
        run.rest()
        run.proxy.drop = 0.1
        run.label(BATCH_SIZE)
        wait_for(lambda: run.proxy.n_dropped >= 2)
        run.proxy.drop = 0
        if restart_studio:
            run.label(BATCH_SIZE)
            studio.restart()
        run.rest()
        run.run_out_of_space()
        run.rest()
        run.kill_acceptance(n_accept_kills)
        run.check()


@pytest.mark.slow
def test_a_short_run(studio, tmp_path, monkeypatch):
    fault_run(studio, tmp_path, monkeypatch, n_kills=3, n_accept_kills=1, restart_studio=False)


@pytest.mark.slow
def test_the_full_run(studio, tmp_path, monkeypatch):
    fault_run(studio, tmp_path, monkeypatch, n_kills=42, n_accept_kills=10, restart_studio=True)


@pytest.mark.slow
def test_a_run_with_tags(studio, tmp_path, monkeypatch):
    fault_run(studio, tmp_path, monkeypatch, n_kills=9, n_accept_kills=4, restart_studio=False, kind="tags")


@pytest.mark.slow
def test_a_run_with_boxes(studio, tmp_path, monkeypatch):
    fault_run(studio, tmp_path, monkeypatch, n_kills=6, n_accept_kills=3, restart_studio=False, kind="boxes")
