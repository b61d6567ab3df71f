"""What a survey runs in the workshop, or on a cluster's nodes. Models stay loaded from one call to the next."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np
from joblib import cpu_count
from PIL.Image import Transpose

from rsel_backend.core.boxes.geometry import distinct
from rsel_backend.core.boxes.regions import pooled, salient, shortened
from rsel_backend.device import device, or_cpu
from rsel_backend.encoders.pretrained.patch_store import PatchStore
from rsel_backend.encoders.pretrained.patches import PatchEncoder, PatchMap
from rsel_backend.errors import RselError, UnreadableImage
from rsel_backend.labels.objects import MAX_BOXES
from rsel_backend.media.decoding import decode_image

if TYPE_CHECKING:
    from rsel_backend.detection.network import Detector
    from rsel_backend.detection.training import Training

STEPS_PER_CALL = 50
SAME_PEAK = 0.45


class Augmentation(NamedTuple):
    """A view of an image. Its size varies too, so that objects fall on the patches in another way."""

    transpose: Transpose | None
    area: float
    swaps: bool  # x and y
    mirrors: tuple[bool, bool]  # and then, each of them

    @property
    def is_upright(self) -> bool:
        return not self.swaps and not self.mirrors[1]

    def of(self, rects: np.ndarray) -> np.ndarray:
        corners = rects.reshape(-1, 2, 2)[..., :: -1 if self.swaps else 1]
        return np.sort(np.where(self.mirrors, 1 - corners, corners), axis=1).reshape(-1, 4)


AUGMENTATIONS = (
    Augmentation(None, 1, False, (False, False)),
    Augmentation(Transpose.FLIP_LEFT_RIGHT, 0.82, False, (True, False)),
    Augmentation(Transpose.ROTATE_90, 0.74, True, (False, True)),
    Augmentation(Transpose.TRANSVERSE, 1, True, (True, True)),
    Augmentation(Transpose.ROTATE_180, 0.78, False, (True, True)),
    Augmentation(Transpose.TRANSPOSE, 0.82, True, (False, False)),
    Augmentation(Transpose.FLIP_TOP_BOTTOM, 1, False, (False, True)),
    Augmentation(Transpose.ROTATE_270, 0.78, True, (True, False)),
)


class PatchSettings(NamedTuple):
    """How images become patches."""

    model: str
    model_key: str
    n_patches: int
    store: PatchStore | None  # None on a node

    def key(self, content: bytes, turn: int) -> str:
        return f"{self.model_key} {self.n_patches} {content.hex()} {turn}"


class PatchRequest(NamedTuple):
    content: bytes
    turn: int = 0
    data: bytes | None = None  # None if its patches are in the store
    keep: bool = True  # them there
    only: int | None = None  # the one head to ask
    rects: np.ndarray = np.empty((0, 4))  # to describe, beside what is found


class RawDetections(NamedTuple):
    size: tuple[int, int]
    n_bytes: int  # of its patches
    rects: np.ndarray  # of the detections, of the shot, and of the salient regions
    vectors: np.ndarray  # for each of those
    classes: np.ndarray  # of the detections
    scores: np.ndarray
    strengths: np.ndarray  # of the salient regions


T = TypeVar("T")
_trainings: dict[str, Callable[[str], "Training"]] = {}


def keep_patches(lens: PatchSettings, shots: Sequence[PatchRequest]) -> list[tuple[int, int]]:
    """How many each has, and their bytes; none for a file that cannot be read."""
    return [each or (0, 0) for each in _for_each(lens, shots, lambda found, _: (found.n_patches, found.codes.nbytes))]


def look(lens: PatchSettings, weights: bytes | None, shots: Sequence[PatchRequest]) -> list[RawDetections | None]:
    def at(patches: PatchMap, shot: PatchRequest) -> RawDetections:
        rects, classes, scores = np.empty((0, 4)), np.empty(0, int), np.empty(0)
        if weights:
            found = or_cpu(lambda: _detector(weights, device()).detect(patches, MAX_BOXES, shot.only))
            rows = distinct(found.rects, found.scores, SAME_PEAK)
            rects, classes, scores = (each[rows] for each in found)
        plain, strengths = salient(short := shortened(patches.deep))
        rects, (width, height) = np.concatenate([rects, shot.rects, plain]), patches.size.tolist()
        return RawDetections(
            (width, height), patches.codes.nbytes, rects, pooled(short, rects), classes, scores, strengths
        )

    return _for_each(lens, shots, at)


def start_training(name: str, lens: PatchSettings, views: Sequence[tuple[PatchRequest, tuple]]) -> None:
    """Each view comes with the fields of its `Example`, since that class would load torch in the caller."""

    @lru_cache(maxsize=1)  # by device, so that it starts again on the CPU if the GPU fails
    def training(where: str) -> "Training":
        from rsel_backend.detection.training import Example, Training

        maps = [each for shot, _ in views if (each := _patches(lens, shot))]
        if len(maps) < len(views):
            raise RselError("the labelled images' patches did not stay on disk: raise RSEL_PATCH_MEGABYTES.")
        return Training(maps, [Example._make(fields) for _, fields in views], where)

    _trainings[name] = training


def train_some(name: str) -> tuple[int, int, bytes | None]:
    """The steps done, of how many, and after the last the weights."""

    def advance() -> tuple[int, int, bytes | None]:
        if name not in _trainings:
            raise RselError("the process that did the work has stopped.")
        (training := _trainings[name](device())).advance(STEPS_PER_CALL)
        if is_done := training.n_done == training.n_steps:
            del _trainings[name]
        return training.n_done, training.n_steps, training.weights if is_done else None

    return or_cpu(advance)


def _for_each(
    lens: PatchSettings, shots: Sequence[PatchRequest], work: Callable[[PatchMap, PatchRequest], T]
) -> list[T | None]:
    def one(shot: PatchRequest) -> T | None:
        return work(patches, shot) if (patches := _patches(lens, shot)) else None

    if any(shot.data for shot in shots):
        _encoder(lens.model, lens.store is None).load()
    with ThreadPoolExecutor(cpu_count(), "rsel-look") as pool:
        results = list(pool.map(one, shots))
    if lens.store and any(shot.data and shot.keep for shot in shots):
        lens.store.trim()
    return results


def _patches(lens: PatchSettings, shot: PatchRequest) -> PatchMap | None:
    key, turn = lens.key(shot.content, shot.turn), AUGMENTATIONS[shot.turn]
    if shot.data is None:
        return lens.store.get(key) if lens.store else None
    try:
        image = decode_image(shot.data, 2**15)
    except UnreadableImage:
        return None
    image = image if turn.transpose is None else image.transpose(turn.transpose)
    patches = _encoder(lens.model, lens.store is None).encode(image, lens.n_patches, turn.area)
    if lens.store and shot.keep:
        lens.store.put(key, patches)
    return patches


@cache
def _encoder(model: str, portable: bool) -> PatchEncoder:
    return PatchEncoder(model, portable=portable)


@lru_cache(maxsize=2)
def _detector(weights: bytes, where: str) -> "Detector":
    from rsel_backend.detection.network import Detector

    return Detector(weights, where)
