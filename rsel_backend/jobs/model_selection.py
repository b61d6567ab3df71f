"""Which views serve: tune a new version when one is due, and let held-out labels decide."""

import hashlib
import logging
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rsel_backend.errors import RselError, explain
from rsel_backend.jobs import calls
from rsel_backend.jobs.encoding import Encoders, Report, tuned_key
from rsel_backend.jobs.job import JobInput
from rsel_backend.jobs.objective import TUNED, ImageTextFeatures
from rsel_backend.jobs.tuning_record import Record, TuningFolder, Version, grouping, n_kept

logger = logging.getLogger(__name__)

# With fewer, too few are held out to tell a better version from a lucky one.
LEAST_LABELS = 80
# The views are weighed again once this share of the labels is new.
NEW_SHARE = 0.16
# A version serves on, until it is replaced, while this share of the labels that it was trained on stands.
LEAST_KEPT = 0.9
# One image in five is never trained on. Its content decides, so that every version is judged on the same ones.
HELD_OUT_OF = 5
MOST_TRAINED = 4_000
# In standard errors. Both encoders together are rarely much worse than the better one, so it takes more to drop one.
LEAD_TO_DROP = 2.0
# Few labels are held out, and a tuned encoder that won by luck costs a point or two.
LEAD_TO_TUNE = 1.0

_one_at_a_time = threading.Lock()  # the workshop holds one training


Candidate = tuple[list[str], Version | None]  # a blend of views, and the tuned one among them


class Selected(NamedTuple):
    views: dict[str, np.ndarray]
    trained: np.ndarray  # for each image
    key: str


