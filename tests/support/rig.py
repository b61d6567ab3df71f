"""The real worker and commands on a fake Label Studio, turned by hand, with a clock that can be moved on."""

import csv
import json
import time

import httpx
from fastapi.testclient import TestClient
from typer.testing import CliRunner

from rsel_backend.cli.main import app
from rsel_backend.core.certify.driver import unseeded
from rsel_backend.encoders.embedding import Embedder
from rsel_backend.service.links import OWNER, Links
from rsel_backend.service.loop.resources import Resources
from rsel_backend.service.loop.sync import Wake
from rsel_backend.service.loop.worker import Worker
from rsel_backend.service.settings import load_settings
from rsel_backend.service.state.store import Store
from rsel_backend.service.web.routes import create_app
from rsel_backend.studio.client import StudioClient
from rsel_backend.studio.images import ImageFetcher
from rsel_backend.studio.project import read_project
from tests.support.data import PixelEncoder
from tests.support.fake_studio import URL, FakeStudio

AS_REVIEWER = "--reviewer", "annotator1@example.com"  # which lets the usual login settle a task with one answer


class Rig:
    def __init__(self, folder):
        self.folder, self.studio, self.encoder, self.skipped_seconds = folder, FakeStudio(), PixelEncoder(), 0
        self.settings = load_settings(batch_size=4)
        self.encoders, self.generators, self.prompter = None, unseeded, None
        self._workers = []
        self.restart()
        self.worker.setup(1, None)

    def new_client(self):
        return StudioClient(URL, "secret", httpx.MockTransport(lambda request: self.studio(request)))

    def project(self):
        return read_project(self.new_client(), 1)

    def restart(self):
        client, self.store, self._http = self.new_client(), Store(self.settings.data_dir), {}
        embedder, fetcher = Embedder(self.encoder, self.settings.data_dir), ImageFetcher(client)
        stand_ins = self.clock, self.encoders, self.generators, self.prompter
        self.worker = Worker(Resources(self.settings, self.store, client, embedder, fetcher, *stand_ins))
        self._workers.append(self.worker)

    def close(self):
        """A job that outlived its test would run into the next one's patches."""
        for loop in [loop for worker in self._workers for loop in worker._loops.values()]:
            loop.stop_background_work()
            if loop.job_runner.busy:
                loop.job_runner._thread.join(60)

    def clock(self):
        return time.monotonic() + self.skipped_seconds

    def settle(self, wake=Wake.NOTHING, after=0):
        self.skipped_seconds += after
        if wake:
            self.worker.wake(1, wake)
        for _ in range(200):
            # A step that outlasts its turn may end at any moment, so its answer is never known.
            if not self.worker.turn() and not self.worker._steps:
                return self.store.statuses()[0]
            while self.worker.running_over():
                time.sleep(0.01)
        raise AssertionError("the worker never came to rest")

    def studied(self, wake=Wake.NOTHING, after=0):
        """Settle, with the background work too."""
        status = None
        while status != (status := self.settle(wake, after)) or self.worker.loop(1).job_runner.busy:
            wake, after = Wake.NOTHING, 0
            while self.worker.loop(1).job_runner.busy:
                time.sleep(0.01)
        return self.settle()

    def label(self, tasks):
        for task in tasks:
            self.studio.annotate(task)
        return self.settle(Wake.CHANGES)

    def agree(self, tasks, answer=None):
        """Settle the tasks: two people each give the true answer, blind."""
        tasks = list(tasks)
        for self.studio.person in (2, 1):
            for task in tasks:
                (answer or self.studio.annotate)(task)
        return self.settle(Wake.CHANGES)

    def set_options(self, **options):
        self.studio.backends[0]["extra_params"] = options
        self.worker.setup(1, options)
        return self.settle()

    def run(self, *arguments, answer=None):
        """A command. Its errors are raised."""
        return CliRunner().invoke(app, list(map(str, arguments)), input=answer, catch_exceptions=False)

    def audit(self, size, *arguments):
        """Start one, let the backend hide it, and return its sample."""
        self.run("audit", 1, "--size", size, *arguments)
        self.settle()
        return list(self.audits()[-1].sample)

    def audits(self):
        return self.store.audit_book(self.project()).audits()

    def export(self, *arguments):
        """By task. What the command said is then in `said`, and the certificate in `certificate`."""
        file = self.folder / "out.csv"
        self.said = self.run("export", 1, "-o", file, *arguments).stderr
        self.certificate = json.loads(file.with_suffix(".certificate.json").read_text())
        with file.open(encoding="utf-8") as lines:
            return {int(line["task"]): line for line in csv.DictReader(lines)}

    def accepted(self, *arguments):
        return {task: line["label"] for task, line in self.export(*arguments).items() if line["origin"] == "accepted"}

    def token(self, person=None):
        """That of the link of a user of the fake Label Studio. User 1 is the owner."""
        emails = {each["id"]: each["email"] for each in self.studio.people}
        return Links(self.settings.data_dir).token(OWNER if person in (None, 1) else emails[person])

    def http(self, person=None):
        """As the dashboard's pages are, once the link of `person` has been opened."""
        if (token := self.token(person)) not in self._http:
            app = next(iter(self._http.values())).app if self._http else create_app(self.worker)
            http = self._http[token] = TestClient(app, base_url="http://localhost/projects/1/")
            http.post("http://localhost/login", json={"token": token}).raise_for_status()
            http.headers["X-Rsel-Token"] = http.get("http://localhost/token").json()
        return self._http[token]

    def get(self, path):
        return self.http().get(path).raise_for_status().json()

    def post(self, path, person=None, **body):
        return self.http(person).post(path, json=body).raise_for_status().json()

    def press(self, button, **body):
        """Returns the job's outcome, or its error."""
        job = self.post(button, **body)
        while job["running"]:
            time.sleep(0.01)
            job = self.get("job")
        return job["outcome"] or job["error"]

    def work(self, until=lambda status: not status.plan, answer=None, size=4, people=(1,)):
        """Label through the stream, as annotators do, and return the status.

        The `people` are ids of logins, and each in turn answers `size` tasks. `answer` finds whose turn it is in
        `studio.person`, and may be given a temporary copy: see `studio.original`. If every stream is empty, they wait
        once for five minutes before they give up.
        """
        status, studio, has_waited = self.settle(), self.studio, False
        while not until(status):
            n_answered = 0
            for studio.person in people:
                for task in studio.stream()[:size]:
                    (answer or studio.submit)(task)
                    n_answered += 1
            if has_waited and not n_answered:
                break
            has_waited = not n_answered
            status = self.settle(Wake.CHANGES, after=300 * has_waited)
        studio.person = 1
        return status
