"""Choose which embeddings to use. This fine-tunes a new encoder when one is due, and lets held-out labels decide."""

import logging
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from threading import Lock
from typing import NamedTuple

import numpy as np

from rsel_backend.encoders.cache import digest
from rsel_backend.encoders.pretrained.frozen_layers import SIDE
from rsel_backend.errors import RselError, explain
from rsel_backend.files import write_bytes
from rsel_backend.jobs.encoding import Encoders, Report
from rsel_backend.jobs.job import JobInput
from rsel_backend.jobs.objective import IMAGE_TEXT, TUNED, ImageTextFeatures, expected_error, surest_prelabels
from rsel_backend.jobs.own_embeddings import OWN_PREDICTIONS
from rsel_backend.jobs.student import ALL_GONE, Student, tuned_key
from rsel_backend.jobs.tuning_calls import Schedule
from rsel_backend.jobs.tuning_record import Record, TuningFolder, Version, grouping, n_unchanged
from rsel_backend.labels.answer import Answer

logger = logging.getLogger(__name__)

# With fewer labels, too few are held out to tell a better version from a lucky one.
LEAST_LABELS = 80
# The embeddings are compared again once this share of the labels is new, or this share of those trained on has changed.
# A team that errs corrects some label in nearly every batch, and would otherwise never stop training.
NEW_SHARE, CHANGED_SHARE = 0.33, 0.01
# They are compared on the labelled images and this many others, so that only a winner has to embed the whole pool.
MOST_COMPARED = 1_500
# A version stays in use, until it is replaced, while at most this share of its training labels has changed.
MOST_CHANGED = 0.1
# One image in five is never trained on. Its content decides, so that every version is judged on the same ones.
HELD_OUT_OF = 5
MOST_TRAINED = 4_000
# Each labelled image is learnt in up to four crops, until there are this many in all.
MOST_CROPS, ENOUGH_CROPS = 4, 1_000
# Each label brings so many pre-labels. Together with the crops, those make fewer epochs enough.
TRANSFERRED_PER_LABEL, N_EPOCHS_WITH_CROPS = 4, 1.4
# Features that suit the classes are spoilt by large steps, and poor ones need them. So the learning rate follows the
# share of errors that the untuned layers make, between these bounds.
RATE_PER_ERROR, RATES = 5e-4, (3e-5, 2e-4)
# Leads are in standard errors. Both encoders together are rarely much worse than the better, so one is seldom dropped.
LEAD_TO_DROP = 2.0
# Few labels are held out, so a tuned encoder could win by luck. A higher resolution has already won, on far more.
LEAD_TO_TUNE, LEAD_IF_ENLARGED = 0.5, -1.0
# Picks are the images that the embeddings in use find hard, so any others seem better on them than they are. Once a
# tuned encoder is in use, dropping it or another encoder takes this much more of a lead.
LEAD_OF_UNUSED = 2.0
# A team's own embedding may be anything, so it must lead too.
LEAD_TO_JOIN = 1.0
# A narrower one holds class scores, which are too coarse to pick images by without ours.
LEAST_WIDTH_ALONE = 32

_one_at_a_time = Lock()  # Two trainings at once would need twice the memory.
Candidate = tuple[list[str], Version | None]  # the names of some embeddings, and the version of the tuned one


class Lessons(NamedTuple):
    """What a training takes besides the labels. By default it takes nothing."""

    n_crops: int = 1
    prelabels: Mapping[bytes, Answer] = {}
    schedule: Schedule = Schedule()


class Selected(NamedTuple):
    embeddings: dict[str, np.ndarray]
    trained: np.ndarray  # for each image, whether the tuned encoder was trained on it
    key: str


