"""Run `rsel` as a user does, and wait for what it does in the background."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
from typer.testing import CliRunner

from rsel_backend.cli.main import app

RSEL = str(Path(sys.executable).with_name("rsel"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, seconds=240, pause=0.25):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(pause)
    return value


def answers(url):
    try:
        return httpx.get(f"{url}/health").is_success
    except httpx.HTTPError:
        return False


def start(arguments, stdout, stderr):
    """Start the installed command, with its output appended to two files. The `forked` fixture replaces this."""
    with stdout.open("a") as out, stderr.open("a") as err:
        return subprocess.Popen([RSEL, *arguments], stdout=out, stderr=err, env=os.environ | {"PYTHONUNBUFFERED": "1"})


def rsel(*arguments, check=True):
    with TemporaryDirectory() as folder:
        stdout, stderr = Path(folder, "stdout"), Path(folder, "stderr")
        process = start(list(map(str, arguments)), stdout, stderr)
        try:
            code = process.wait(600)
        finally:
            process.kill()
        done = subprocess.CompletedProcess(arguments, code, stdout.read_text(), stderr.read_text())
    assert not check or done.returncode == 0, done.stderr
    return done


def project_status(project_id):
    """The command runs in this process, because tests poll it and a new process takes seconds to start."""
    printed = CliRunner().invoke(app, ["status", "--json"], catch_exceptions=False).stdout
    return next((each for each in json.loads(printed)["projects"] if each["id"] == project_id), None)


def wait_for_round(project_id, number):
    """Until that round is published in full."""

    def published():
        if (status := project_status(project_id)) is None:  # the backend has not reported on it yet
            return None
        resting = status["activity"] in ("waiting for labels", "the budget is spent", "nothing left to pick")
        return status if status["round"] >= number and resting and not status["error"] else None

    return wait_for(published)


@contextmanager
def background(log, *arguments, shown=True):
    log.touch()
    process = start(list(map(str, arguments)), log, log)
    try:
        yield process
    finally:
        process.send_signal(signal.SIGINT)
        try:
            process.wait(60)
        finally:
            process.kill()
            print(log.read_text() if shown else "", end="")


@contextmanager
def backend(log, port):
    with background(log, "serve", "--port", port) as process:
        wait_for(lambda: process.poll() is not None or answers(f"http://127.0.0.1:{port}"))
        assert process.poll() is None
        yield process
