"""The functions that a detection job runs in the worker process, or on a cluster's nodes."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np
from joblib import cpu_count
from PIL import Image

from rsel_backend.core.boxes.regions import pooled, salient, shortened
from rsel_backend.detection.architecture import Architecture, Found
from rsel_backend.detection.examples import AUGMENTATIONS, Example
from rsel_backend.encoders.encoder import shared_encoder
from rsel_backend.encoders.pretrained.patch_store import PatchStore
from rsel_backend.encoders.pretrained.patches import PatchEncoder, PatchMap
from rsel_backend.errors import RselError, UnreadableImage
from rsel_backend.jobs.training import TrainingState
from rsel_backend.labels.masks import Mask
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
    architecture: Architecture = Architecture()

    def key(self, request: PatchRequest) -> str:
        side = self.architecture.pixels_per_patch
        return f"{self.model_key} {self.n_patches} {request.content.hex()} {request.augmentation} {side} pixels"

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
    masks: Sequence[Mask] = ()  # one for each detection, if the objects are masks


def store_patches(settings: PatchSettings, requests: Sequence[PatchRequest]) -> list[tuple[int, int] | None]:
    """Return each image's number of patches and of bytes, or None if it cannot be read."""
    return _for_each(settings, requests, lambda patches, _: (patches.n_patches, patches.n_bytes))


def detect(settings: PatchSettings, weights: bytes, requests: Sequence[PatchRequest]) -> list[RawDetections | None]:
    """With no `weights`, this finds only salient regions."""

    def in_image(patches: PatchMap, request: PatchRequest) -> RawDetections:
        found = settings.architecture.find(weights, request.only_head, patches) if weights else Found()
        regions, saliences = salient(features := shortened(patches.deep))
        rects, size = np.concatenate([found.rects, request.rects, regions]), tuple(patches.size.tolist())
        vectors = pooled(features, rects)
        return RawDetections(size, patches.n_bytes, rects, vectors, found.classes, found.scores, saliences, found.masks)

    return _for_each(settings, requests, in_image)


def train(settings: PatchSettings, examples: Sequence[tuple[PatchRequest, Example]]) -> Iterator[TrainingState]:
    maps = [patches for request, _ in examples if (patches := _patches(settings, request))]
    if len(maps) < len(examples):
        raise RselError("the labelled images' patches did not stay on disk: raise RSEL_PATCH_MEGABYTES.")
    return settings.architecture.train(maps, [example for _, example in examples])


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
    (rows, columns, _), side = patches.codes.shape, settings.architecture.pixels_per_patch
    pixels = image.resize((columns * side, rows * side), Image.Resampling.BICUBIC, reducing_gap=3)
    patches = patches._replace(pixels=np.asarray(pixels))
    if settings.store and request.keep:
        settings.store.put(settings.key(request), patches)
    return patches
