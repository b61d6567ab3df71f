"""Embed many images: fetch and decode in threads while the encoder works, and never embed one twice."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from rsel_backend.encoders.cache import FeatureCache, digest
from rsel_backend.encoders.cluster import Cluster
from rsel_backend.encoders.encoder import Encoder, Prepared
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.encoders.units import WHOLE_IMAGE, Units
from rsel_backend.errors import InputError, UnreadableImage
from rsel_backend.media.decoding import MAX_BYTES, decode_image
from rsel_backend.media.thumbnails import SIDE, make_thumbnail
from rsel_backend.progress import Bar

BATCH_SIZE = 32
# There are more threads than cores, because fetching mostly waits.
N_THREADS = min(32, 2 + (os.cpu_count() or 2))

PathT = TypeVar("PathT", bound=str | PathLike[str])


@dataclass(frozen=True)
class Embedded(Generic[PathT]):
    features: np.ndarray  # (n, d) float32
    paths: list[PathT]  # the n that were read, in the order and form given
    failures: dict[PathT, str]  # the others, each with its reason


def embed_images(
    paths: Iterable[PathT],
    *,
    encoder: str | None = None,
    cache: bool = True,
    progress: bool = True,
    ray: str | None = None,
) -> Embedded[PathT]:
    """Embed image files with `encoder`, by default that of `RSEL_ENCODER`.

    Features are cached by content under `RSEL_DATA_DIR`. A file that cannot be read does not stop the rest.
    `ray` is the address of a Ray cluster to do the work, by default that of `RSEL_RAY_ADDRESS`.
    """
    if isinstance(paths, str | PathLike):
        raise InputError(f"embed_images takes a list of image files, not the single path {str(paths)!r}")
    paths = list(paths)
    settings = MediaSettings()
    settings.encoder, settings.ray_address = encoder or settings.encoder, ray or settings.ray_address
    vectors, read, failures = [], [], {}
    embedder = Embedder.for_settings(settings, cache=cache)
    with closing(embedder), Bar("Embedding images", shown=progress) as bar:
        outcomes = embedder.embed(ImageRequest(partial(read_file, Path(path))) for path in paths)
        for done, path in enumerate(paths):
            bar.update(done, len(paths))
            outcome = next(outcomes)
            if isinstance(outcome, str):
                failures[path] = outcome
            else:
                vectors.append(outcome)
                read.append(path)
        outcomes.close()
        bar.update(len(paths), len(paths))
    return Embedded(np.stack(vectors) if vectors else np.empty((0, 0), np.float32), read, failures)


def read_file(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise UnreadableImage("not a file" if path.exists() else "no such file")
        if path.stat().st_size > MAX_BYTES:
            raise UnreadableImage(f"larger than the limit of {MAX_BYTES // 2**20} MB")
        return path.read_bytes()
    except OSError as error:
        raise UnreadableImage(error.strerror or str(error)) from error


class ImageRequest(NamedTuple):
    fetch: Callable[[], bytes]
    address: str | None = None  # It is given only if the file there never changes, and so is fetched only once.
    units: Units = WHOLE_IMAGE


class _Prepared(NamedTuple):
    outcome: np.ndarray | str | None  # cached features, the reason for a failure, or None if still to encode
    content: bytes = b""
    address: str | None = None
    pixels: Prepared = None
    fresh: bool = False  # The outcome holds features that are not in the cache yet.
    thumbnail: bytes = b""


class Embedder:
    def __init__(self, encoder: Encoder, cache_folder: Path | None, cluster: Cluster | None = None) -> None:
        self.encoder, self.cluster = encoder, cluster
        self.cache = FeatureCache(cache_folder, encoder.key)

    @classmethod
    def for_settings(cls, settings: MediaSettings, *, cache: bool = True) -> "Embedder":
        encoder = Encoder(settings.encoder, portable=bool(settings.ray_address))
        cluster = Cluster(settings.ray_address, encoder.pinned) if settings.ray_address else None
        return cls(encoder, settings.data_dir if cache else None, cluster)

    def embed(self, requests: Iterable[ImageRequest]) -> Generator[np.ndarray | str, None, None]:
        """Yield each request's features, or the reason that it has none, in order."""
        n_threads = self.cluster.width if self.cluster else N_THREADS
        pool = ThreadPoolExecutor(n_threads, "rsel-decode")
        ahead: deque[Future[_Prepared]] = deque()
        try:
            for request in requests:
                ahead.append(pool.submit(self._prepare, request))
                if len(ahead) == BATCH_SIZE + max(BATCH_SIZE, n_threads):
                    yield from self._finish([ahead.popleft().result() for _ in range(BATCH_SIZE)])
            while ahead:
                yield from self._finish([ahead.popleft().result() for _ in range(min(BATCH_SIZE, len(ahead)))])
        finally:
            pool.shutdown(cancel_futures=True)

    def close(self) -> None:
        self.cache.close()
        if self.cluster:
            self.cluster.close()

    def _prepare(self, request: ImageRequest) -> _Prepared:
        try:
            data = request.fetch()
            content = digest(data) + request.units.key.encode()
            if (vector := self.cache.by_content(content)) is not None:
                return _Prepared(vector, content, request.address)
            if request.units.describe:
                return _Prepared(request.units.describe(data, self.encoder), content, request.address, fresh=True)
            if self.cluster:
                return _Prepared(self.cluster.encode(data), content, request.address, fresh=True)
            image = decode_image(data, max(self.encoder.side, SIDE))
            return _Prepared(
                None, content, request.address, self.encoder.prepare(image), thumbnail=make_thumbnail(image)
            )
        except UnreadableImage as error:
            return _Prepared(str(error))

    def _finish(self, batch: list[_Prepared]) -> list[np.ndarray | str]:
        # A copy of an image may have been encoded since this one was looked up.
        cached = self.cache.by_content
        batch = [item if item.pixels is None else item._replace(outcome=cached(item.content)) for item in batch]
        pixels = {item.content: item.pixels for item in batch if item.outcome is None and item.pixels is not None}
        vectors = dict(zip(pixels, self.encoder.encode(list(pixels.values())), strict=True)) if pixels else {}
        vectors |= {item.content: item.outcome for item in batch if item.fresh and isinstance(item.outcome, np.ndarray)}
        self.cache.put_thumbnails({item.content: item.thumbnail for item in batch if item.thumbnail})
        self.cache.put(vectors, [(item.address, item.content) for item in batch if item.address])
        return [vectors[item.content] if item.outcome is None else item.outcome for item in batch]
