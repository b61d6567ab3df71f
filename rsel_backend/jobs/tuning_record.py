"""What is kept of one pool's tuning: the version that serves, and the labels that were last tried.

Classes are kept as numbers, so a rename changes nothing. All of it can be made again, so a damaged record is a new one.
"""

import hashlib
import shutil
from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from pathlib import Path

from pydantic import BaseModel

from rsel_backend.files import write_bytes

Grouping = dict[str, int]  # from an image's content, in hex, to its class


class Version(BaseModel):
    key: str
    trained_on: Grouping


class Record(BaseModel):
    setting: str = ""  # the encoders and options that the rest holds for
    tried: Grouping = {}
    blend: list[str] = []  # the views that held-out labels chose; none until they have
    version: Version | None = None


def grouping(labels: Mapping[bytes, Hashable]) -> Grouping:
    codes: dict[Hashable, int] = {}
    return {content.hex(): codes.setdefault(labels[content], len(codes)) for content in sorted(labels)}


def n_kept(earlier: Grouping, now: Grouping) -> int:
    """How many of the earlier labels stand. If two classes have become one, the smaller's do not."""
    pairs = Counter((code, now[content]) for content, code in earlier.items() if content in now)
    olds, news, total = set(), set(), 0
    for (old, new), size in pairs.most_common():
        if old not in olds and new not in news:
            olds.add(old)
            news.add(new)
            total += size
    return total


class TuningFolder:
    """The folder of one project, or of one folder of images."""

    def __init__(self, data_dir: Path, scope: str) -> None:
        self.folder = data_dir / "tuned" / _name(scope)

    def read(self) -> Record:
        try:
            return Record.model_validate_json((self.folder / "record.json").read_bytes())
        except (OSError, ValueError):
            return Record()

    def weights(self, key: str) -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        return self.folder / f"{key}.safetensors"

    def write(self, record: Record) -> list[str]:
        """Returns the keys of the versions that this removes."""
        self.folder.mkdir(parents=True, exist_ok=True)
        write_bytes(self.folder / "record.json", record.model_dump_json().encode())
        unused = [
            file for file in self.folder.glob("*.safetensors") if file.stem != (record.version and record.version.key)
        ]
        for file in unused:
            file.unlink(missing_ok=True)
        return [file.stem for file in unused]


def prune_tuning_folders(data_dir: Path, scopes: Collection[str]) -> None:
    """Keep those of `scopes` alone."""
    for folder in set(data_dir.glob("tuned/*")) - {data_dir / "tuned" / _name(scope) for scope in scopes}:
        shutil.rmtree(folder)


def _name(scope: str) -> str:
    return hashlib.sha256(scope.encode(errors="surrogatepass")).hexdigest()[:16]
