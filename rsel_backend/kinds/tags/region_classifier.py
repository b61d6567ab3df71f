"""The image-text branch of a model for tags. It looks for each tag in an image's regions, as the pre-labels do."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from rsel_backend.core.tags.base_models import SOFTNESS, Source, best_regions, fit_bias, fit_regions
from rsel_backend.core.tags.model import NAME_SLOPE
from rsel_backend.encoders.graphs.onnx_graph import Value, op, unit_rows
from rsel_backend.encoders.graphs.siglip_graph import siglip_features
from rsel_backend.jobs.encoding import fetch_model
from rsel_backend.kinds.tags.regions import WHOLE_SHARE, RegionReader
from rsel_backend.model.classifier import IMAGE_TEXT, REGION_SCORES
from rsel_backend.model.image_text_branch import BranchInput, ImageTextBranch

MOST_TRAINING_IMAGES = 1_500


class RegionClassifier(NamedTuple):
    """Maps the results of a `RegionReader` to each tag's log odds."""

    slopes: np.ndarray  # (named, tags)
    weights: np.ndarray
    bias: np.ndarray

    @classmethod
    def fit(cls, slopes: np.ndarray, logits: np.ndarray, regions: np.ndarray, targets: np.ndarray) -> Self:
        source = Source(np.arange(len(targets)), targets.clip(min=0), targets >= 0)
        by_names, regions = logits @ slopes, regions.astype(np.float32)
        weights = fit_regions(regions, source, by_names + fit_bias(by_names, source))
        return cls(slopes, weights, fit_bias(by_names + best_regions(regions, weights), source))

    def __call__(self, logits: np.ndarray, regions: np.ndarray) -> np.ndarray:
        return logits @ self.slopes + best_regions(regions, self.weights) + self.bias

    def in_graph(self, reader: RegionReader, regions: Value) -> Value:
        """Compute the (1, tags) log odds from one image's regions, as `RegionReader.read` and a call do together."""
        table = regions @ (reader.directions.T @ self.slopes)
        by_names = WHOLE_SHARE * table[:1] + (1 - WHOLE_SHARE) * op("ReduceMax", table[1:], [0])
        scores = unit_rows((regions - reader.centre) @ reader.projection) @ (self.weights / SOFTNESS)
        return by_names + SOFTNESS * op("ReduceLogSumExp", scores, [0]) + self.bias


def region_branch(tags: Sequence[str], words: Mapping[str, str | None], given: BranchInput) -> ImageTextBranch:
    encoders, encoder = given.encoders, given.encoders.regions
    assert encoder is not None
    contents, folder = given.embed_missing(encoder), fetch_model(encoder)
    reader = RegionReader.fit(encoders, contents, words, given.report)
    wholes, logits, regions = reader.read(encoders, contents, given.report)
    row_of = {content: row for row, content in enumerate(contents)}
    rows = [row_of[content] for content in given.targets if content in row_of][:MOST_TRAINING_IMAGES]
    slopes = NAME_SLOPE * (np.array(reader.named, object)[:, None] == np.array(tags, object)).astype(np.float32)
    targets = np.stack([given.targets[contents[row]] for row in rows])
    classifier = encoders.executor.run(RegionClassifier.fit, slopes, logits[rows], regions[rows], targets)

    def in_graph(image: Value) -> dict[str, Value]:
        embedded = siglip_features(folder, image, by_region=True)
        return {IMAGE_TEXT: embedded[:1], REGION_SCORES: classifier.in_graph(reader, embedded)}

    return ImageTextBranch(contents, {IMAGE_TEXT: wholes, REGION_SCORES: classifier(logits, regions)}, in_graph)
