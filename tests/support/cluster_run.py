"""What test_cluster.py runs inside its namespaces."""

import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil

from tests.support.data import framed_crops, photo_crops
from tests.support.models import tiny_siglip
from tests.support.processes import RSEL, rsel, wait_for

RAY = str(Path(sys.executable).with_name("ray"))
ADDRESS = "127.0.0.1:6379"


def start_node(*arguments):
    shared = ["--block", "--node-ip-address=127.0.0.1", "--num-cpus=1", "--object-store-memory=100000000"]
    return subprocess.Popen([RAY, "start", *shared, "--disable-usage-stats", *arguments])


def n_nodes():
    done = subprocess.run([RAY, "status", f"--address={ADDRESS}"], capture_output=True, text=True)
    return done.stdout.count(" node_")


def n_cached(folder):
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"file:{folder}/features.sqlite3?mode=ro", uri=True)) as db:
        return db.execute("SELECT count(*) FROM features").fetchone()[0]
    return 0


def is_encoding(node):
    return any("_run_on_node" in "".join(each.cmdline()) for each in psutil.Process(node.pid).children(True))


def kill(node):
    for process in [psutil.Process(node.pid), *psutil.Process(node.pid).children(True)]:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGKILL)


def main(folder):
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    head = start_node("--head", "--port=6379", "--include-dashboard=false", f"--temp-dir={tempfile.mkdtemp()}")
    wait_for(lambda: head.poll() or n_nodes() == 1, 120)
    worker = start_node(f"--address={ADDRESS}")
    wait_for(lambda: worker.poll() or n_nodes() == 2, 120)
    assert (head.poll(), worker.poll()) == (None, None)

    os.environ["RSEL_DATA_DIR"] = str(folder / "with")
    command = [RSEL, "embed", folder / "images", "-o", folder / "with.npz", "--ray", ADDRESS]
    embedding = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    wait_for(lambda: embedding.poll() is not None or (n_cached(folder / "with") and is_encoding(worker)), pause=0.02)
    kill(worker)
    n_before = n_cached(folder / "with")
    said = embedding.communicate()[1]
    assert embedding.returncode == 0, said
    assert 0 < n_before < 150
    assert "broken.jpg: not an image" in said

    tiny_siglip(folder / "siglip")
    views = {"RSEL_VIEW_IMAGES": "20", "RSEL_TEXT_MODEL": str(folder / "siglip"), "RSEL_RAY_ADDRESS": ADDRESS}
    with patch.dict(os.environ, views):
        assert "In use on 20 of" in rsel("prelabel", folder / "images", "--classes", "lake,flower").stderr

    rows = (f"{number:03}.jpg,{name}\n" for number, (name, _) in enumerate(photo_crops(12)))
    (folder / "labels.csv").write_text("path,label\n" + "".join(rows))
    with patch.dict(os.environ, views, RSEL_TUNE="true"):
        said = rsel("prelabel", folder / "images", "--labels", folder / "labels.csv").stderr
    assert ("tuned encoder" in said.partition("In use on")[2], "Going on with" in said) == (True, False), said

    (folder / "few").mkdir()
    (folder / "yolo").mkdir()
    for number, (_, data) in enumerate(framed_crops(12)):
        (folder / "few" / f"{number}.jpg").write_bytes(data)
    for number in range(6):
        (folder / "yolo" / f"{number}.txt").write_text(f"{number % 3} 0.5 0.5 0.5 0.5\n")
    with patch.dict(os.environ, RSEL_RAY_ADDRESS=ADDRESS):
        drawn = json.loads(rsel("prelabel", folder / "few", "--kind", "boxes", "--labels", folder / "yolo").stdout)
    assert len(drawn["annotations"]) == 12
    assert len(list(folder.glob("with/patches/*"))) == 6 * 8  # the labelled images' views; the nodes had the rest

    os.environ["RSEL_DATA_DIR"] = str(folder / "without")
    rsel("embed", folder / "images", "-o", folder / "without.npz")
    for name in ("paths", "features"):
        np.testing.assert_array_equal(np.load(folder / "with.npz")[name], np.load(folder / "without.npz")[name])

    os.environ["RSEL_DATA_DIR"] = str(folder / "headless")
    command[4] = folder / "headless.npz"
    embedding = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    wait_for(lambda: embedding.poll() is not None or n_cached(folder / "headless"), pause=0.02)
    kill(head)
    said = embedding.communicate()[1]
    assert (embedding.returncode, "Going on with this machine's CPU" in said) == (0, True), said
    np.testing.assert_array_equal(np.load(folder / "with.npz")["features"], np.load(command[4])["features"])

    refused = rsel("embed", folder / "images", "-o", folder / "none.npz", "--ray", "127.0.0.1:1", check=False)
    assert "cannot join a Ray cluster at 127.0.0.1:1" in refused.stderr


if __name__ == "__main__":
    main(Path(sys.argv[1]))
