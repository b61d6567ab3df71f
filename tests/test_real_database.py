"""The SQLite database of the Label Studio that `rsel up` runs."""

import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from tests.support.real_studio import photo_project

pytestmark = pytest.mark.studio


def test_an_annotators_requests_wait_for_another_writer_and_never_fail(studio):
    """Label Studio repeats most requests that failed, so only its log shows them."""
    project, logged = photo_project(studio, 8), len(studio.embedded.log.read_text())

    def annotate():
        for _ in range(8):
            studio.submit(studio.next_task(project), "lake")

    file = studio.folder / "label_studio.sqlite3"
    with ThreadPoolExecutor() as pool, closing(sqlite3.connect(file, timeout=0)) as database:
        annotating = pool.submit(annotate)
        while not annotating.done():
            with suppress(sqlite3.OperationalError):
                database.execute("BEGIN IMMEDIATE")
                time.sleep(0.002)
                database.rollback()
            time.sleep(0.001)
        annotating.result()
    assert studio.embedded.log.read_text()[logged:].count("database is locked") == 0
