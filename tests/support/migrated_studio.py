"""An empty Label Studio database that is kept between test runs, because its migrations take a minute."""

import shutil
import sqlite3
from contextlib import closing
from hashlib import sha256
from importlib.metadata import version
from inspect import getsource
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from rsel_backend.studio.embedded import EmbeddedStudio
from tests.support.processes import free_port, wait_for

CACHE = Path(__file__).parents[2] / "build" / "test-studio"


def migrated_studio():
    """Returns the folder of a stopped Label Studio that has one user and no projects.

    It is made again when Label Studio changes, or the code that starts it, so that a first start is tested too.
    """
    folder = CACHE / f"{version('label-studio')}-{sha256(getsource(EmbeddedStudio).encode()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / "lock"):
        if not folder.exists():
            with TemporaryDirectory(dir=CACHE) as scratch:
                with EmbeddedStudio(unfinished := Path(scratch, "studio"), free_port()) as embedded:
                    wait_for(embedded.is_ready, 600, pause=1)
                unfinished.rename(folder)
    return folder


def copy_studio(source, target):
    """Copy the database and the login. The Label Studio in `source` may be running."""
    target.mkdir(parents=True, exist_ok=True)
    shutil.copy(source / "login.json", target)
    with (
        closing(sqlite3.connect(source / "label_studio.sqlite3")) as old,
        closing(sqlite3.connect(target / "label_studio.sqlite3")) as new,
    ):
        old.backup(new)


if __name__ == "__main__":
    migrated_studio()
