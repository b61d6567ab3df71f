"""The segmenter, as the detector's job trains, runs and exports it."""

from collections.abc import Iterator, Sequence

from rsel_backend.core.boxes.calibration import Calibration
from rsel_backend.detection.architecture import Architecture, Found
from rsel_backend.detection.examples import Example
from rsel_backend.encoders.pretrained.patches import PatchEncoder, PatchMap
from rsel_backend.jobs.training import TrainingState
from rsel_backend.labels.masks import MaskedObjects, numbered_masks
from rsel_backend.segmentation.targets import PIXELS


class Segmenter(Architecture):
    answer = MaskedObjects
    key = "segmenter"
    pixels_per_patch = PIXELS
    augmented_patches = 60_000  # Two cores embed these in about a minute.

    def train(self, maps: Sequence[PatchMap], examples: Sequence[Example]) -> Iterator[TrainingState]:
        from rsel_backend.segmentation.training import train_heads

        return train_heads(maps, examples, self.find)

    def find(self, weights: bytes, only_head: int | None, patches: PatchMap) -> Found:
        given = {"features": patches.features, "pixels": patches.pixels, "sides": patches.size[::-1].astype("int64")}
        rects, classes, scores, numbers = self.session(weights, only_head).run(None, given)
        return Found(rects, classes, scores, [mask for _, mask in numbered_masks(numbers, numbers.shape[::-1])])

    def service_graph(self, weights: bytes, only_head: int | None) -> bytes:
        from rsel_backend.segmentation.graph import service_graph

        return service_graph(weights, only_head)

    def graph(
        self, encoder: PatchEncoder, n_patches: int, weights: bytes, calibration: Calibration, codes: Sequence[int]
    ) -> bytes:
        from rsel_backend.segmentation.graph import segmenter_graph

        return segmenter_graph(encoder, n_patches, weights, calibration, codes)
