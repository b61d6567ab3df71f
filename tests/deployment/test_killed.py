"""Real processes that are killed in the middle of their work. test_faults.py has the long runs."""

import re
import signal
import subprocess
import sys
import threading
from collections import Counter

import httpx

from rsel_backend.service.web.sheets import selection
from tests.support.forked import ForkedCommand, main_with_pixel_encoder
from tests.support.processes import free_port
from tests.support.servers import serving

TRAIN = """
import os, pathlib, signal, sys, time
from rsel_backend.cli import main
from rsel_backend.model.folder import replacing

def train():
    with replacing(pathlib.Path(sys.argv[1]), force=False):
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(60)

main.app = train
main.main()
"""


def serve_until(studio, monkeypatch, log, path):
    """Run a backend, and kill it once Label Studio has made its third write to `path` but has not answered."""
    writes, turn = [], threading.Lock()

    def answer(handler):
        body = handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
        with turn:
            reply = studio(httpx.Request(handler.command, url + handler.path, content=body))
            writes.extend([handler.path] * (handler.command != "GET" and bool(re.search(path, handler.path))))
            if len(writes) >= 3:
                return backend.kill()
        handler.send_response(reply.status_code)
        handler.send_header("Content-Type", "application/json")
        handler.end_headers()
        handler.wfile.write(reply.content)

    with serving(answer) as url:
        monkeypatch.setenv("LABEL_STUDIO_URL", url)
        monkeypatch.setenv("LABEL_STUDIO_API_KEY", "secret")
        backend = ForkedCommand(["serve", "--port", str(free_port())], log, log, main_with_pixel_encoder)
        try:
            assert backend.wait(240) == -signal.SIGKILL
        finally:
            backend.kill()


def test_a_backend_that_is_killed_and_restarted_loses_and_doubles_nothing(started, monkeypatch):
    monkeypatch.setattr(selection, "HONEYPOT_PROBABILITY", 0)
    monkeypatch.setenv("RSEL_BATCH_SIZE", "4")
    studio, sheet = started.studio, started.post("sheets", reader="tab")
    verdicts = {tile["task"]: sheet["label"] for tile in sheet["tiles"]}
    started.post(f"sheets/{sheet['id']}/confirm", labels=verdicts)
    for task in studio.batch():
        studio.submit(task)
    people = {task: list(each["annotations"]) for task, each in studio.tasks.items() if each["annotations"]}

    def annotated():
        return Counter(task for task, each in studio.tasks.items() for _ in each["annotations"])

    serve_until(studio, monkeypatch, started.folder / "backend.log", "/annotations/")
    assert annotated().total() == len(people) + 3 < len(people) + len(verdicts)
    serve_until(studio, monkeypatch, started.folder / "backend.log", "predictions")
    assert annotated() == Counter([*people, *verdicts])

    started.restart()
    status = started.settle()
    assert (status.error, status.n_labelled, len(studio.batch())) == (None, len(people) + len(verdicts), 4)
    assert annotated() == Counter([*people, *verdicts])
    assert {task: studio.tasks[task]["annotations"] for task in people} == people
    assert {task: line["label"] for task, line in started.export().items() if task not in people} == verdicts
    assert studio.prelabels() == {task: studio.truth(task) for task in studio.stream()}


def test_a_training_that_is_stopped_leaves_no_files(tmp_path):
    (work := tmp_path / "work").mkdir()
    done = subprocess.run([sys.executable, "-c", TRAIN, work / "model"], timeout=240)
    assert (done.returncode, list(work.iterdir())) == (128 + signal.SIGTERM, [])