class ModelSelection:
    def __init__(
        self,
        encoders: Encoders,
        shelf: TuningFolder,
        subject: JobInput,
        contents: list[bytes],
        table: Mapping[str, np.ndarray],
        meaning: ImageTextFeatures | None,
        report: Report,
    ) -> None:
        """`table` holds the untuned views of `contents`."""
        self._encoders, self._shelf, self._subject, self._report = encoders, shelf, subject, report
        self._contents, self._table, self._meaning = contents, table, meaning
        self._labels = {content: subject.labels[content] for content in contents if content in subject.labels}
        self._now, self._tune = grouping(self._labels), encoders.settings.tune
        self._teaching = subject.teaching
        models = [subject.first_key, encoders.frozen_layers.key, encoders.image_text and encoders.image_text.version]
        self._setting = ascii([*models, self._tune, self._teaching.tuner_factory.__name__])
        # --no-tune leaves the record of another run alone.
        self._record = Record() if self._tune is False else shelf.read()
        if self._record.setting != self._setting:
            self._record = Record()
        if (version := self._record.version) and not shelf.weights(version.key).exists():
            self._record = Record()

    def standing(self, warnings: list[str]) -> Selected:
        """The last choice, as far as it still holds."""
        version = self._record.version
        if version and n_kept(version.trained_on, grouping(self._subject.labels)) >= LEAST_KEPT * len(
            version.trained_on
        ):
            try:
                return self._choice(self._record.blend, version)
            except (RselError, OSError) as error:
                warnings.append(f"The tuned encoder is not in use: {explain(error)}")
                self._record = Record()
        return self._choice([] if version else self._record.blend, None)

    def renewed(self) -> Selected | None:
        """None if nothing is due."""
        old = self._record.version
        stale = old is not None and n_kept(old.trained_on, self._now) < len(old.trained_on)
        n_new = len(self._now) - n_kept(self._record.tried, self._now)
        enough = len(set(self._now.values())) > 1 and (len(self._now) >= LEAST_LABELS or bool(self._tune))
        if not stale and not (enough and n_new > NEW_SHARE * len(self._now)):
            return None
        blend, version = self._weigh(None if stale else old) if enough else ([], None)
        choice = self._choice(blend, version)
        if self._tune is not False:
            record = Record(setting=self._setting, tried=self._now if enough else {}, blend=blend, version=version)
            for key in self._shelf.write(record):
                with self._encoders.cache(tuned_key(key)) as cache:
                    cache.forget()
        return choice

    def _weigh(self, old: Version | None) -> Candidate:
        untuned, blends = self._teaching.blends(list(self._table))
        best = self._best([(blend, None) for blend in untuned], LEAD_TO_DROP)
        if self._tune is False or (new := self._tuned()) is None:
            return best
        serving: list[Candidate] = [(self._record.blend, old)] if old and not self._tune else []
        tuned = self._best([*serving, *((blend, new) for blend in blends)], 0)
        best = tuned if self._tune else self._best([best, tuned], LEAD_TO_TUNE)
        verdict = "now serves" if best[1] is new else "did no better on held-out labels, and is dropped"
        logger.info("An encoder tuned on %d labels %s", len(new.trained_on), verdict)
        return best

    def _best(self, candidates: Sequence[Candidate], least_lead: float) -> Candidate:
        if len(candidates) == 1:
            return candidates[0]
        choices = [self._choice(*each) for each in candidates]
        self._report("Weighing the views on held-out labels", 0, 1)
        labels = {
            place: self._labels[content] for place, content in enumerate(self._contents) if content in self._labels
        }
        trained = np.any([each.trained for each in choices], axis=0)
        blends = [list(each.views.values()) for each in choices]
        judge = self._teaching.judge(labels, self._meaning)
        return candidates[self._encoders.executor.run(judge, blends, trained, least_lead)]

    def _tuned(self) -> Version | None:
        stem, settings, executor = self._encoders.frozen_layers, self._encoders.settings, self._encoders.executor
        contents = [content for content in sorted(self._labels) if content[-1] % HELD_OUT_OF][:MOST_TRAINED]
        trained_on = grouping({content: self._labels[content] for content in self._with_tokens(contents)})
        if len(set(trained_on.values())) < 2:
            return None
        contents = list(map(bytes.fromhex, trained_on))
        targets = self._teaching.targets([self._labels[content] for content in contents])
        key = hashlib.sha256(
            ascii([self._subject.scope, stem.key, trained_on]).encode() + targets.tobytes()
        ).hexdigest()[:16]
        if not (file := self._shelf.weights(key)).exists():
            with _one_at_a_time:
                self._report("Tuning the encoder", done := 0, total := 1)
                executor.run(
                    calls.start_tuning, self._teaching.tuner_factory, stem.pinned, settings.data_dir, contents, targets
                )
                while done < total:
                    done, total = executor.run(calls.tune_some, file)
                    self._report("Tuning the encoder", done, total)
        return Version(key=key, trained_on=trained_on)

    def _choice(self, blend: list[str], version: Version | None) -> Selected:
        table = dict(self._table)
        if version:
            report = partial(self._report, "Embedding with the tuned encoder")
            known = self._with_tokens(self._contents)
            vectors = self._encoders.tuned(
                self._teaching.tuner_factory, self._shelf.weights(version.key), known, report
            )
            # A file that has gone since is taken to be like any other.
            table[TUNED] = np.tile(vectors.mean(axis=0), (len(self._contents), 1))
            table[TUNED][np.isin([each.hex() for each in self._contents], [each.hex() for each in known])] = vectors
        trained = np.array([version is not None and each.hex() in version.trained_on for each in self._contents])
        views = {view: table[view] for view in blend if view in table} or table
        return Selected(views, trained, ascii([list(views), version and version.key, self._setting]))

    def _with_tokens(self, contents: list[bytes]) -> list[bytes]:
        files, report = self._subject.files, partial(self._report, "Preparing images for tuning")
        covered = self._encoders.embed_missing(
            self._encoders.frozen_layers, {each: files[each] for each in contents}, report
        )
        if contents and not covered:
            raise RselError("none of the images can be fetched again.")
        return [content for content in contents if content in covered]
