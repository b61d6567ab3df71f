"""Score the tags' names against the regions of images, and reduce the regions' features for learning from labels."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from rsel_backend.core.pool.geometry import normalise
from rsel_backend.encoders.cache import FeatureCache
from rsel_backend.encoders.pretrained.image_text import unpack_regions
from rsel_backend.jobs.encoding import Encoders, Report, batches
from rsel_backend.jobs.prompts import ANYTHING

WHOLE_SHARE = 1 / 3  # The whole image gives this share of a name's logit, and its best region gives the rest.
REGION_DIMENSIONS, SAMPLED_IMAGES, IMAGES_PER_CALL = 256, 600, 1_000


class RegionReader(NamedTuple):
    """It reads the regions' embeddings from the cache, so they must be there."""

    named: list[str]  # the tags whose name means something
    directions: np.ndarray  # (named, d)
    centre: np.ndarray
    projection: np.ndarray

    @classmethod
    def fit(
        cls, encoders: Encoders, contents: Sequence[bytes], words: Mapping[str, str | None], report: Report
    ) -> Self:
        """`contents` are sorted, which for digests is a random order."""
        assert encoders.regions is not None
        phrases = {name: phrase for name in sorted(words) if (phrase := words[name])}
        centre, projection = encoders.executor.run(
            _whitening, encoders.settings.data_dir, encoders.regions.key, tuple(contents[:SAMPLED_IMAGES])
        )
        directions = np.empty((0, len(centre)), np.float32)
        if phrases:
            texts = encoders.embed_phrases([*phrases.values(), *ANYTHING], partial(report, "Reading the tags' names"))
            directions = encoders.regions.sharpness * (texts[: len(phrases)] - texts.mean(axis=0))
        return cls(list(phrases), directions, centre, projection)

    def read(self, encoders: Encoders, contents: Sequence[bytes], report: Report) -> tuple[np.ndarray, ...]:
        """Return the whole images' features, the names' logits, and the regions' reduced features."""
        assert encoders.regions is not None
        work = partial(_read_some, self, encoders.settings.data_dir, encoders.regions.key)
        some = batches(contents, IMAGES_PER_CALL, partial(report, "Scoring the regions"))
        parts = [encoders.executor.run(work, batch) for batch in some]
        return tuple(map(np.concatenate, zip(*parts, strict=True)))


def _read_some(reader: RegionReader, data_dir: Path, key: str, contents: Sequence[bytes]) -> tuple[np.ndarray, ...]:
    regions = _regions(data_dir, key, contents)
    flat = regions.reshape(-1, regions.shape[2])
    table = (flat @ reader.directions.T).reshape(*regions.shape[:2], len(reader.named))
    logits = WHOLE_SHARE * table[:, 0] + (1 - WHOLE_SHARE) * table[:, 1:].max(axis=1)
    reduced = normalise((flat - reader.centre) @ reader.projection).astype(np.float16)
    return regions[:, 0].copy(), logits, reduced.reshape(*regions.shape[:2], -1)


@lru_cache(maxsize=2)
def _whitening(data_dir: Path, key: str, sample: tuple[bytes, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Whiten the features, or the differences between backgrounds would drown out those between small objects."""
    regions = _regions(data_dir, key, sample)
    flat = regions.reshape(-1, regions.shape[2])
    centred = flat - (centre := flat.mean(axis=0))
    sizes, axes = np.linalg.eigh((centred.T @ centred).astype(np.float64))
    scales = np.maximum(sizes[-REGION_DIMENSIONS:], 1e-4 * sizes[-1] + 1e-12) ** -0.5
    return centre, (axes[:, -REGION_DIMENSIONS:] * scales).astype(np.float32)


def _regions(data_dir: Path, key: str, contents: Sequence[bytes]) -> np.ndarray:
    with FeatureCache(data_dir, key) as cache:
        return unpack_regions(cache.all_of(contents))