def valid_record(encoders: Encoders, folder: TuningFolder, job_input: JobInput) -> Record:
    """Return the stored record, or a blank one if that is for other encoders or options, or has lost its weights."""
    models = [job_input.first_key, encoders.frozen_layers.version, encoders.image_text and encoders.image_text.version]
    setting, record = (
        ascii([*models, encoders.settings.tune, job_input.objective.tuner_factory.__name__]),
        folder.read(),
    )
    is_valid = record.setting == setting and all(folder.weights(each.key).exists() for each in record.versions)
    return record if is_valid else Record(setting=setting)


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
        self._record = valid_record(encoders, folder, job_input)
        self._setting = self._record.setting

    def current(self, warnings: list[str]) -> Selected:
        """Return the last selection, as far as it is still valid."""
        version, labels = self._record.version, grouping(self._input.labels)
        if version and version.changed_share(labels) <= MOST_CHANGED:
            try:
                return self._select(self._record.blend, version)
            except (RselError, OSError) as error:
                warnings.append(f"The tuned encoder is not in use: {explain(error)}")
                self._record = Record()
        return self._select([] if version else self._record.blend, None)

    def update(self) -> Selected | None:
        """Select again if enough labels are new or changed. Otherwise return None."""
        changed = max((each.changed_share(self._now) for each in self._record.versions), default=0)
        n_new = len(self._now) - n_unchanged(self._record.tried, self._now)
        enough = len(set(self._now.values())) > 1 and (len(self._now) >= LEAST_LABELS or bool(self._tune))
        has_new_offer = not self._offered.items() <= self._record.offered.items()
        is_stale = changed > 0 if self._input.is_strict else changed >= CHANGED_SHARE
        if not is_stale and not (enough and (has_new_offer or n_new > NEW_SHARE * len(self._now))):
            return None
        record = self._new_record() if enough else Record(setting=self._setting)
        choice = self._select(record.blend, record.version)
        for key in self._folder.write(record):
            with self._encoders.cache(tuned_key(key)) as cache:
                cache.forget()
        return choice

    def _new_record(self) -> Record:
        best, newest = self._compare()
        names, version = self._with_own(best)
        record = Record(setting=self._setting, tried=self._now, blend=names, version=version, offered=self._offered)
        if self._objective.has_student and len(self._contents) < len(self._input.files):
            record.newest = newest
        return record

    def _compare(self) -> tuple[Candidate, Version | None]:
        """Return the winner, and the version that was trained for this, whether or not it has won."""
        untuned, combinations = self._objective.combinations(list(self._table))
        unearned = LEAD_OF_UNUSED if self._record.version else 0
        best = self._best([(names, None) for names in untuned], LEAD_TO_DROP + unearned)
        if self._tune is False or (new := self._new_version(best[0])) is None:
            return best, None
        # All labels have just said whether the image-text encoder helps. The few that are held out must not undo that.
        alike = [names for names in combinations if (IMAGE_TEXT in names) == (IMAGE_TEXT in best[0])]
        tuned = self._best([(names, new) for names in alike], LEAD_TO_DROP / 2)
        lead = (LEAD_IF_ENLARGED if new.resolution > SIDE else LEAD_TO_TUNE) - unearned
        best = tuned if self._tune else self._best([best, tuned], lead)
        verdict = "is now in use" if best[1] is new else "did no better on held-out labels, and is dropped"
        logger.info("An encoder tuned on %d labels at %d pixels %s", len(new.trained_on), new.resolution, verdict)
        return best, new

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
        rows = self._sample
        selections = [self._select(*each, rows) for each in candidates]
        self._report("Comparing embeddings on held-out labels", 0, 1)
        trained = np.any([each.trained for each in selections], axis=0)
        combinations = [list(each.embeddings.values()) for each in selections]
        comparison = self._objective.comparison(
            self._by_place(self._labels), self._image_text and self._image_text.of(rows)
        )
        return candidates[self._encoders.executor.run(comparison, combinations, trained, least_lead)]

    def _new_version(self, untuned: list[str]) -> Version | None:
        source = [content for content in sorted(self._labels) if content[-1] % HELD_OUT_OF][:MOST_TRAINED]
        if len({self._labels[content] for content in source}) < 2:
            return None
        student, lessons = self._student, Lessons()
        if self._objective.has_student:
            beside = dict(zip(self._contents, self._table[IMAGE_TEXT], strict=True)) if IMAGE_TEXT in untuned else {}
            # It never falls, since picks count against the one in use, and each change embeds the pool again.
            student = student.at(max((each.resolution for each in self._record.versions), default=SIDE))
            student = student.at_best_resolution(self._labels, beside)
            lessons = self._with_targets(student, source, untuned)
        if not (crops := student.crops(source, lessons.n_crops, "Preparing the labelled images")):
            raise RselError(ALL_GONE)
        trained_on = grouping({crop.content: self._labels[crop.content] for crop in crops})
        if len(set(trained_on.values())) < 2:
            return None
        crops += student.crops(list(lessons.prelabels), 1, "Preparing images for tuning")
        answers = {**lessons.prelabels, **self._labels}
        targets = self._objective.targets([answers[crop.content] for crop in crops])
        described = ascii([self._input.scope, student.backbone.frozen().key, crops, lessons.schedule])
        key = digest(described.encode() + targets.tobytes()).hex()[:16]
        if not (file := self._folder.weights(key)).exists():
            with _one_at_a_time:
                write_bytes(file, student.train(crops, targets, lessons.schedule, "encoder", "Tuning the encoder"))
        transferred = [content.hex() for content in lessons.prelabels]
        return Version(key=key, trained_on=trained_on, resolution=student.backbone.resolution, transferred=transferred)

    def _with_targets(self, student: Student, source: list[bytes], untuned: list[str]) -> Lessons:
        """Transfer the labels of the `source` to the sample. The held-out labels have no part in that."""
        rows, labels = self._sample, self._by_place({content: self._labels[content] for content in source})
        contents, run = [self._contents[row] for row in rows], self._encoders.executor.run
        own = student.embed(contents, None, "Embedding before tuning")
        self._report("Transferring labels for tuning", 0, 1)
        others = {name: self._table[name][rows] for name in untuned}
        teachers = [list(others.values()), [own], *([[own, others[IMAGE_TEXT]]] if IMAGE_TEXT in others else [])]
        found = run(surest_prelabels, labels, self._image_text and self._image_text.of(rows).names, teachers)
        pairs = [(contents[place], answer) for place, answer in found.items() if contents[place] not in self._labels]
        rate = round(float(np.clip(RATE_PER_ERROR * run(expected_error, labels, own), *RATES)), 5)
        n_crops = min(MOST_CROPS, math.ceil(ENOUGH_CROPS / len(source)))
        return Lessons(n_crops, dict(pairs[: TRANSFERRED_PER_LABEL * len(source)]), Schedule(N_EPOCHS_WITH_CROPS, rate))

    @cached_property
    def _sample(self) -> np.ndarray:
        """The rows of the labelled images and of some others. Digests are in random order."""
        is_labelled = np.array([content in self._labels for content in self._contents])
        return np.flatnonzero(is_labelled | (np.cumsum(~is_labelled) <= MOST_COMPARED))

    def _by_place(self, labels: Mapping[bytes, Answer]) -> dict[int, Answer]:
        contents = (self._contents[row] for row in self._sample)
        return {place: labels[content] for place, content in enumerate(contents) if content in labels}

    @cached_property
    def _student(self) -> Student:
        return Student(self._encoders, self._objective.tuner_factory, self._input.files, self._report)

    def _select(self, names: list[str], version: Version | None, rows: np.ndarray | None = None) -> Selected:
        contents, table, own = self._contents, dict(self._table), self._own
        if rows is not None:
            contents = [contents[row] for row in rows]
            table, own = ({name: each[rows] for name, each in whole.items()} for whole in (table, own))
        if version:
            student, weights = self._student.at(version.resolution), self._folder.weights(version.key)
            table[TUNED] = student.embed(contents, weights, "Embedding with the tuned encoder")
        trained = np.array([version is not None and each.hex() in version.trained_on for each in contents])
        every = {**own, **table}
        chosen = {name: every[name] for name in names if name in every} or table
        return Selected(chosen, trained, ascii([list(chosen), version and version.key, self._setting]))
