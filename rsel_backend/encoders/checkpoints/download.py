"""Find a model's files, in a folder or on the hub, at one revision. A model that was fetched once needs no network.

A pinned name is `name@revision`. The revision of a hub id is a commit, and that of a folder is a digest of its files.
Cache keys hold the pinned name, and other processes load the model by it, so that all of them use the same weights.
"""

import hashlib
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from rsel_backend.encoders.presets import REVISIONS
from rsel_backend.errors import InputError
from rsel_backend.files import write_bytes
from rsel_backend.media.decoding import DECODER_VERSION

logger = logging.getLogger(__name__)
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

CONFIG = "config.json"
WEIGHTS = (CONFIG, "model.safetensors")
_MODEL_SUFFIXES = (".json", ".safetensors", ".bin")
_NOT_FOUND = (
    "no model of that name has been downloaded, and the hub gives none. Check its spelling, and that "
    "huggingface.co can be reached."
)


class Pretrained:
    """An encoder that keeps to the first revision of its model that it finds.

    A `portable` one stays on the CPU, so that every node of a cluster gives the same features.
    """

    options: tuple[int, ...] = ()  # what its constructor takes after the name, so that another process can make it

    def __init__(self, name: str, *, portable: bool = False) -> None:
        self.name, self.portable, self._pinned = name, portable, ""

    @property
    def pinned(self) -> str:
        """The name to load it by. Until the model has been downloaded, its revision may not be known."""
        self._pinned = self._pinned or pin(self.name) or ""
        return self._pinned or self.name

    @cached_property
    def folder(self) -> Path:
        return model_folder(self.pinned)

    @property
    def version(self) -> str:
        return version_of(self.pinned)


def version_of(pinned: str) -> str:
    """Return the start of a cache key. Features depend on the weights, and on how files are decoded."""
    return f"{pinned} decoder {DECODER_VERSION}"


def split_name(name: str) -> tuple[str, str | None]:
    """Return the hub id or folder, and the revision if the name has one or the model is a default."""
    if Path(name).is_dir():
        return name, None
    model, at, revision = name.rpartition("@")
    return (model, revision) if at else (name, REVISIONS.get(name))


def pin(name: str) -> str | None:
    """Find the pinned name without the network. Returns None for a hub id whose revision is not known yet."""
    model, revision = split_name(name)
    if Path(model).is_dir():
        return f"{model}@{revision or _digest_of_folder(Path(model))}"
    if revision and revision == REVISIONS.get(model):
        return f"{model}@{revision}"
    with suppress(OSError, ValueError):
        return f"{model}@{_hub_file(model, CONFIG, revision, local_files_only=True).parent.name}"
    return None


def fetch_pin(name: str) -> str:
    """Find the pinned name, asking the hub if need be."""
    if pinned := pin(name):
        return pinned
    model, revision = split_name(name)
    try:
        return f"{model}@{_hub_file(model, CONFIG, revision).parent.name}"
    except Exception as error:  # The hub's client raises many kinds, and cannot tell a wrong name from no network.
        raise InputError(_NOT_FOUND) from error


def model_folder(name: str, files: Sequence[str] = WEIGHTS) -> Path:
    """`name` is a folder or a hub id, pinned or not. The size of any download is logged before it starts."""
    model, revision = split_name(name)
    if (folder := Path(model)).is_dir():
        if revision and revision != _digest_of_folder(folder):
            raise InputError(f"the files in {model} are not those that this run began with: start it again.")
        return folder
    model, revision = split_name(fetch_pin(name))
    with suppress(OSError):
        return [_hub_file(model, file, revision, local_files_only=True) for file in files][-1].parent
    log_download_size(model, revision, files)
    return [_hub_file(model, file, revision) for file in files][-1].parent


def log_download_size(model: str, revision: str | None, patterns: Sequence[str]) -> None:
    from huggingface_hub import snapshot_download

    try:
        listed = snapshot_download(model, revision=revision, allow_patterns=list(patterns), dry_run=True)
    except Exception as error:
        raise InputError(_NOT_FOUND) from error
    if n_bytes := sum(each.file_size or 0 for each in listed if each.will_download):
        logger.info("Downloading the model %s, once: %s MB", model, f"{max(1, round(n_bytes / 10**6)):,}")


def cached_on_disk(key: tuple[object, ...], compute: Callable[[], str]) -> str:
    """Keep a short result about a model beside the hub's cache, if that folder can be written."""
    from huggingface_hub import constants

    file = Path(constants.HF_ASSETS_CACHE, "rsel", hashlib.sha256(ascii(key).encode()).hexdigest()[:32])
    with suppress(OSError, ValueError):
        return file.read_bytes().decode()
    result = compute()
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        write_bytes(file, result.encode())
    return result


def _hub_file(model: str, file: str, revision: str | None, *, local_files_only: bool = False) -> Path:
    """The hub's cache keeps the file in a folder that is named for its commit."""
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(model, file, revision=revision, local_files_only=local_files_only))


def _digest_of_folder(folder: Path) -> str:
    files = sorted(file for file in folder.iterdir() if file.suffix in _MODEL_SUFFIXES and file.is_file())
    return hashlib.sha256(ascii([(file.name, _digest_of_file(file)) for file in files]).encode()).hexdigest()[:40]


def _digest_of_file(file: Path) -> str:
    def read() -> str:
        with file.open("rb") as opened:
            return hashlib.file_digest(opened, "sha256").hexdigest()

    # Gigabytes take seconds to read. A copy can keep a file's modification time, but any write moves its change time.
    stat = file.stat()
    key = "digest", str(file.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    return cached_on_disk(key, read) if stat.st_size > 2**24 else read()
