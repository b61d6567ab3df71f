import gc
import os
import random
import sqlite3
from contextlib import suppress

import numpy as np
import pytest

from rsel_backend.service.loop import publisher
from rsel_backend.service.settings import Settings
from tests.support.browser import chromium
from tests.support.forked import ForkedCommand
from tests.support.processes import free_port
from tests.support.real_studio import RealStudio
from tests.support.rig import Rig
from tests.support.sam import tiny_sam

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", AWS_EC2_METADATA_DISABLED="true")


@pytest.hookimpl(tryfirst=True)  # some releases of xdist read the groups in this same hook
def pytest_collection_modifyitems(items):
    """Start the long tests first, so that the workers end together, and let one worker start Label Studio."""
    items.sort(key=lambda item: not item.get_closest_marker("slow"))
    for item in items:
        if "studio" in item.fixturenames and not item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.xdist_group("studio"))


def pytest_collection_finish():
    # The imported modules hold millions of objects, which each garbage collection would otherwise visit.
    gc.freeze()


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path):
    """No test sees the developer's settings or data."""
    for name in list(os.environ):
        if name.startswith(("RSEL_", "LABEL_STUDIO_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("RSEL_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("RSEL_VIEW_IMAGES", "0")  # the image-text model is too large for these tests
    monkeypatch.setenv("RSEL_PROPOSAL_MODEL", "none")  # and so is DETR
    monkeypatch.setenv("RSEL_PROMPT_MODEL", "none")  # and SAM


@pytest.fixture
def no_syncing(monkeypatch):
    """SQLite does not wait for the disk. That matters only in a power cut, and takes a tenth of a rig's time."""

    def connect(*arguments, real=sqlite3.connect, **options):
        db = real(*arguments, **options)
        with suppress(sqlite3.Error):  # the caller must be the one to find that a file is damaged
            db.execute("PRAGMA synchronous = OFF")
        return db

    monkeypatch.setattr(sqlite3, "connect", connect)


@pytest.fixture
def rig(own_environment, no_syncing, monkeypatch, tmp_path):
    # A promise may fail one time in twenty, so the draws that the product leaves unseeded get seeds here.
    seeds, seeded = np.random.SeedSequence(0), np.random.default_rng
    monkeypatch.setattr(np.random, "default_rng", lambda seed=None: seeded(seeds.spawn(1)[0] if seed is None else seed))
    random.seed(0)
    rig = Rig(tmp_path)
    monkeypatch.setattr(publisher, "GENTLE_SECONDS", 0)
    monkeypatch.setattr(Settings, "client", lambda _: rig.new_client())
    yield rig
    rig.close()


@pytest.fixture
def started(rig):
    """A project of 200 tasks, with one labelled batch."""
    rig.studio.add_tasks(160)
    rig.label(rig.settle().batch)
    return rig


@pytest.fixture(scope="session")
def studio(tmp_path_factory):
    with RealStudio.start(tmp_path_factory.mktemp("studio")) as running:
        yield running


@pytest.fixture
def forked(monkeypatch):
    """Commands and backends are still processes of their own, but start at once."""
    monkeypatch.setattr("tests.support.processes.start", ForkedCommand)


@pytest.fixture
def served(studio, forked, monkeypatch, tmp_path):
    """The arguments that start a backend for `studio`, and its URL."""
    monkeypatch.setenv("LABEL_STUDIO_URL", studio.url)
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", studio.token)
    port = free_port()
    return (tmp_path / "backend.log", port), f"http://127.0.0.1:{port}"


@pytest.fixture(scope="session")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    yield page
    page.close()
    assert faults == []


@pytest.fixture(scope="session")
def sam_folder(tmp_path_factory):
    return tiny_sam(tmp_path_factory.mktemp("sam"))
