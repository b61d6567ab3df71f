"""A real Label Studio and a real backend, as processes on loopback, on tasks whose features are already cached."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import numpy as np

from rsel_backend.encoders.cache import digest
from rsel_backend.encoders.embedding import Embedder
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.kinds.registry import read_kind
from rsel_backend.service.listener import listen
from rsel_backend.service.state.records import Status
from rsel_backend.service.state.store import Store
from rsel_backend.studio.client import StudioClient
from rsel_backend.studio.config_writing import new_config
from rsel_backend.studio.embedded import EmbeddedStudio
from rsel_backend.studio.project import read_project
from rsel_backend.studio.tasks import list_tasks

RSEL = str(Path(sys.executable).with_name("rsel"))
RESTING = "waiting for labels"


class Rig:
    """One project, with a task for each row of `features`."""

    def __init__(self, client: StudioClient, url: str, features: np.ndarray, truth: np.ndarray) -> None:
        self.client, self._url, self._store = client, url, Store(MediaSettings().data_dir)
        self.labelled: list[int] = []
        config = new_config(sorted(set(truth)))
        self.kind = read_kind(config)
        self.id = client.post("api/projects/", {"title": "Benchmark", "label_config": config})["id"]
        images = [f"/data/absent/{self.id}/{row}.jpg" for row in range(len(truth))]
        client.request("POST", f"api/projects/{self.id}/import", json=[{"image": each} for each in images], timeout=900)
        self.truth = dict(zip(sorted(task["id"] for task in list_tasks(client, self.id, "id")), truth, strict=True))
        key, contents = read_project(client, self.id).key, [digest(image.encode()) for image in images]
        with closing(Embedder.for_settings(MediaSettings())) as embedder:
            addresses = [self.kind.learner_type.units.address(key, image) for image in images]
            embedder.cache.put(dict(zip(contents, features, strict=True)), zip(addresses, contents, strict=True))

    def right_result(self, task: int) -> list[dict[str, Any]]:
        return self.kind.form.write(self.kind.form.answer.from_text(self.truth[task]))

    def run(self, command: str, *arguments: str) -> None:
        subprocess.run([RSEL, command, str(self.id), *arguments], check=True, stdout=sys.stderr)

    def connect(self) -> None:
        self.run("connect", "--backend-url", self._url)

    def status(self) -> Status:
        return next(status for status in self._store.statuses() if status.id == self.id)

    def rest(self, number: int) -> None:
        """Wait until that round is published in full."""
        wait_for(lambda: (status := self.status()).round >= number and status.activity == RESTING)

    def next_task(self) -> dict[str, Any]:
        return self.client.get(f"api/projects/{self.id}/next/")

    def submit(self, task: int, shown: list[dict[str, Any]] | None = None) -> float:
        """Give the true label as the editor does, and return the seconds that it took."""
        self.labelled += [task] * (task not in self.labelled)
        body = {
            "result": self.right_result(task),
            "lead_time": 1,
            "parent_prediction": shown[0]["id"] if shown else None,
        }
        return timed(lambda: self.client.post(f"api/tasks/{task}/annotations/", body))

    def import_predictions(self, tasks: list[int]) -> float:
        """The seconds that one bulk import takes."""
        rows = [
            {
                "task": task,
                "result": self.right_result(task),
                "score": 0.5,
                "model_version": "peer",
            }
            for task in tasks
        ]
        return timed(
            lambda: self.client.request("POST", f"api/projects/{self.id}/import/predictions", json=rows, timeout=900)
        )


@contextmanager
def servers() -> Iterator[tuple[StudioClient, str]]:
    """Yields a client of Label Studio, and the backend's URL."""
    with TemporaryDirectory() as folder, EmbeddedStudio(Path(folder) / "studio", _free_port()) as studio:
        wait_for(studio.is_ready)
        port = _free_port()
        os.environ.update(
            RSEL_DATA_DIR=folder,
            RSEL_VIEW_IMAGES="0",  # the tasks have features, and no images
            RSEL_QUIET_SECONDS="3600",
            LABEL_STUDIO_URL=studio.url,
            LABEL_STUDIO_API_KEY=studio.token,
        )
        with subprocess.Popen([RSEL, "serve", "--port", str(port)]) as backend:
            try:
                wait_for(lambda: _answers(f"http://127.0.0.1:{port}/health"))
                yield StudioClient(studio.url, studio.token), f"http://127.0.0.1:{port}"
            finally:
                backend.terminate()


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def wait_for(condition: Callable[[], object], seconds: float = 1_800) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"gave up after {seconds} s")
        time.sleep(0.1)


def _answers(url: str) -> bool:
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.HTTPError:
        return False


def _free_port() -> int:
    with listen("127.0.0.1", 0) as probe:
        return probe.getsockname()[1]
