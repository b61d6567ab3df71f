"""The network that finds objects: how it is trained, run and exported. Its methods load torch and ONNX when called."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np

from rsel_backend.core.boxes.calibration import Calibration
from rsel_backend.detection.examples import PIXELS, Example
from rsel_backend.encoders.pretrained.patches import PatchEncoder, PatchMap
from rsel_backend.jobs.training import TrainingState
from rsel_backend.labels.masks import Mask
from rsel_backend.labels.objects import Objects


class Found(NamedTuple):
    """One image's objects, with uncalibrated scores."""

    rects: np.ndarray = np.empty((0, 4))
    classes: np.ndarray = np.empty(0, int)
    scores: np.ndarray = np.empty(0)
    masks: Sequence[Mask] = ()


@dataclass(frozen=True)
class Architecture:
    """This one finds boxes. A subclass finds another shape."""

    answer: ClassVar[type[Objects]] = Objects
    key: ClassVar[str] = "detector"
    """What tells its stored weights from those of another."""
    pixels_per_patch: ClassVar[int] = PIXELS
    """It looks at so many along each side of a patch, as well as at the features."""
    augmented_patches: ClassVar[int | None] = None
    """Once its training set has this many patches, no more augmented images join it."""

    def train(self, maps: Sequence[PatchMap], examples: Sequence[Example]) -> Iterator[TrainingState]:
        from rsel_backend.detection.training import train_heads

        return train_heads(maps, examples)

    def find(self, weights: bytes, only_head: int | None, patches: PatchMap) -> Found:
        given = {"features": patches.features, "pixels": patches.pixels}
        return Found(*self.session(weights, only_head).run(None, given))

    def service_graph(self, weights: bytes, only_head: int | None) -> bytes:
        from rsel_backend.detection.graph import service_graph

        return service_graph(weights, only_head)

    def graph(
        self, encoder: PatchEncoder, n_patches: int, weights: bytes, calibration: Calibration, codes: Sequence[int]
    ) -> bytes:
        """The exported model. `codes` maps the detector's classes to the model's."""
        from rsel_backend.detection.graph import detector_graph

        return detector_graph(encoder, n_patches, weights, calibration, codes)

    def session(self, weights: bytes, only_head: int | None) -> Any:
        return _session(self, weights, only_head)


@lru_cache(maxsize=6)  # Two projects can take turns, each with both heads together and each head alone.
def _session(architecture: Architecture, weights: bytes, only_head: int | None) -> Any:
    from rsel_backend.encoders.graphs.onnx_runtime import one_core_session

    return one_core_session(architecture.service_graph(weights, only_head))
