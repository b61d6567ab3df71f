"""The best model for tags looks for each in the regions of an image, as the pre-labels do."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from rsel_backend.core.tags.base_models import SOFTNESS, Source, best_regions, fit_bias, fit_regions
from rsel_backend.core.tags.model import NAME_SLOPE
from rsel_backend.encoders.graphs.onnx_graph import Nodes
from rsel_backend.encoders.pretrained.regions import N_REGIONS
from rsel_backend.jobs.encoding import fetch_model
from rsel_backend.kinds.tags.regions import WHOLE_SHARE, RegionReader
from rsel_backend.model.image_text_branch import BranchInput, ImageTextBranch

MOST_TAUGHT = 1_500


class RegionClassifier(NamedTuple):
    """From what a `RegionReader` reads to each tag's log odds."""

    slopes: np.ndarray  # (named, tags)
    weights: np.ndarray
    bias: np.ndarray

    @classmethod
    def fit(cls, slopes: np.ndarray, logits: np.ndarray, regions: np.ndarray, wanted: np.ndarray) -> Self:
        source = Source(np.arange(len(wanted)), wanted.clip(min=0), wanted >= 0)
        by_names, regions = logits @ slopes, regions.astype(np.float32)
        weights = fit_regions(regions, source, by_names + fit_bias(by_names, source))
        return cls(slopes, weights, fit_bias(by_names + best_regions(regions, weights), source))

    def __call__(self, logits: np.ndarray, regions: np.ndarray) -> np.ndarray:
        return logits @ self.slopes + best_regions(regions, self.weights) + self.bias

    def in_graph(self, graph: Nodes, reader: RegionReader, regions: str) -> str:
        """From an image's regions, as they are in the cache, to (1, tags)."""
        table = graph.op("MatMul", regions, reader.directions.T @ self.slopes)
        best = graph.op("ReduceMax", graph.part(table, 0, 1, 1 + N_REGIONS), [0])
        by_names = graph.op("Mul", graph.part(table, 0, 0, 1), WHOLE_SHARE), graph.op("Mul", best, 1 - WHOLE_SHARE)
        reduced = graph.op("MatMul", graph.op("Sub", regions, reader.centre), reader.projection)
        scores = graph.op("MatMul", graph.op("LpNormalization", reduced, axis=1), self.weights / SOFTNESS)
        by_labels = graph.op("Mul", graph.op("ReduceLogSumExp", scores, [0]), SOFTNESS)
        return graph.op("Sum", *by_names, by_labels, self.bias[None])


def region_branch(tags: Sequence[str], words: Mapping[str, str | None], shown: BranchInput) -> ImageTextBranch:
    encoders, encoder = shown.encoders, shown.encoders.regions
    assert encoder is not None
    contents = shown.embed_missing(encoder)
    reader = RegionReader.fit(encoders, contents, words, shown.report)
    wholes, logits, regions = reader.read(encoders, contents, shown.report)
    rows = {content: row for row, content in enumerate(contents)}
    taught = [rows[content] for content in shown.taught if content in rows][:MOST_TAUGHT]
    slopes = NAME_SLOPE * np.array([name == tag for name in reader.named for tag in tags], np.float32)
    wanted = np.stack([shown.taught[contents[row]] for row in taught])
    voice = encoders.executor.run(
        RegionClassifier.fit, slopes.reshape(-1, len(tags)), logits[taught], regions[taught], wanted
    )
    sights = {"second": shown.by_view(contents, wholes), "regional": shown.by_view(contents, voice(logits, regions))}
    return ImageTextBranch(sights, partial(_in_graph, fetch_model(encoder), reader, voice))


def _in_graph(folder: Path, reader: RegionReader, voice: RegionClassifier, graph: Nodes, image: str) -> dict[str, str]:
    from rsel_backend.encoders.graphs.region_graph import siglip_regions

    regions = siglip_regions(folder, graph, image)
    return {"second": graph.part(regions, 0, 0, 1), "regional": voice.in_graph(graph, reader, regions)}
