"""Run the slow encoders on files and texts, in the workshop or on a cluster, and never on one twice."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from rsel_backend.core.pool.geometry import normalise
from rsel_backend.encoders.cache import FeatureCache, digest
from rsel_backend.encoders.cluster import Cluster
from rsel_backend.encoders.pretrained.frozen_layers import FrozenLayers
from rsel_backend.encoders.pretrained.image_text import ImageTextEncoder
from rsel_backend.encoders.pretrained.patches import PatchEncoder
from rsel_backend.encoders.pretrained.regions import RegionEncoder
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.errors import RselError, UnreadableImage
from rsel_backend.jobs import calls
from rsel_backend.jobs.prompts import TEMPLATES
from rsel_backend.jobs.worker import Executor

Fetch = Callable[[], bytes]
Report = Callable[[str, int, int], None]  # what is being done, and how much of how much. It may raise, to stop it.

FILES_PER_CALL, TEXTS_PER_CALL, TUNED_PER_CALL = 16, 32, 64
N_FETCHERS = 2


class Encoders:
    """Shared by all projects."""

    def __init__(self, settings: MediaSettings, executor: Executor, cluster: Cluster | None = None) -> None:
        self.settings, self.executor, self.cluster = settings, executor, cluster
        name = settings.text_model
        self.image_text = None if name.lower() == "none" else ImageTextEncoder(name, portable=bool(cluster))
        self.regions = self.image_text and RegionEncoder(name, portable=bool(cluster))
        self.frozen_layers = FrozenLayers(settings.tuned_model)

    @contextmanager
    def cache(self, key: str) -> Iterator[FeatureCache]:
        with closing(FeatureCache(self.settings.data_dir, key)) as cache:
            yield cache

    def embed_missing(
        self, encoder: ImageTextEncoder | FrozenLayers, files: Mapping[bytes, Fetch], report: Callable[[int, int], None]
    ) -> set[bytes]:
        """Encode the files that the cache lacks. Returns the contents that it then has: a file may be gone."""
        with self.cache(encoder.key) as cache:
            have = cache.contents()
        if missing := [content for content in files if content not in have]:
            fetch_model(encoder)  # A first download settles the revision, and so the key.
        with self.cache(encoder.key) as cache, ThreadPoolExecutor(N_FETCHERS, "rsel-fetch") as pool:
            size = self.cluster.width if self.cluster and missing else FILES_PER_CALL
            parts = [missing[start : start + size] for start in range(0, len(missing), size)]
            fetches = (pool.map(partial(fetched, files), part) for part in parts)
            ahead = next(fetches, None)
            for number, part in enumerate(parts):
                report(number * size, len(missing))
                found = {content: data for content, data in zip(part, ahead or (), strict=True) if data}
                ahead = next(fetches, None)
                vectors = zip(found, self._encode(encoder, list(found.values())), strict=True)
                cache.put({content: vector for content, vector in vectors if vector is not None}, [])
            if missing:
                report(len(missing), len(missing))
            return cache.contents() & files.keys()

    def tuned(
        self,
        tuner_factory: calls.TunerFactory,
        file: Path,
        contents: Sequence[bytes],
        report: Callable[[int, int], None],
    ) -> np.ndarray:
        """The features by those weights, of images whose tokens are in the cache."""
        with self.cache(tuned_key(file.stem)) as cache:
            missing = sorted(set(contents) - cache.contents())
            for start in range(0, len(missing), TUNED_PER_CALL):
                part = missing[start : start + TUNED_PER_CALL]
                vectors = self.executor.run(
                    calls.encode_tuned, tuner_factory, self.frozen_layers.pinned, self.settings.data_dir, file, part
                )
                cache.put(dict(zip(part, vectors, strict=True)), [])
                report(start + len(part), len(missing))
            return np.stack(cache.all_of(contents))

    def embed_phrases(self, phrases: Sequence[str], report: Callable[[int, int], None] = lambda *_: None) -> np.ndarray:
        """(phrases, d), of unit length, in the space of the image-text model."""
        assert self.image_text is not None
        texts = [template.format(phrase) for phrase in phrases for template in TEMPLATES]
        keys = {text: digest(text.encode(errors="replace")) for text in texts}
        with self.cache(self.image_text.text_key) as cache:
            missing = [text for text, key in keys.items() if cache.by_content(key) is None]
        if missing:
            fetch_model(self.image_text)
        with self.cache(self.image_text.text_key) as cache:
            for start in range(0, len(missing), TEXTS_PER_CALL):
                part = missing[start : start + TEXTS_PER_CALL]
                vectors = self.executor.run(calls.encode_texts, self.image_text.pinned, part)
                cache.put({keys[text]: vector for text, vector in zip(part, vectors, strict=True)}, [])
                report(start + len(part), len(missing))
            vectors = normalise(np.stack(cache.all_of([keys[text] for text in texts])))
        return normalise(vectors.reshape(len(phrases), len(TEMPLATES), -1).sum(axis=1))

    def _encode(self, encoder: ImageTextEncoder | FrozenLayers, files: list[bytes]) -> list[np.ndarray | None]:
        work = partial(calls.encode_files, type(encoder), encoder.pinned, bool(self.cluster))
        if self.cluster and not self.cluster.lost:
            return [each for part in self.cluster.map(work, [[data] for data in files]) for each in part]
        return self.executor.run(work, files)


def tuned_key(version: str) -> str:
    return f"tuned {version}"


def fetch_model(encoder: ImageTextEncoder | FrozenLayers | PatchEncoder) -> Path:
    """Here, and not in the workshop, so that the download is announced in our log."""
    try:
        return encoder.folder
    except Exception as error:  # the hub's client raises many kinds
        reason = str(error).partition("\n")[0].rstrip(".")
        raise RselError(f"cannot get the model {encoder.name!r}: {reason}.") from error


def fetched(files: Mapping[bytes, Fetch], content: bytes) -> bytes | None:
    try:
        data = files[content]()
    except UnreadableImage:
        return None
    return data if digest(data) == content else None  # the file has changed since it was first embedded
