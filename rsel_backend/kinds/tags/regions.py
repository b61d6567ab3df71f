"""Look for the tags' names in the regions of images, and reduce the regions for the labels to learn from."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from rsel_backend.core.pool.geometry import normalise
from rsel_backend.encoders.cache import FeatureCache
from rsel_backend.encoders.pretrained.regions import unpack_regions
from rsel_backend.jobs.encoding import Encoders, Report

# Some regions are like any text at all. So a name is measured against these and the other names.
ANYTHING = (
    *("an object", "a thing", "an animal", "a plant", "a building", "a tool", "a machine", "a landscape"),
    *("food", "furniture", "clothes", "a vehicle", "a wall", "the ground", "the sky", "a pattern"),
)
WHOLE_SHARE = 1 / 3  # of a name's logit; the rest is its best region's
REGION_DIMENSIONS, SAMPLED_IMAGES, IMAGES_PER_CALL = 256, 600, 1_000


class RegionReader(NamedTuple):
    """The regions of the images that it is given must be in the cache."""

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
            meanings = encoders.embed_phrases(
                [*phrases.values(), *ANYTHING], partial(report, "Reading the tags' names")
            )
            directions = encoders.regions.sharpness * (meanings[: len(phrases)] - meanings.mean(axis=0))
        return cls(list(phrases), directions, centre, projection)

    def read(self, encoders: Encoders, contents: Sequence[bytes], report: Report) -> tuple[np.ndarray, ...]:
        """The whole images' features, the names' logits, and the reduced regions."""
        assert encoders.regions is not None
        work, parts = partial(_read_some, self, encoders.settings.data_dir, encoders.regions.key), []
        for start in range(0, len(contents), IMAGES_PER_CALL):
            report("Looking at the regions", start, len(contents))
            parts.append(encoders.executor.run(work, contents[start : start + IMAGES_PER_CALL]))
        report("Looking at the regions", len(contents), len(contents))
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
    """Most regions are of backgrounds, whose differences would drown those of small things."""
    regions = _regions(data_dir, key, sample)
    flat = regions.reshape(-1, regions.shape[2])
    centred = flat - (centre := flat.mean(axis=0))
    sizes, axes = np.linalg.eigh((centred.T @ centred).astype(np.float64))
    scales = np.maximum(sizes[-REGION_DIMENSIONS:], 1e-4 * sizes[-1] + 1e-12) ** -0.5
    return centre, (axes[:, -REGION_DIMENSIONS:] * scales).astype(np.float32)


def _regions(data_dir: Path, key: str, contents: Sequence[bytes]) -> np.ndarray:
    with closing(FeatureCache(data_dir, key)) as cache:
        return unpack_regions(cache.all_of(contents))
