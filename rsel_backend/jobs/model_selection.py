"""Choose which embeddings to use. This fine-tunes a new encoder when one is due, and lets held-out labels decide."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from threading import Lock
from typing import NamedTuple

import numpy as np

from rsel_backend.encoders.cache import digest
from rsel_backend.errors import RselError, explain
from rsel_backend.files import write_bytes
from rsel_backend.jobs import calls
from rsel_backend.jobs.encoding import Encoders, Report, rows_or_mean, tuned_key
from rsel_backend.jobs.job import JobInput
from rsel_backend.jobs.objective import TUNED, ImageTextFeatures
from rsel_backend.jobs.own_embeddings import OWN_PREDICTIONS
from rsel_backend.jobs.training import run_training
from rsel_backend.jobs.tuning_record import Record, TuningFolder, Version, grouping, n_unchanged

logger = logging.getLogger(__name__)

# With fewer labels, too few are held out to tell a better version from a lucky one.
LEAST_LABELS = 80
# The embeddings are compared again once this share of the labels is new.
NEW_SHARE = 0.16
# If tuning has just lost, it takes this share, since a few more labels would seldom turn that round.
NEW_SHARE_AFTER_LOSS = 0.33
# They are compared on the labelled images and this many others, so that only a winner has to embed the whole pool.
MOST_COMPARED = 1_500
# A version stays in use, until it is replaced, while this share of its training labels is unchanged.
LEAST_UNCHANGED = 0.9
# One image in five is never trained on. Its content decides, so that every version is judged on the same ones.
HELD_OUT_OF = 5
MOST_TRAINED = 4_000
# Leads are in standard errors. Both encoders together are rarely much worse than the better, so one is seldom dropped.
LEAD_TO_DROP = 2.0
# Few labels are held out, and a tuned encoder that won by luck costs a point or two.
LEAD_TO_TUNE = 1.0
# A team's own embedding may be anything, so it must lead too.
LEAD_TO_JOIN = 1.0
# A narrower one holds class scores, which are too coarse to pick images by without ours.
LEAST_WIDTH_ALONE = 32

_one_at_a_time = Lock()  # Two trainings at once would need twice the memory.
Candidate = tuple[list[str], Version | None]  # the names of some embeddings, and the version of the tuned one


class Selected(NamedTuple):
    embeddings: dict[str, np.ndarray]
    trained: np.ndarray  # for each image, whether the tuned encoder was trained on it
    key: str


class ModelSelection:
    def __init__(
        self,
        encoders: Encoders,
        folder: TuningFolder,
        job_input: JobInput,
        contents: list[bytes],
        table: Mapping[str, np.ndarray],
        image_text: ImageTextFeatures | None,
        report: Report,
        own: Mapping[str, np.ndarray] = {},
    ) -> None:
        """`table` holds the untuned embeddings of `contents`, and `own` those that the team has brought."""
        self._own, self._offered = own, {name: each.shape[1] for name, each in own.items()}
        self._encoders, self._folder, self._input, self._report = encoders, folder, job_input, report
        self._contents, self._table, self._image_text = contents, table, image_text
        self._labels = {content: job_input.labels[content] for content in contents if content in job_input.labels}
        self._now, self._tune = grouping(self._labels), encoders.settings.tune
        self._objective = job_input.objective
        models = [job_input.first_key, encoders.frozen_layers.key, encoders.image_text and encoders.image_text.version]
        self._setting = ascii([*models, self._tune, self._objective.tuner_factory.__name__])
        self._record = folder.read()
        version = self._record.version
        if self._record.setting != self._setting or (version and not folder.weights(version.key).exists()):
            self._record = Record()

    def current(self, warnings: list[str]) -> Selected:
        """Return the last selection, as far as it is still valid."""
        version, labels = self._record.version, grouping(self._input.labels)
        if version and n_unchanged(version.trained_on, labels) >= LEAST_UNCHANGED * len(version.trained_on):
            try:
                return self._select(self._record.blend, version)
            except (RselError, OSError) as error:
                warnings.append(f"The tuned encoder is not in use: {explain(error)}")
                self._record = Record()
        return self._select([] if version else self._record.blend, None)

    def update(self) -> Selected | None:
        """Select again if enough labels are new or changed. Otherwise return None."""
        old = self._record.version
        stale = old is not None and n_unchanged(old.trained_on, self._now) < len(old.trained_on)
        n_new = len(self._now) - n_unchanged(self._record.tried, self._now)
        enough = len(set(self._now.values())) > 1 and (len(self._now) >= LEAST_LABELS or bool(self._tune))
        has_new_offer = not self._offered.items() <= self._record.offered.items()
        least_new = (NEW_SHARE if old else NEW_SHARE_AFTER_LOSS) * len(self._now)
        if not stale and not (enough and (has_new_offer or n_new > least_new)):
            return None
        names, version = self._with_own(self._compare(None if stale else old)) if enough else ([], None)
        choice = self._select(names, version)
        tried, offered = (self._now, self._offered) if enough else ({}, {})
        record = Record(setting=self._setting, tried=tried, blend=names, version=version, offered=offered)
        for key in self._folder.write(record):
            with self._encoders.cache(tuned_key(key)) as cache:
                cache.forget()
        return choice

    def _compare(self, old: Version | None) -> Candidate:
        untuned, combinations = self._objective.combinations(list(self._table))
        best = self._best([(names, None) for names in untuned], LEAD_TO_DROP)
        if self._tune is False or (new := self._new_version()) is None:
            return best
        ours = [name for name in self._record.blend if name == TUNED or name in self._table]
        in_use: list[Candidate] = [(ours, old)] if old and not self._tune else []
        tuned = self._best([*in_use, *((names, new) for names in combinations)], 0)
        best = tuned if self._tune else self._best([best, tuned], LEAD_TO_TUNE)
        verdict = "is now in use" if best[1] is new else "did no better on held-out labels, and is dropped"
        logger.info("An encoder tuned on %d labels %s", len(new.trained_on), verdict)
        return best

    def _with_own(self, best: Candidate) -> Candidate:
        for name, width in self._offered.items():
            candidates = [best, ([name, *best[0]], best[1])]
            if width >= LEAST_WIDTH_ALONE and name != OWN_PREDICTIONS:
                candidates.append(([name], None))
            best = self._best(candidates, LEAD_TO_JOIN)
            verdict = "now use" if name in best[0] else "did no better with"
            logger.info("Going by %d held-out labels, the pre-labels %s %s", len(self._labels), verdict, name)
        return best

    def _best(self, candidates: Sequence[Candidate], least_lead: float) -> Candidate:
        if len(candidates) == 1:
            return candidates[0]
        is_labelled = np.array([content in self._labels for content in self._contents])
        rows = np.flatnonzero(is_labelled | (np.cumsum(~is_labelled) <= MOST_COMPARED))  # Digests are in random order.
        selections = [self._select(*each, rows) for each in candidates]
        self._report("Comparing embeddings on held-out labels", 0, 1)
        labels = {at: self._labels[self._contents[row]] for at, row in enumerate(rows) if is_labelled[row]}
        trained = np.any([each.trained for each in selections], axis=0)
        combinations = [list(each.embeddings.values()) for each in selections]
        comparison = self._objective.comparison(labels, self._image_text and self._image_text.of(rows))
        return candidates[self._encoders.executor.run(comparison, combinations, trained, least_lead)]

    def _new_version(self) -> Version | None:
        frozen, settings, executor = self._encoders.frozen_layers, self._encoders.settings, self._encoders.executor
        contents = [content for content in sorted(self._labels) if content[-1] % HELD_OUT_OF][:MOST_TRAINED]
        trained_on = grouping({content: self._labels[content] for content in self._with_tokens(contents)})
        if len(set(trained_on.values())) < 2:
            return None
        contents = list(map(bytes.fromhex, trained_on))
        targets = self._objective.targets([self._labels[content] for content in contents])
        key = digest(ascii([self._input.scope, frozen.key, trained_on]).encode() + targets.tobytes()).hex()[:16]
        if not (file := self._folder.weights(key)).exists():
            tokens = partial(calls.cached_tokens, frozen.pinned, settings.data_dir, contents)
            tune = partial(calls.tune, self._objective.tuner_factory, frozen.pinned, tokens, targets)
            with _one_at_a_time:
                write_bytes(file, run_training(executor, "encoder", tune, partial(self._report, "Tuning the encoder")))
        return Version(key=key, trained_on=trained_on)

    def _select(self, names: list[str], version: Version | None, rows: np.ndarray | None = None) -> Selected:
        contents, table, own = self._contents, dict(self._table), self._own
        if rows is not None:
            contents = [contents[row] for row in rows]
            table, own = ({name: each[rows] for name, each in whole.items()} for whole in (table, own))
        if version:
            report = partial(self._report, "Embedding with the tuned encoder")
            known, weights = self._with_tokens(contents), self._folder.weights(version.key)
            vectors = self._encoders.embed_tuned(self._objective.tuner_factory, weights, known, report)
            table[TUNED] = rows_or_mean(vectors, known, contents)
        trained = np.array([version is not None and each.hex() in version.trained_on for each in contents])
        every = {**own, **table}
        chosen = {name: every[name] for name in names if name in every} or table
        return Selected(chosen, trained, ascii([list(chosen), version and version.key, self._setting]))

    def _with_tokens(self, contents: list[bytes]) -> list[bytes]:
        files, report = self._input.files, partial(self._report, "Preparing images for tuning")
        covered = self._encoders.embed_missing(
            self._encoders.frozen_layers, {each: files[each] for each in contents}, report
        )
        if contents and not covered:
            raise RselError("none of the images can be fetched again.")
        return [content for content in contents if content in covered]
