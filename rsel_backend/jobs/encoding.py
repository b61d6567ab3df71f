"""Run the slow encoders on files and texts, in the worker process or on a cluster, and cache the results."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from rsel_backend.core.pool.geometry import normalise
from rsel_backend.device import device
from rsel_backend.encoders.cache import FeatureCache, digest
from rsel_backend.encoders.checkpoints.download import Pretrained
from rsel_backend.encoders.cluster import Cluster
from rsel_backend.encoders.pretrained.detr import DetrModel
from rsel_backend.encoders.pretrained.frozen_layers import FrozenLayers
from rsel_backend.encoders.pretrained.image_text import ImageTextEncoder, RegionEncoder
from rsel_backend.encoders.pretrained.own_model import OwnModel
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.errors import RselError, UnreadableImage, first_line
from rsel_backend.jobs import calls
from rsel_backend.jobs.prompts import TEMPLATES
from rsel_backend.jobs.worker import Executor

Fetch = Callable[[], bytes]
Report = Callable[[str, int, int], None]  # It takes a step's name, the work done and the total. It may raise to cancel.
StepReport = Callable[[int, int], None]  # This is a `Report` whose step has been named.
FileEncoder = ImageTextEncoder | FrozenLayers | OwnModel | DetrModel
Item = TypeVar("Item")
Fetched = TypeVar("Fetched")

FILES_PER_CALL, TEXTS_PER_CALL = 16, 32
N_FETCHERS = 2


class Encoders:
    """The encoders that all projects share."""

    def __init__(self, settings: MediaSettings, executor: Executor, cluster: Cluster | None = None) -> None:
        self.settings, self.executor, self.cluster = settings, executor, cluster
        name = settings.text_model
        self.image_text = None if name.lower() == "none" else ImageTextEncoder(name, portable=bool(cluster))
        self.regions = self.image_text and RegionEncoder(name, portable=bool(cluster))
        self.frozen_layers = FrozenLayers(settings.tuned_model, portable=bool(cluster) or device() == "cpu")

    def cache(self, key: str) -> FeatureCache:
        return FeatureCache(self.settings.data_dir, key)

    def embed_missing(self, encoder: FileEncoder, files: Mapping[bytes, Fetch], report: StepReport) -> set[bytes]:
        """Embed the files that the cache lacks. Returns those that it then has, since a file may be gone."""
        with self.cache(encoder.key) as cache:
            cached = cache.contents()
        if not (missing := {content: fetch for content, fetch in files.items() if content not in cached}):
            return cached & files.keys()
        fetch_model(encoder)  # A first download settles the revision, and so the key.
        with self.cache(encoder.key) as cache:
            for vectors in self.embed_files(encoder, missing, report):
                cache.put(vectors)
            return cache.contents() & files.keys()

    def embed_files(
        self, encoder: FileEncoder, files: Mapping[bytes, Fetch], report: StepReport
    ) -> Iterator[dict[bytes, np.ndarray]]:
        """Yield the features of a few files at a time, without the cache. A file that is gone is left out."""
        portable = encoder.portable or bool(self.cluster)
        encode = partial(calls.encode_files, type(encoder), encoder.pinned, portable, encoder.options)
        size = self.cluster.width if self.cluster else FILES_PER_CALL
        for batch in prefetched(partial(fetched, files), list(files), size, report):
            found = {content: data for content, data in batch if data}
            if self.cluster and not self.cluster.lost:
                vectors = [each for [each] in self.cluster.map(encode, [[data] for data in found.values()])]
            else:
                vectors = self.executor.run(encode, list(found.values()))
            yield {content: each for content, each in zip(found, vectors, strict=True) if each is not None}

    def embed_phrases(self, phrases: Sequence[str], report: StepReport = lambda *_: None) -> np.ndarray:
        """Return (phrases, d) vectors of unit length, in the space of the image-text model."""
        assert self.image_text is not None
        texts = [template.format(phrase) for phrase in phrases for template in TEMPLATES]
        keys = {text: digest(text.encode(errors="replace")) for text in texts}
        with self.cache(self.image_text.text_key) as cache:
            missing = [text for text, key in keys.items() if cache.by_content(key) is None]
        if missing:
            fetch_model(self.image_text)
        with self.cache(self.image_text.text_key) as cache:
            for batch in batches(missing, TEXTS_PER_CALL, report):
                vectors = self.executor.run(calls.encode_texts, self.image_text.pinned, batch)
                cache.put({keys[text]: vector for text, vector in zip(batch, vectors, strict=True)})
            vectors = normalise(np.stack(cache.all_of([keys[text] for text in texts])))
        return normalise(vectors.reshape(len(phrases), len(TEMPLATES), -1).sum(axis=1))


def fetch_model(encoder: Pretrained) -> Path:
    """Download the model in this process, and not in the worker, so that the download shows in our log."""
    try:
        return encoder.folder
    except Exception as error:  # The hub's client raises many kinds.
        raise RselError(f"cannot get the model {encoder.name!r}: {first_line(error)}.") from error


def fetched(files: Mapping[bytes, Fetch], content: bytes) -> bytes | None:
    """Return None if the file is gone, or has changed since it was first embedded."""
    try:
        data = files[content]()
    except UnreadableImage:
        return None
    return data if digest(data) == content else None


def rows_or_mean(table: np.ndarray, contents: Sequence[bytes], wanted: Sequence[bytes]) -> np.ndarray:
    """`table` has a row for each of `contents`. A wanted image that has none, as its file is gone, gets the mean."""
    rows = {content: row for row, content in enumerate(contents)}
    return np.vstack([table, table.mean(axis=0)])[[rows.get(content, -1) for content in wanted]]


def batches(items: Sequence[Item], size: int, report: StepReport) -> Iterator[Sequence[Item]]:
    """Yield the items a few at a time, and report how many the caller has dealt with."""
    for start in range(0, len(items), size):
        report(start, len(items))
        yield items[start : start + size]
    if items:
        report(len(items), len(items))


def prefetched(
    fetch: Callable[[Item], Fetched], items: Sequence[Item], size: int, report: StepReport = lambda *_: None
) -> Iterator[list[tuple[Item, Fetched]]]:
    """Yield batches of items, each with its result from `fetch`. The next batch is fetched while the caller works."""
    with ThreadPoolExecutor(N_FETCHERS, "rsel-fetch") as pool:
        ahead = pool.map(fetch, items[:size])
        for number, batch in enumerate(batches(items, size, report), 1):
            ready = list(zip(batch, ahead, strict=True))
            ahead = pool.map(fetch, items[number * size : (number + 1) * size])
            yield ready
