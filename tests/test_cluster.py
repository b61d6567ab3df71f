"""Embedding on a real Ray cluster of a head and a worker node, inside a network namespace that has only loopback."""

import os
import secrets
import subprocess
import sys

import pytest

from rsel_backend import embed_images
from tests.support.data import photo_crops

pytestmark = pytest.mark.slow


def test_a_cluster_gives_the_same_features_and_outlives_a_node_and_its_head(tmp_path):
    (tmp_path / "images").mkdir()
    for number, (_, data) in enumerate(photo_crops(200)):
        (tmp_path / "images" / f"{number:03}.jpg").write_bytes(data)
    (tmp_path / "images" / "broken.jpg").write_bytes(b"not an image")
    embed_images([tmp_path / "images" / "000.jpg"], cache=False)  # fetches the model, which the namespace cannot

    # A PID namespace too, so that nothing of Ray's outlives the test.
    isolated = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
    done = subprocess.run(
        [*isolated, sys.executable, "-m", "tests.support.cluster_run", tmp_path],
        env=os.environ
        | {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RSEL_DEVICE": "cpu",
        },
        capture_output=True,
        text=True,
        timeout=900,
    )

    assert done.returncode == 0, done.stdout + done.stderr
