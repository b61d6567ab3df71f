"""The student: a DINOv2 whose last layers learn from labels and pre-labels. Projects and exports train it alike."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from rsel_backend.encoders.cache import FeatureCache
from rsel_backend.encoders.pretrained.frozen_layers import SIDE, WHOLE, WHOLE_TO_DROP
from rsel_backend.errors import RselError
from rsel_backend.jobs import tuning_calls
from rsel_backend.jobs.encoding import Encoders, Fetch, Report, StepReport, batches, fetch_model, rows_or_mean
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
CROPS_PER_CALL, IMAGES_AT_ONCE = 64, 256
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
    ) -> None:
        self._encoders, self._files, self._report = encoders, files, report
        fetch_model(frozen := encoders.frozen_layers)  # A first download settles the revision.
        self.backbone = Backbone(factory, frozen.pinned, resolution, encoders.settings.data_dir)

    def at(self, resolution: int) -> Self:
        return type(self)(self._encoders, self.backbone.factory, self._files, self._report, resolution)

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
        encoders, n_done = self._encoders, 0
        with self._cache(weights) as cache:
            cached = cache.contents()
        if not (missing := [content for content in contents if content not in cached]):
            return
        with encoders.cache(self.backbone.frozen().key) as cache:
            kept = cache.contents().union(contents[: max(encoders.settings.view_images, MOST_JUDGED)])

        def report(*_: int) -> None:
            self._report(step, n_done, len(missing))

        for part in batches(missing, IMAGES_AT_ONCE, partial(self._report, step)):
            self._embed_crops([each for each in part if each in kept], WHOLE, weights, report)
            if dropped := [each for each in part if each not in kept]:
                with encoders.cache(self.backbone.frozen(WHOLE_TO_DROP).key) as cache:
                    try:
                        self._embed_crops(dropped, WHOLE_TO_DROP, weights, report)
                    finally:
                        cache.forget(dropped)
            n_done += len(part)

    def cached(self, contents: Sequence[bytes], weights: Path | None) -> dict[bytes, np.ndarray]:
        with self._cache(weights) as cache:
            cached = cache.contents()
            known = [content for content in contents if content in cached]
            return dict(zip(known, cache.all_of(known), strict=True))

    def _embed_crops(self, contents: list[bytes], number: int, weights: Path | None, report: StepReport) -> None:
        files = {content: self._files[content] for content in contents}
        covered = self._encoders.embed_missing(self.backbone.frozen(number), files, report)
        with self._cache(weights) as cache:
            for batch in batches(sorted(covered), CROPS_PER_CALL, report):
                tokens = CachedTokens(self.backbone, [Crop(content, number) for content in batch])
                vectors = self._encoders.executor.run(tuning_calls.encode_tuned, tokens, weights)
                cache.put(dict(zip(batch, vectors, strict=True)))

    def _cache(self, weights: Path | None) -> FeatureCache:
        return self._encoders.cache(tuned_key(weights.stem if weights else self.backbone.frozen().key))
