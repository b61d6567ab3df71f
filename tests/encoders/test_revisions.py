"""No cache may mix the features of two models, or of two decoders."""

import logging
import os
import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest

from rsel_backend.encoders.cache import FeatureCache, digest
from rsel_backend.encoders.checkpoints import download
from rsel_backend.encoders.checkpoints.download import model_folder
from rsel_backend.encoders.encoder import Encoder
from rsel_backend.encoders.presets import PRESETS, REVISIONS
from rsel_backend.encoders.pretrained.frozen_layers import FrozenLayers
from rsel_backend.encoders.pretrained.image_text import ImageTextEncoder, RegionEncoder
from rsel_backend.encoders.pretrained.patches import PatchEncoder
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.errors import InputError
from rsel_backend.jobs.encoding import Encoders
from tests.support.data import encoded, scenery
from tests.support.models import InProcess, tiny_dinov2

ENCODERS = (Encoder, FrozenLayers, PatchEncoder, ImageTextEncoder, RegionEncoder)
OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """The real client reads an empty cache of models. Downloads are copies from `hub.files`, at commit `hub.main`."""
    hub, real = SimpleNamespace(main=OLD, files=tmp_path / "published", asked=[]), huggingface_hub.hf_hub_download
    hub.files.mkdir()
    for file in download.WEIGHTS:
        (hub.files / file).write_text("{}")

    def fetch(name, file, revision=None, local_files_only=False):
        if not local_files_only:
            hub.asked.append(revision)
            home = tmp_path / "hub" / f"models--{name.replace('/', '--')}"
            for folder in ("refs", f"snapshots/{revision or hub.main}"):
                (home / folder).mkdir(parents=True, exist_ok=True)
            shutil.copy(hub.files / file, home / folder)
            if not revision:
                (home / "refs/main").write_text(hub.main)
        return real(name, file, revision=revision, local_files_only=True, cache_dir=tmp_path / "hub")

    listed = [SimpleNamespace(file_size=size, will_download=size > 9**9) for size in (1_500_800_904, 10**8)]
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fetch)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, dry_run, **__: listed)
    return hub


def test_the_default_models_are_fetched_at_their_commits(hub):
    settings = MediaSettings()
    turned_off = (MediaSettings.model_fields[name].default for name in ("proposal_model", "prompt_model"))
    defaults = settings.text_model, settings.tuned_model, *turned_off
    for name in {*defaults, *(each.model for each in PRESETS.values())}:
        assert REVISIONS[name] in FrozenLayers(name).key
        assert model_folder(name).name == REVISIONS[name]
    assert set(hub.asked) == set(REVISIONS.values())
    assert all(REVISIONS[preset.model] in Encoder(name).key for name, preset in PRESETS.items())


@pytest.mark.parametrize("kind", ENCODERS)
def test_a_hub_id_is_keyed_by_its_commit_and_a_run_keeps_to_it(hub, kind):
    model_folder("some/model")
    hub.asked.clear()
    running = kind("some/model")
    assert OLD in running.key and not hub.asked
    hub.main = NEW
    huggingface_hub.hf_hub_download("some/model", "config.json")  # as another program that shares the cache might
    assert OLD in running.key and model_folder(running.pinned).name == OLD
    assert NEW in kind("some/model").key


def test_features_from_a_first_download_are_kept_under_its_commit(hub):
    tiny_dinov2(hub.files)
    data, encoders = encoded(scenery(0, "red")), Encoders(MediaSettings(tuned_model="some/model"), InProcess())
    encoders.embed_missing(encoders.frozen_layers, {digest(data): lambda: data}, lambda *_: None)
    with encoders.cache(key := FrozenLayers("some/model", portable=encoders.frozen_layers.portable).key) as cache:
        assert OLD in key and cache.contents() == {digest(data)}


def test_a_downloads_size_is_said_before_it_starts(hub, caplog):
    (hub.files / "model.safetensors").unlink()
    with caplog.at_level(logging.INFO, "rsel_backend"), pytest.raises(FileNotFoundError):
        model_folder("some/model")
    assert "some/model, once: 1,501 MB" in caplog.text


@pytest.mark.parametrize("kind", ENCODERS)
def test_a_folder_is_keyed_by_its_content(kind, tmp_path):
    (weights := tmp_path / "model.safetensors").write_bytes(b"one")
    running, stat = kind(str(tmp_path)), weights.stat()
    key = running.key
    weights.touch()
    (tmp_path / "README.md").write_text("Notes")
    assert kind(str(tmp_path)).key == key
    weights.write_bytes(b"two")
    os.utime(weights, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert kind(str(tmp_path)).key != key == running.key
    with pytest.raises(InputError, match="not those that this run began with"):
        model_folder(running.pinned)


@pytest.mark.parametrize("kind", ENCODERS)
def test_every_key_names_the_decoder(kind, monkeypatch):
    key = kind("facebook/dinov2-small").key
    monkeypatch.setattr(download, "DECODER_VERSION", 0)
    assert kind("facebook/dinov2-small").key != key


def test_a_cache_from_another_decoder_keeps_only_its_addresses(tmp_path):
    with closing(FeatureCache(tmp_path, "key")) as cache:
        cache.put({b"content": np.ones(2)}, [("address", b"content")])
        cache.put_thumbnails({b"content": b"sketch"})
        cache.compared(b"content", b"other", lambda: True)
    with closing(FeatureCache(tmp_path, "key")) as cache:
        assert cache.contents() == {b"content"}
    with closing(sqlite3.connect(tmp_path / "features.sqlite3")) as db:
        db.execute("PRAGMA user_version = 0")
    with closing(FeatureCache(tmp_path, "key")) as cache:
        assert (cache.contents(), cache.thumbnail(b"content"), cache.content_at("address")) == (set(), None, b"content")
        assert not cache.compared(b"content", b"other", lambda: False)
