"""The branch that the image-text encoder adds to an exported model, and whether a model needs it."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from rsel_backend.encoders.graphs.onnx_graph import Value
from rsel_backend.encoders.graphs.siglip_graph import siglip_features
from rsel_backend.encoders.pretrained.image_text import ImageTextEncoder
from rsel_backend.errors import InputError
from rsel_backend.jobs.encoding import Encoders, Fetch, Report, fetch_model
from rsel_backend.jobs.objective import winner
from rsel_backend.model.classifier import IMAGE_TEXT, LEAST_VALIDATED, Classifier, Features

ALL_GONE = "none of the labelled images can be read again: check that they are still there"
# The branch is left out only if the F1 that this loses, plus so many standard errors, is below this.
MOST_F1_LOST, N_STANDARD_ERRORS = 0.02, 1.0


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


def needs_branch(with_branch: Classifier, without: Classifier, features: Features, targets: np.ndarray) -> bool:
    """Compare two classifiers on the validation images. Too few images cannot show that the small one does."""
    if len(targets) < LEAST_VALIDATED or not (targets > 0).any():
        return True
    if with_branch.threshold is None:  # With one class for each image, F1 is the share that is right.
        targets = (targets > 0).astype(np.float32)
    full, small = (_f1_terms(each.chosen(features), targets) for each in (with_branch, without))
    return winner([1 - full, 1 - small - MOST_F1_LOST], N_STANDARD_ERRORS) == 0


def _f1_terms(chosen: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return a term for each image. Their mean is the F1 of all tags, and their variance is the delta method's."""
    chosen, truth = chosen & (targets >= 0), targets.clip(min=0)
    hits, sizes = 2 * (chosen * truth).sum(axis=1), (chosen + truth).sum(axis=1)
    f1 = hits.sum() / sizes.sum()
    return f1 + (hits - f1 * sizes) / sizes.mean()
