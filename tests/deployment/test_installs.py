"""From a wheel, from a git URL, and under the official SDK's server: each in an environment of its own."""

import os
import re
import signal
import subprocess
import sys

import httpx
import pytest

from tests.support import processes
from tests.support.data import photo_crops
from tests.support.environments import ROOT, environment
from tests.support.processes import answers, background, free_port, rsel, wait_for, wait_for_round
from tests.support.real_studio import label_batch, photo_project, result, true_class

pytestmark = [pytest.mark.slow, pytest.mark.studio]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_outside_the_checkout_and_with_no_hub(source, studio, tmp_path, monkeypatch):
    wanted = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", tmp_path, ROOT], check=True)
        wanted = next(tmp_path.glob("*.whl"))
    programs = environment(tmp_path / "env", "--force-reinstall", "--no-deps", wanted)
    monkeypatch.setattr(processes, "RSEL", str(programs / "rsel"))
    monkeypatch.chdir(tmp_path)
    where = subprocess.check_output(
        [programs / "python", "-c", "import rsel_backend as r; print(r.__file__)"], text=True
    )
    assert where.startswith(str(tmp_path))
    (tmp_path / "photos").mkdir()
    for number, (_, data) in enumerate(photo_crops(12)):
        (tmp_path / "photos" / f"{number}.jpg").write_bytes(data)
    assert len(rsel("select", "photos", "--budget", 3).stdout.splitlines()) == 4

    (tmp_path / "data" / "features.sqlite3").unlink()
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    studio.copy_to(tmp_path / "data" / "studio")
    with background(
        log := tmp_path / "up.log",
        "up",
        "photos",
        "--labels",
        "a,b",
        "--port",
        free_port(),
        "--backend-port",
        free_port(),
    ):
        page, token = wait_for(lambda: re.search(r"dashboard is at (\S+)#token=(\S+)", log.read_text())).groups()
        with httpx.Client(base_url=httpx.URL(page).join("/")) as http:
            http.post("/login", json={"token": token})
            assert http.get(f"{page}/summary").json()["round"] == 1
            for file in re.findall(r'"\.\./(static/\S+?)"', http.get(page).text):
                assert http.get(f"/{file}").is_success


def test_the_sdks_server_runs_a_batch_and_a_retraining(studio, served, tmp_path, monkeypatch):
    (log, port), url = served
    programs = environment(tmp_path / "env", f"{ROOT}[sdk]")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
    monkeypatch.setenv("RSEL_SECRET", "the secret of this test")
    folder = subprocess.check_output(["python", "-m", "rsel_backend.sdk"], text=True).strip()
    project = photo_project(studio, 30)
    with log.open("w") as file:
        server = subprocess.Popen(
            ["label-studio-ml", "start", folder, "--port", str(port)], stdout=file, stderr=file, start_new_session=True
        )
    try:
        wait_for(lambda: server.poll() is not None or answers(url))
        assert "model_dir" in httpx.get(f"{url}/health").json()
        assert httpx.post(f"{url}/webhook", json={"action": "START_TRAINING"}).status_code == 401
        rsel("connect", project, "--backend-url", url, "--batch-size", 4)
        label_batch(studio, project, wait_for_round(project, 1)["batch"])
        wait_for_round(project, 2)
        rows = studio.current_rows(project)
        waiting = [task for task in studio.tasks(project).values() if not task["is_labeled"]]
        assert sum(rows[task["id"]]["result"] == result(true_class(task)) for task in waiting) >= 24
        asked = {"project": f"{project}.1", "tasks": [waiting[0] | {"project": project}]}
        answer = httpx.post(f"{url}/predict", json=asked, auth=("rsel", "the secret of this test")).json()
        assert answer["results"][0]["result"] == rows[waiting[0]["id"]]["result"]
        studio.client.post(f"api/ml/{studio.client.get('api/ml/', project=project)[0]['id']}/train", {})
        wait_for_round(project, 3)
        assert rsel("doctor", project).returncode == 0
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        print(log.read_text())
    assert "Traceback" not in log.read_text()
    assert studio.token not in log.read_text()
