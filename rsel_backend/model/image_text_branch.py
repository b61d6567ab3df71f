"""The branch that the image-text encoder adds to a model that is trained with `--best`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from rsel_backend.encoders.graphs.onnx_graph import Value
from rsel_backend.encoders.graphs.siglip_graph import siglip_features
from rsel_backend.encoders.pretrained.image_text import ImageTextEncoder
from rsel_backend.errors import InputError
from rsel_backend.jobs.encoding import Encoders, Fetch, Report, fetch_model
from rsel_backend.model.classifier import IMAGE_TEXT, Features

ALL_GONE = "none of the labelled images can be read again: check that they are still there"


class ImageTextBranch(NamedTuple):
    contents: list[bytes]
    features: Features  # with a row for each of `contents`
    in_graph: Callable[[Value], dict[str, Value]]  # It computes the same features from an image.


class BranchInput(NamedTuple):
    encoders: Encoders
    files: Mapping[bytes, Fetch]
    targets: Mapping[bytes, np.ndarray]  # of the training images, with rare classes early
    report: Report

    def embed_missing(self, encoder: ImageTextEncoder) -> list[bytes]:
        """Return the sorted contents whose embeddings are then in the cache."""
        report = partial(self.report, "Embedding with the image-text model")
        if (embedded := self.encoders.embed_missing(encoder, self.files, report)).isdisjoint(self.targets):
            raise InputError(ALL_GONE)
        return sorted(embedded)


def whole_image_branch(given: BranchInput) -> ImageTextBranch:
    encoder = given.encoders.image_text
    assert encoder is not None
    contents, folder = given.embed_missing(encoder), fetch_model(encoder)
    with given.encoders.cache(encoder.key) as cache:
        features = {IMAGE_TEXT: np.stack(cache.all_of(contents))}
    return ImageTextBranch(contents, features, lambda image: {IMAGE_TEXT: siglip_features(folder, image)})
