"""Embed many images: fetch and decode in threads while the encoder works, and never embed one twice."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rsel_backend.encoders.cache import FeatureCache, digest
from rsel_backend.encoders.cluster import Cluster
from rsel_backend.encoders.encoder import Encoder, Prepared
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.encoders.units import WHOLE_IMAGE, Units
from rsel_backend.errors import UnreadableImage
from rsel_backend.media.decoding import decode_image
from rsel_backend.media.sources import ImageKey, ImageSource, as_sources, key_of, reader
from rsel_backend.media.thumbnails import SIDE, make_thumbnail
from rsel_backend.progress import Bar

BATCH_SIZE = 32
# There are more threads than cores, because fetching mostly waits.
N_THREADS = min(32, 2 + (os.cpu_count() or 2))


@dataclass(frozen=True)
class Embedded:
    """An image is known by its path as it was given or, if it is in memory, by its place in the list."""

    features: np.ndarray
    """An (n, d) float32 array, with a row for each image that was read."""
    paths: list[ImageKey]
    """The n images that were read, in the order given."""
    failures: dict[ImageKey, str]
    """The other images, each with the reason."""


def embed_images(
    paths: Iterable[ImageSource],
    *,
    encoder: str | None = None,
    cache: bool = True,
    progress: bool = True,
    ray: str | None = None,
) -> Embedded:
    """Embed images with the first encoder. An image that cannot be read does not stop the rest.

    Args:
        paths: Paths of image files, PIL images, or uint8 arrays in RGB order.
        encoder: The encoder to use, in place of `RSEL_ENCODER`.
        cache: Whether features are kept under `RSEL_DATA_DIR`, by the image's content.
        progress: Whether to show a progress bar.
        ray: The address of a Ray cluster to do the work, in place of `RSEL_RAY_ADDRESS`.
    """
    sources, settings = as_sources(paths, "embed_images"), MediaSettings()
    settings.encoder, settings.ray_address = encoder or settings.encoder, ray or settings.ray_address
    outcomes = embed_all([reader(each) for each in sources], settings, cache=cache, progress=progress)
    keyed = [(key_of(source, place), outcomes[place]) for place, source in enumerate(sources)]
    vectors = [each for each in outcomes if not isinstance(each, str)]
    return Embedded(
        np.stack(vectors) if vectors else np.empty((0, 0), np.float32),
        [key for key, each in keyed if not isinstance(each, str)],
        {key: each for key, each in keyed if isinstance(each, str)},
    )


def embed_all(
    files: Sequence[Callable[[], bytes]], settings: MediaSettings, *, cache: bool = True, progress: bool = True
) -> list[np.ndarray | str]:
    """Each file's features, or the reason that it has none."""
    outcomes = []
    with (
        closing(Embedder.for_settings(settings, cache=cache)) as embedder,
        Bar("Embedding images", shown=progress) as bar,
    ):
        bar.update(0, len(files))
        for outcome in embedder.embed(map(ImageRequest, files)):
            outcomes.append(outcome)
            bar.update(len(outcomes), len(files))
    return outcomes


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
