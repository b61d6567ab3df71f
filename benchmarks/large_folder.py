"""`rsel up` on a folder of files, with a scripted annotator: the waits, the memory and the disk. It needs psutil.

Each given folder has a folder for each class. The data folder is RSEL_DATA_DIR, which must hold no Label Studio yet.
The annotator labels from the first pick on, and then repeats a label now and then until the backend has come to rest.
"""

import argparse
import os
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from pools import print_header, print_row, shuffled
from studio_rig import RESTING, RSEL, timed

from rsel_backend.kinds.registry import read_kind
from rsel_backend.service.actions.served_files import image_path
from rsel_backend.service.settings import load_settings
from rsel_backend.service.state.store import Store
from rsel_backend.studio.client import StudioClient
from rsel_backend.studio.embedded import last_started
from rsel_backend.studio.project import read_project

THINKING_SECONDS, IDLE_SECONDS, N_IDLE_CHECKS = 1, 10, 4


def watch_memory(process: psutil.Popen, sizes: list[int]) -> None:
    while process.poll() is None:
        with suppress(psutil.Error):
            sizes.append(sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
        time.sleep(1)


def annotate(client: StudioClient, store: Store, truth: dict[str, str], n_labels: int) -> list[float]:
    """Return the seconds that each Submit took."""
    [status] = store.statuses()
    form, seconds = read_kind(read_project(client, status.id).label_config).form, []

    def submit(task: dict) -> None:
        body = {"result": form.write(form.answer.from_text(truth[image_path(task["data"]["image"])])), "lead_time": 1}
        seconds.append(timed(lambda: client.post(f"api/tasks/{task['id']}/annotations/", body)))

    for _ in range(n_labels):
        submit(task := client.get(f"api/projects/{status.id}/next/"))
        time.sleep(THINKING_SECONDS)
    n_idle = 0
    while n_idle < N_IDLE_CHECKS:
        time.sleep(IDLE_SECONDS)
        [status] = store.statuses()
        if not (n_idle := n_idle + 1 if status.activity == RESTING and not status.background else 0):
            submit(task)
    return seconds


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folders", nargs="+", type=Path)
    options.add_argument("--images", type=int, default=100_000)
    options.add_argument("--labels", type=int, default=300)
    arguments, settings = options.parse_args(), load_settings()
    paths, sizes = shuffled(*arguments.folders)[: arguments.images], []
    truth = {f"{number}{path.suffix}": path.parent.name for number, path in enumerate(paths)}
    with TemporaryDirectory() as pool:
        for name, path in zip(truth, paths, strict=True):
            Path(pool, name).write_bytes(path.read_bytes())
        command, started = [RSEL, "up", pool, "--labels", ",".join(sorted(set(truth.values())))], time.perf_counter()
        with psutil.Popen(command, stdout=subprocess.PIPE, stderr=sys.stderr, text=True) as process:
            try:
                threading.Thread(target=watch_memory, args=(process, sizes), daemon=True).start()
                next(line for line in process.stdout if line.startswith("Open "))
                first = time.perf_counter() - started
                with closing(StudioClient(*last_started(settings.studio_dir))) as client:
                    submits = annotate(client, Store(settings.data_dir), truth, arguments.labels)
                final = time.perf_counter() - started - N_IDLE_CHECKS * IDLE_SECONDS
            finally:
                process.terminate()
    disk = sum(file.stat().st_size for file in settings.data_dir.rglob("*") if file.is_file())
    times, waits = os.times(), (f"{np.mean(submits):.2f}", max(submits))
    minutes = first / 60, final / 60, (times.children_user + times.children_system) / 60
    print_header(["Images", "First pick, min", "Final", "Processor", "Memory, GB", "Disk, GB", "Submit, s", "Slowest"])
    print_row([f"{len(paths):,}", *minutes, max(sizes) / 1e9, disk / 1e9, *waits])


if __name__ == "__main__":
    main()
