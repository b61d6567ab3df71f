"""The student: a DINOv2 whose last layers learn from labels and pre-labels. Projects and exports train it alike."""

from collections.abc import Iterator, Mapping, Sequence, Set
from copy import copy
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from rsel_backend.encoders.cache import FeatureCache
from rsel_backend.encoders.pretrained.frozen_layers import SIDE
from rsel_backend.errors import RselError
from rsel_backend.jobs import tuning_calls
from rsel_backend.jobs.encoding import Encoders, Fetch, Report, batches, fetch_model, rows_or_mean
from rsel_backend.jobs.objective import held_out_losses, winner
from rsel_backend.jobs.training import run_training
from rsel_backend.jobs.tuning_calls import Backbone, CachedTokens, Crop, Schedule, TunerFactory
from rsel_backend.labels.answer import Answer

RESOLUTIONS = (SIDE, 196, 280)
# Time and disk grow with the pixels, so the loss must fall by this share for each `SIDE` squared that is added, and by
# so many standard errors. That also keeps out the small gain that any other view has on picks, which are the images
# that the view in use finds hard.
LEAST_GAIN, LEAD_TO_ENLARGE = 0.08, 1.5
LEAST_JUDGED, MOST_JUDGED = 80, 400  # labels
CROPS_PER_CALL = 64
ALL_GONE = "none of the images can be fetched again."


def tuned_key(version: str) -> str:
    return f"tuned {version}"


class Student:
    """Its first layers stay frozen, and their tokens for each crop are kept in the feature cache."""

    def __init__(
        self,
        encoders: Encoders,
        factory: TunerFactory,
        files: Mapping[bytes, Fetch],
        report: Report,
        resolution: int = SIDE,
        *,
        portable: bool = False,
    ) -> None:
        """The frozen layers of a `portable` one stay on the CPU, and give the tokens that an exported model gets."""
        self._encoders, self._files, self._report = encoders, files, report
        fetch_model(frozen := encoders.frozen_layers)  # A first download settles the revision.
        self.backbone = Backbone(
            factory, frozen.pinned, resolution, encoders.settings.data_dir, portable or frozen.portable
        )

    def at(self, resolution: int) -> Self:
        other = copy(self)
        other.backbone = self.backbone._replace(resolution=resolution)
        return other

    def at_best_resolution(self, labels: Mapping[bytes, Answer], beside: Mapping[bytes, np.ndarray] = {}) -> Self:
        """Try higher ones with the untuned layers. A gain must hold `beside` another encoder's features."""
        contents, best = sorted(labels)[:MOST_JUDGED], self
        higher = [each for each in RESOLUTIONS if each > self.backbone.resolution]
        if len(contents) < LEAST_JUDGED or not higher:
            return best
        by_row, untrained = dict(enumerate(map(labels.__getitem__, contents))), np.zeros(len(contents), bool)
        others = [np.stack([beside[each] for each in contents])] if beside else []

        def losses_of(student: Self) -> np.ndarray:
            own = student.embed(contents, None, "Choosing the resolution")
            return self._encoders.executor.run(held_out_losses, by_row, None, [own, *others], untrained)

        lowest = losses_of(best)
        for resolution in higher:
            found, added = losses_of(larger := self.at(resolution)), resolution**2 - best.backbone.resolution**2
            is_worth_it = found.mean() < (1 - LEAST_GAIN * added / SIDE**2) * lowest.mean()
            if is_worth_it and winner([lowest, found], LEAD_TO_ENLARGE):
                best, lowest = larger, found
        return best

    def crops(self, contents: Sequence[bytes], n_each: int, step: str) -> list[Crop]:
        """Prepare each image whole, and then in random crops. Those whose file is gone are left out."""
        files, found = {content: self._files[content] for content in contents}, list[Crop]()

        def report(number: int, n_done: int, n_missing: int) -> None:
            self._report(step, number * n_missing + n_done, n_each * n_missing)

        for number in range(n_each):
            covered = self._encoders.embed_missing(self.backbone.frozen(number), files, partial(report, number))
            found += [Crop(content, number) for content in contents if content in covered]
        return found

    def train(self, crops: Sequence[Crop], targets: np.ndarray, schedule: Schedule, name: str, step: str) -> bytes:
        """Return the last layers' weights. `targets` has an entry for each crop. `name` is as in `run_training`."""
        tune = partial(tuning_calls.tune, CachedTokens(self.backbone, crops), targets, schedule)
        return run_training(self._encoders.executor, name, tune, partial(self._report, step))

    def embed(self, contents: Sequence[bytes], weights: Path | None, step: str) -> np.ndarray:
        """With no `weights`, the last layers are the pretrained ones. An image whose file is gone gets the mean."""
        self.embed_missing(contents, weights, step)
        if not (found := self.cached(contents, weights)):
            raise RselError(ALL_GONE)
        return rows_or_mean(np.stack(list(found.values())), list(found), contents)

    def embed_missing(self, contents: Sequence[bytes], weights: Path | None, step: str) -> None:
        """Tokens are large, so only those of the first images stay in the cache, within the background's budget."""
        kept = set(contents[: max(self._encoders.settings.view_images, MOST_JUDGED)])
        with self._cache(weights) as cache:
            cached = cache.contents()
            missing = [content for content in contents if content not in cached]
            for tokens in filter(None, self._tokens(missing, kept, step)):
                packed = np.stack(list(tokens.values()))
                vectors = self._encoders.executor.run(tuning_calls.encode_tuned, self.backbone, packed, weights)
                cache.put(dict(zip(tokens, vectors, strict=True)))

    def cached(self, contents: Sequence[bytes], weights: Path | None) -> dict[bytes, np.ndarray]:
        with self._cache(weights) as cache:
            cached = cache.contents()
            known = [content for content in contents if content in cached]
            return dict(zip(known, cache.all_of(known), strict=True))

    def _tokens(self, contents: list[bytes], kept: Set[bytes], step: str) -> Iterator[dict[bytes, np.ndarray]]:
        """Yield whole images' tokens in batches. New ones are cached only for the images to be `kept`."""
        frozen = self.backbone.frozen()
        with self._encoders.cache(frozen.key) as cache:
            cached = cache.contents()
            old = [content for content in contents if content in cached]
            new = {content: self._files[content] for content in contents if content not in cached}

            def report(n_before: int, n_done: int, _: int) -> None:
                self._report(step, n_before + n_done, len(contents))

            for batch in batches(old, CROPS_PER_CALL, partial(report, 0)):
                yield dict(zip(batch, cache.all_of(batch), strict=True))
            for tokens in self._encoders.embed_files(frozen, new, partial(report, len(old))):
                cache.put({content: each for content, each in tokens.items() if content in kept})
                yield tokens

    def _cache(self, weights: Path | None) -> FeatureCache:
        return self._encoders.cache(tuned_key(weights.stem if weights else self.backbone.frozen().key))
