"""A full disk leaves nothing half written. No file may grow past a few bytes here, which fails as a full disk does."""

import json
import stat
from contextlib import contextmanager

import pytest
from typer.testing import CliRunner

from rsel_backend import Campaign
from rsel_backend.cli.main import app
from rsel_backend.encoders.cache import FeatureCache
from rsel_backend.errors import RselError
from rsel_backend.files import atomic, filling, write_bytes
from rsel_backend.studio.embedded import EmbeddedStudio, last_started
from tests.support.data import PixelEncoder, blobs, swatch

resource = pytest.importorskip("resource")


@contextmanager
def full_disk(room=8):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OSError, match=r"cannot write .* Check that the disk has room"):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_file_keeps_its_mode_and_its_link_and_a_private_one_is_its_owners(tmp_path):
    (real := tmp_path / "real").touch(0o640)
    (link := tmp_path / "link").symlink_to(real)
    write_bytes(link, b"new")
    write_bytes(tmp_path / "secret", b"hush", private=True)
    assert (link.is_symlink(), real.read_bytes()) == (True, b"new")
    assert [stat.S_IMODE(file.stat().st_mode) for file in (real, tmp_path / "secret")] == [0o640, 0o600]


def test_an_interrupted_write_leaves_the_earlier_file_and_no_other(tmp_path):
    write_bytes(tmp_path / "file", b"earlier")
    with pytest.raises(KeyboardInterrupt), filling(tmp_path / "new"), atomic(tmp_path / "file") as partial:
        partial.write_bytes(b"half")
        (tmp_path / "new" / "class").mkdir()
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), (tmp_path / "file").read_bytes()) == ([tmp_path / "file"], b"earlier")


def test_a_first_start_on_a_full_disk_does_not_stop_the_next(tmp_path):
    with full_disk():
        EmbeddedStudio(tmp_path, 1)
    assert contents(tmp_path) == {}
    for name in ("login.json", "address.txt"):  # as an earlier release left them
        (tmp_path / name).touch()
    assert last_started(tmp_path) is None
    assert EmbeddedStudio(tmp_path, 1).token == json.loads((tmp_path / "login.json").read_text())["token"]


def test_a_lost_login_is_not_replaced_beside_a_database(tmp_path):
    (tmp_path / "label_studio.sqlite3").touch()
    with pytest.raises(RselError, match=r"login\.json is missing or damaged"):
        EmbeddedStudio(tmp_path, 1)


def test_an_earlier_campaign_outlasts_a_full_disk(tmp_path):
    campaign = Campaign(blobs()[0])
    campaign.save(tmp_path / "saved")
    before = contents(tmp_path)
    with full_disk():
        campaign.save(tmp_path / "saved")
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "arguments", [("embed", "-o", "out/features.npz"), ("reduce", "--per-class", "2", "-o", "out/small")]
)
def test_a_commands_earlier_output_outlasts_a_full_disk(tmp_path, monkeypatch, arguments):
    monkeypatch.setattr("rsel_backend.encoders.embedding.Encoder", PixelEncoder)
    monkeypatch.setattr("rsel_backend.encoders.embedding.FeatureCache", lambda _, key: FeatureCache(None, key))
    monkeypatch.setattr("rsel_backend.kinds.from_pixels.FeatureCache", lambda _: FeatureCache(None))
    monkeypatch.chdir(tmp_path)
    for folder in ("out", "photos/red"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "photos/red/1.png").write_bytes(swatch("red", 1))
    (tmp_path / "out/features.npz").write_bytes(b"the earlier archive")
    with full_disk():
        CliRunner().invoke(app, [*arguments, "photos"], catch_exceptions=False)
    assert [(file.name, file.read_bytes()) for file in (tmp_path / "out").iterdir()] == [
        ("features.npz", b"the earlier archive")
    ]
