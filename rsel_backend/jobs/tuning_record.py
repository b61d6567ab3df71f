"""The stored state of one pool's fine-tuning: the version in use, and the labels that were last tried.

Classes are stored as numbers, so renaming one changes nothing. A damaged record is ignored, as it can be made again.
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
    resolution: int
    transferred: list[str] = []  # the images whose pre-labels it learnt too

    def changed_share(self, labels: Grouping) -> float:
        return 1 - n_unchanged(self.trained_on, labels) / len(self.trained_on)


class Record(BaseModel):
    setting: str = ""  # the encoders and options for which the other fields are valid
    tried: Grouping = {}
    blend: list[str] = []  # the names of the embeddings that held-out labels chose, once they have
    version: Version | None = None
    newest: Version | None = None  # In a large pool it is kept even if it is not in use, to pre-label the other images.
    offered: dict[str, int] = {}  # the team's own embeddings that were among the candidates, each with its width

    @property
    def versions(self) -> list[Version]:
        return [each for each in (self.version, self.newest) if each]


def grouping(labels: Mapping[bytes, Hashable]) -> Grouping:
    codes: dict[Hashable, int] = {}
    return {content.hex(): codes.setdefault(labels[content], len(codes)) for content in sorted(labels)}


def n_unchanged(earlier: Grouping, now: Grouping) -> int:
    """Count the earlier labels that still hold. If two classes were merged, those of the smaller count as changed."""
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

    def __init__(self, data_dir: Path, scope: str, *, tunes: bool = True) -> None:
        """A run that never `tunes` has a record of its own, and so leaves the tuned encoder of other runs alone."""
        self.folder, self._tunes = data_dir / "tuned" / _name(scope), tunes
        self._file = self.folder / ("record.json" if tunes else "untuned.json")

    @property
    def detector(self) -> Path:
        return self.folder / "detector.json"

    def read(self) -> Record:
        try:
            return Record.model_validate_json(self._file.read_bytes())
        except (OSError, ValueError):
            return Record()

    def weights(self, key: str) -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        return self.folder / f"{key}.safetensors"

    def write(self, record: Record) -> list[str]:
        """Also delete the weights of all other versions, and return their keys."""
        self.folder.mkdir(parents=True, exist_ok=True)
        write_bytes(self._file, record.model_dump_json().encode())
        in_use = {each.key for each in record.versions}
        unused = [file for file in self.folder.glob("*.safetensors") if self._tunes and file.stem not in in_use]
        for file in unused:
            file.unlink(missing_ok=True)
        return [file.stem for file in unused]


def prune_tuning_folders(data_dir: Path, scopes: Collection[str]) -> None:
    """Delete all tuning folders but those of `scopes`."""
    for folder in set(data_dir.glob("tuned/*")) - {data_dir / "tuned" / _name(scope) for scope in scopes}:
        shutil.rmtree(folder)


def _name(scope: str) -> str:
    return hashlib.sha256(scope.encode(errors="surrogatepass")).hexdigest()[:16]
