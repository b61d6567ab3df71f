"""The encodings of images, on disk up to a bound, and the last few in memory as well."""

import shutil
import threading
from collections import OrderedDict
from pathlib import Path

from rsel_backend.encoders.pretrained.patch_store import PatchStore
from rsel_backend.encoders.pretrained.patches import PatchMap

MOST_BYTES = 500 * 10**6  # An encoding takes from 0.8 to 3.2 MB.
N_IN_MEMORY = 8
_FOLDER = "prompts"


class Encodings:
    """Each `use` has a store of its own, so that a pass over a pool never evicts the images that wait for clicks."""

    def __init__(self, data_dir: Path, use: str) -> None:
        self._store = PatchStore(data_dir / _FOLDER / use, MOST_BYTES)
        self._lock, self._recent = threading.Lock(), OrderedDict[str, PatchMap]()

    def has(self, key: str) -> bool:
        return key in self._recent or self._store.has(key)

    def get(self, key: str) -> PatchMap | None:
        if found := self._recent.get(key) or self._store.get(key):
            self._remember(key, found)
        return found

    def put(self, key: str, patches: PatchMap) -> None:
        self._remember(key, patches)
        self._store.put(key, patches)
        self._store.trim()

    def _remember(self, key: str, patches: PatchMap) -> None:
        with self._lock:
            self._recent[key] = patches
            self._recent.move_to_end(key)
            if len(self._recent) > N_IN_MEMORY:
                self._recent.popitem(last=False)


def clear_encodings(data_dir: Path) -> None:
    shutil.rmtree(data_dir / _FOLDER, ignore_errors=True)
