import os
import subprocess

import pytest

from rsel_backend.studio.embedded import NO_CALLS_HOME
from tests.support.environments import environment
from tests.support.processes import answers, backend, free_port, wait_for
from tests.support.real_studio import RealStudio
from tests.support.whole_job import whole_job

pytestmark = [pytest.mark.slow, pytest.mark.studio]

RELEASE = "1.13.1"


def test_the_whole_job_on_an_older_label_studio(forked, tmp_path, monkeypatch):
    programs = environment(tmp_path / "env", f"label-studio=={RELEASE}", borrow=False)
    port, backend_port, token = free_port(), free_port(), "0123456789" * 4
    login = ["--username", "admin@example.com", "--password", "a password", "--user-token", token]
    command = [
        programs / "label-studio",
        "start",
        "--no-browser",
        "--internal-host",
        "127.0.0.1",
        "--port",
        str(port),
        *login,
    ]
    settings = NO_CALLS_HOME | {
        "LABEL_STUDIO_BASE_DATA_DIR": str(tmp_path / "studio"),
        "XDG_CONFIG_HOME": str(tmp_path),
    }
    with (tmp_path / "studio.log").open("w") as log:
        process = subprocess.Popen(command, env=os.environ | settings, cwd=tmp_path, stdout=log, stderr=log)
    try:
        studio = RealStudio(f"http://127.0.0.1:{port}", token)
        wait_for(lambda: process.poll() is not None or answers(studio.url), 600)
        assert studio.client.release() == RELEASE
        monkeypatch.setenv("LABEL_STUDIO_URL", studio.url)
        monkeypatch.setenv("LABEL_STUDIO_API_KEY", token)
        with backend(tmp_path / "backend.log", backend_port):
            whole_job(studio, f"http://127.0.0.1:{backend_port}", tmp_path)
    finally:
        process.kill()
