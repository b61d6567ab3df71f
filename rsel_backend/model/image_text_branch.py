"""What the image-text encoder adds to a model that is made with `--best`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rsel_backend.encoders.graphs.onnx_graph import Nodes
from rsel_backend.encoders.pretrained.image_text import ImageTextEncoder
from rsel_backend.errors import InputError
from rsel_backend.jobs.encoding import Encoders, Fetch, Report, fetch_model

ALL_GONE = "none of the labelled images can be read again: check that they are still there"


class ImageTextBranch(NamedTuple):
    """Both give entries of `Sights`, by name."""

    sights: Mapping[str, np.ndarray]  # a row for each view
    in_graph: Callable[[Nodes, str], Mapping[str, str]]  # from an image


class BranchInput(NamedTuple):
    encoders: Encoders
    files: Mapping[bytes, Fetch]
    views: Sequence[bytes]  # the content of each
    taught: Mapping[bytes, np.ndarray]  # the chance of each class, or -1. Rare classes come early.
    report: Report

    def embed_missing(self, encoder: ImageTextEncoder) -> list[bytes]:
        """The contents that it has encoded, sorted. A file may be gone."""
        files = {content: self.files[content] for content in self.views}
        covered = self.encoders.embed_missing(
            encoder, files, partial(self.report, "Embedding with the image-text model")
        )
        if covered.isdisjoint(self.taught):
            raise InputError(ALL_GONE)
        return sorted(covered)

    def by_view(self, contents: Sequence[bytes], table: np.ndarray) -> np.ndarray:
        """A view whose file is gone gets the mean."""
        rows = {content: row for row, content in enumerate(contents)}
        return np.vstack([table, table.mean(axis=0)])[[rows.get(content, -1) for content in self.views]]


def whole_image_branch(shown: BranchInput) -> ImageTextBranch:
    from rsel_backend.encoders.graphs.siglip_graph import siglip_features

    encoder = shown.encoders.image_text
    assert encoder is not None
    contents, folder = shown.embed_missing(encoder), fetch_model(encoder)
    with shown.encoders.cache(encoder.key) as cache:
        features = shown.by_view(contents, np.stack(cache.all_of(contents)))
    return ImageTextBranch({"second": features}, lambda graph, image: {"second": siglip_features(folder, graph, image)})
