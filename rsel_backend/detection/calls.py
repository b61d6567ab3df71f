"""The functions that a detection job runs in the worker process, or on a cluster's nodes."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
from joblib import cpu_count

from rsel_backend.core.boxes.regions import pooled, salient, shortened
from rsel_backend.detection.examples import AUGMENTATIONS, Example
from rsel_backend.encoders.encoder import shared_encoder
from rsel_backend.encoders.pretrained.patch_store import PatchStore
from rsel_backend.encoders.pretrained.patches import PatchEncoder, PatchMap
from rsel_backend.errors import RselError, UnreadableImage
from rsel_backend.jobs.training import TrainingState
from rsel_backend.media.decoding import FULL_SIZE, decode_image

T = TypeVar("T")


class PatchRequest(NamedTuple):
    content: bytes
    augmentation: int = 0
    data: bytes | None = None  # the file, or None if its patches are in the store
    keep: bool = True  # whether to put its patches in the store
    only_head: int | None = None
    rects: np.ndarray = np.empty((0, 4))  # These get feature vectors, as the detections do.


class PatchSettings(NamedTuple):
    """How images are turned into patch features."""

    model: str
    model_key: str
    n_patches: int
    store: PatchStore | None  # A cluster's nodes have none.

    def key(self, request: PatchRequest) -> str:
        return f"{self.model_key} {self.n_patches} {request.content.hex()} {request.augmentation}"

    @property
    def encoder(self) -> PatchEncoder:
        return shared_encoder(PatchEncoder, self.model, self.store is None)


class RawDetections(NamedTuple):
    """What the detector finds in one image, before calibration."""

    size: tuple[int, int]
    n_bytes: int  # of the image's patches
    rects: np.ndarray  # first the detections, then those of the request, and then the salient regions
    vectors: np.ndarray  # one for each of `rects`
    classes: np.ndarray  # one for each detection
    scores: np.ndarray
    saliences: np.ndarray  # one for each salient region


def store_patches(settings: PatchSettings, requests: Sequence[PatchRequest]) -> list[tuple[int, int] | None]:
    """Return each image's number of patches and of bytes, or None if it cannot be read."""
    return _for_each(settings, requests, lambda patches, _: (patches.n_patches, patches.codes.nbytes))


def detect(settings: PatchSettings, weights: bytes, requests: Sequence[PatchRequest]) -> list[RawDetections | None]:
    """With no `weights`, this finds only salient regions."""

    def in_image(patches: PatchMap, request: PatchRequest) -> RawDetections:
        found, classes, scores = np.empty((0, 4)), np.empty(0, int), np.empty(0)
        if weights:
            found, classes, scores = _detector(weights, request.only_head).run(None, {"features": patches.features})
        regions, saliences = salient(features := shortened(patches.deep))
        rects, size = np.concatenate([found, request.rects, regions]), tuple(patches.size.tolist())
        return RawDetections(size, patches.codes.nbytes, rects, pooled(features, rects), classes, scores, saliences)

    return _for_each(settings, requests, in_image)


def train(settings: PatchSettings, examples: Sequence[tuple[PatchRequest, Example]]) -> Iterator[TrainingState]:
    from rsel_backend.detection.training import train_heads

    maps = [patches for request, _ in examples if (patches := _patches(settings, request))]
    if len(maps) < len(examples):
        raise RselError("the labelled images' patches did not stay on disk: raise RSEL_PATCH_MEGABYTES.")
    return train_heads(maps, [example for _, example in examples])


def _for_each(
    settings: PatchSettings, requests: Sequence[PatchRequest], work: Callable[[PatchMap, PatchRequest], T]
) -> list[T | None]:
    def one(request: PatchRequest) -> T | None:
        return work(patches, request) if (patches := _patches(settings, request)) else None

    if any(request.data for request in requests):
        settings.encoder.load()
    with ThreadPoolExecutor(cpu_count(), "rsel-detect") as pool:
        results = list(pool.map(one, requests))
    if settings.store and any(request.data and request.keep for request in requests):
        settings.store.trim()
    return results


def _patches(settings: PatchSettings, request: PatchRequest) -> PatchMap | None:
    if request.data is None:
        return settings.store.get(settings.key(request)) if settings.store else None
    try:
        image = decode_image(request.data, FULL_SIZE)
    except UnreadableImage:
        return None
    transpose, area, *_ = AUGMENTATIONS[request.augmentation]
    image = image if transpose is None else image.transpose(transpose)
    patches = settings.encoder.encode(image, settings.n_patches, area)
    if settings.store and request.keep:
        settings.store.put(settings.key(request), patches)
    return patches


@lru_cache(maxsize=6)  # Two projects can take turns, each with both heads together and each head alone.
def _detector(weights: bytes, only_head: int | None) -> Any:
    from rsel_backend.detection.graph import service_graph
    from rsel_backend.encoders.graphs.onnx_runtime import one_core_session

    return one_core_session(service_graph(weights, only_head))
