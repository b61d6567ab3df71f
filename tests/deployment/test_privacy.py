"""What leaves the machine, and what comes with the base install."""

import subprocess
import sys
from importlib.metadata import requires

import pytest

from rsel_backend import embed_images
from tests.support.data import photo_crops


def test_the_base_install_has_no_package_whose_wheels_carry_gpl_code():
    base = {each.split(">")[0] for each in requires("rsel-backend") if "extra" not in each}
    assert ("pi-heif" in base, base & {"pillow-heif", "av"}) == (True, set())


@pytest.mark.slow
@pytest.mark.studio
def test_a_whole_run_tries_no_outside_connection(studio, tmp_path):
    studio.copy_to(tmp_path / "data" / "studio")
    (tmp_path / "photos").mkdir()
    for number, (_, data) in enumerate(photo_crops(12)):
        (tmp_path / "photos" / f"{number}.jpg").write_bytes(data)
    embed_images([tmp_path / "photos" / "0.jpg"], cache=False)  # fetches the model, which the namespace cannot
    isolated = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
    command = [*isolated, sys.executable, "-m", "tests.support.offline_run", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
