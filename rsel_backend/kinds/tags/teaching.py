"""Better views for tags: regions, the tags' names looked for in each, and an encoder tuned on patches."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rsel_backend.core.learn.names import Names
from rsel_backend.core.overlay import side_by_side
from rsel_backend.core.pool.geometry import normalise
from rsel_backend.core.tags.model import Sight, losses, untuned_odds, with_tuned
from rsel_backend.core.tags.tagging import Tagging
from rsel_backend.core.tags.witnesses import Source
from rsel_backend.media.cache import FeatureCache
from rsel_backend.media.image_text import ImageTextEncoder
from rsel_backend.media.regions import unpack_regions
from rsel_backend.views.encoding import Encoders, Report
from rsel_backend.views.jobs import School
from rsel_backend.views.judge import leader
from rsel_backend.views.teaching import TUNED, Judge, Meaning

if TYPE_CHECKING:
    from rsel_backend.media.tuning import Top, Tuner

# Some regions are like any text at all. So a name is measured against these and the other names.
ANYTHING = (
    *("an object", "a thing", "an animal", "a plant", "a building", "a tool", "a machine", "a landscape"),
    *("food", "furniture", "clothes", "a vehicle", "a wall", "the ground", "the sky", "a pattern"),
)
WHOLE_SHARE = 1 / 3  # of a name's logit; the rest is its best region's
REGION_DIMENSIONS, SAMPLED_IMAGES, IMAGES_PER_CALL = 256, 600, 1_000


def tag_school() -> "tuple[type[Top], type[Tuner]]":
    from rsel_backend.media.tag_tuning import TagTop, TagTuner

    return TagTop, TagTuner


class SeveralTags(NamedTuple):
    tags: Sequence[str]
    taught: Callable[[str], Tagging] = Tagging.of

    @property
    def school(self) -> School:
        return tag_school

    def encoder(self, encoders: Encoders) -> ImageTextEncoder | None:
        return encoders.regions

    def read(
        self, encoders: Encoders, contents: list[bytes], words: Mapping[str, str | None], listed: bool, report: Report
    ) -> Meaning:
        assert encoders.regions is not None
        phrases = {name: phrase for name in sorted(words) if (phrase := words[name])}
        directions = None
        if phrases:
            meanings = encoders.meanings([*phrases.values(), *ANYTHING], partial(report, "Reading the tags' names"))
            directions = encoders.regions.sharpness * (meanings[: len(phrases)] - meanings.mean(axis=0))
        # A digest's order is a random one.
        work = partial(_read_some, encoders.settings.data_dir, encoders.regions.key, tuple(contents[:SAMPLED_IMAGES]))
        parts = []
        for start in range(0, len(contents), IMAGES_PER_CALL):
            report("Looking at the regions", start, len(contents))
            parts.append(encoders.workshop.run(work, contents[start : start + IMAGES_PER_CALL], directions))
        report("Looking at the regions", len(contents), len(contents))
        wholes, logits, regions = map(np.concatenate, zip(*parts, strict=True))
        return Meaning(wholes, Names(list(phrases), logits, len(words), listed) if phrases else None, regions)

    def targets(self, labels: Sequence[str]) -> np.ndarray:
        table = [
            [-1 if name in each.unknown else name in each.ticked for name in self.tags]
            for each in map(self.taught, labels)
        ]
        return np.array(table, np.int8)

    def blends(self, untuned: list[str]) -> tuple[list[list[str]], list[list[str]]]:
        """The model weighs the untuned views for itself."""
        return [untuned], [[*untuned, TUNED]]

    def judge(self, labels: Mapping[int, str], meaning: Meaning | None) -> Judge:
        rows, targets = np.array(list(labels)), self.targets(list(labels.values()))
        names, regions = np.full(targets.shape, np.nan, np.float32), None
        if meaning and meaning.regions is not None:
            regions = meaning.regions[rows]
            for place, name in enumerate(meaning.names.classes if meaning.names else ()):
                assert meaning.names is not None
                names[:, self.tags.index(name)] = meaning.names.logits[rows, place]
        return partial(_best_blend, rows, targets, names, regions, 1 + (meaning is not None))


def _best_blend(
    rows: np.ndarray,
    targets: np.ndarray,
    names: np.ndarray,
    regions: np.ndarray | None,
    n_untuned: int,
    blends: Sequence[Sequence[np.ndarray]],
    trained: np.ndarray,
    least_lead: float,
) -> int:
    """The blends differ only in their tuned view."""
    source = Source(np.arange(len(rows)), targets > 0, targets >= 0)
    sight = Sight([side_by_side([view])[rows] for view in blends[0][:n_untuned]], names, regions, None, trained[rows])
    odds, table = untuned_odds(sight, source), []
    for blend in blends:
        tuned = side_by_side(blend[n_untuned:])[rows] if blend[n_untuned:] else None
        own = odds if tuned is None else with_tuned(odds, sight._replace(tuned=tuned), source)
        table.append(losses(own, source.part(~trained[rows])))
    return leader(table, least_lead)


def _read_some(
    data_dir: Path, key: str, sample: tuple[bytes, ...], contents: Sequence[bytes], directions: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    regions, (centre, projection) = _regions(data_dir, key, contents), _whitening(data_dir, key, sample)
    flat, logits = regions.reshape(-1, regions.shape[2]), np.empty((len(regions), 0), np.float32)
    if directions is not None:
        table = (flat @ directions.T).reshape(*regions.shape[:2], -1)
        logits = WHOLE_SHARE * table[:, 0] + (1 - WHOLE_SHARE) * table[:, 1:].max(axis=1)
    reduced = normalise((flat - centre) @ projection).astype(np.float16)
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
