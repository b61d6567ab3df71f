"""The estimator for a pool of image files: it does in one call what the backend does over a round.

It finds which copies share a label, runs the kind's job to its end, and trains the kind's learner.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rsel_backend.copies.search import CopySearch
from rsel_backend.core.estimator import Dataset, Estimator, Fit, Prelabels
from rsel_backend.core.intervals import ClassScore
from rsel_backend.core.select.selectors import Selector
from rsel_backend.encoders.cache import FeatureCache
from rsel_backend.encoders.embedding import Embedder
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.encoders.units import Features
from rsel_backend.jobs.encoding import Encoders, Fetch
from rsel_backend.jobs.job import JobInput, JobResult, copied_contents
from rsel_backend.jobs.prompts import words_for
from rsel_backend.jobs.worker import Executor, InlineExecutor
from rsel_backend.kinds.kind import Kind
from rsel_backend.kinds.learner import Learner, Method, Transfer
from rsel_backend.labels.answer import NONE_FITS, Answer
from rsel_backend.progress import Stages

# With more classes than this, their names are not read.
MAX_NAMES = 5_000
NEW_SHARE = 0.16  # The doubted images are found again once this share of the answers is new.
# Each pass of a job after the first embeds the images that the one before left in doubt, or a better student.
MOST_PASSES = 3


def described_words(descriptions: Mapping[str, str]) -> dict[str, str | None]:
    """What to ask the image-text model about each class, given its description, which may be empty."""
    return {
        name: words_for(name, text) if len(descriptions) <= MAX_NAMES else None for name, text in descriptions.items()
    }


class Pixels(NamedTuple):
    """What is known of a campaign's images besides their features. Each part may be empty."""

    files: Mapping[int, Fetch] = {}  # by row
    contents: Mapping[int, bytes] = {}  # the digest of each file
    copies: Sequence[list[int]] = ()  # groups of rows
    scope: str = ""  # names the folder in which tuned weights are kept

    def with_copies(self, settings: MediaSettings) -> "Pixels":
        with closing(FeatureCache(settings.data_dir)) as cache:
            return self._replace(copies=CopySearch(cache).find(self.contents, lambda row: self.files[row]()))


@dataclass
class PixelEstimator:
    kind: type[Kind]
    pixels: Pixels
    settings: MediaSettings
    descriptions: Mapping[str, str] = field(default_factory=dict)  # of the classes, for the image-text model
    is_listed: bool = True  # whether all the classes are known, and not only those that have labels
    transfer: Transfer = "refined"
    candidates: Mapping[int, Answer] = field(default_factory=dict)  # another model's answers, by row
    executor: Executor = field(default_factory=InlineExecutor)
    warn: Callable[[str], None] = warnings.warn
    progress: bool = True
    picks_only: bool = False  # no pre-labels are wanted but those of the picks, so a detector can stop early
    words: Mapping[str, str | None] | None = None  # what to ask the image-text model, in place of the names
    is_strict: bool = False  # as in `JobInput`
    result: JobResult | None = field(default=None, init=False)  # of the last job
    _learner: Learner | None = field(default=None, init=False)
    _plain: Estimator | None = field(default=None, init=False)
    _doubted_at: tuple[int, int] | None = field(default=None, init=False)  # the numbers of answers and of images

    def fit(self, data: Dataset, selector: Selector) -> Fit:
        form = self.kind.form_type.listing(data.context.classes)
        kind, method = self.kind.of(form, vars(self.settings)), Method(selector.name, self.transfer, data.seed)
        self._learner = learner = kind.learner(method, self._learner)
        if not (self.pixels.files or self.pixels.copies):
            # Without images there is nothing to add, and a memory-mapped array of features stays on disk.
            self._plain = self._plain or learner.estimator()
            return self._plain.fit(data, selector)
        return PixelFit(data, self, learner, selector.n_rounds)

    def run_job(self, learner: Learner, answers: Mapping[int, Answer], n_picks: int | None) -> None:
        """Run the learner's job to its end, and give it the result. Whatever fails is reported, and left out."""
        settings, pixels = self.settings, self.pixels
        if not (learner.job and pixels.files and (settings.view_images or learner.needs_job)):
            return
        contents = {row: pixels.contents[row] for row in learner.placed if row in pixels.contents}
        listed = {name: self.descriptions.get(name, "") for name in learner.form.listed}
        with closing(Embedder.for_settings(settings)) as embedder, closing(Stages()) as stages:
            given = JobInput(
                scope=pixels.scope,
                first_key=embedder.encoder.key,
                files={content: pixels.files[row] for row, content in contents.items()},
                doubts=_doubts(learner, answers, contents) if len(contents) > settings.view_images else {},
                labels={contents[row]: each for row, each in answers.items() if row in contents and each != NONE_FITS},
                words=described_words(listed) if self.words is None else self.words,
                listed=self.is_listed,
                objective=learner.objective(),
                standard=learner.standard,
                suggested={
                    pixels.contents[row]: each for row, each in self.candidates.items() if row in pixels.contents
                },
                copies=copied_contents(contents, learner.sharing.originals),
                is_strict=self.is_strict,
                n_picks=n_picks,
            )
            report = stages.update if self.progress else lambda *_: None
            most_seen = len(given.files) if given.objective.has_student else min(len(given.files), settings.view_images)
            key = None
            for n_left in reversed(range(self._n_passes(len(answers), len(contents)))):
                job = learner.job(Encoders(settings, self.executor, embedder.cluster), given, report)
                *_, self.result = None, *job.run()
                learner.use(self.result, contents)
                if not (n_left and self.result and self.result.key != key and self.result.n_images < most_seen):
                    break
                key = self.result.key
                if job.warnings or not (doubts := _doubts(learner, answers, contents)):
                    break
                given = given._replace(doubts=doubts)
        for warning in job.warnings:
            self.warn(warning)

    def _n_passes(self, n_answers: int, n_images: int) -> int:
        """Finding the doubted images takes a fit of its own, so it is done again only once much has changed."""
        if (last := self._doubted_at) and abs(n_answers - last[0]) <= NEW_SHARE * last[0] and n_images == last[1]:
            return 1
        self._doubted_at = n_answers, n_images
        return MOST_PASSES


def _doubts(learner: Learner, answers: Mapping[int, Answer], contents: Mapping[int, bytes]) -> dict[bytes, float]:
    doubts = learner.doubts(learner.fit_to(answers))
    return {content: doubts[row] for row, content in contents.items() if row in doubts}


class PixelFit(Fit):
    """A learner's tasks are the campaign's rows. It is trained on first use, and only until the next fit is made."""

    def __init__(self, data: Dataset, estimator: PixelEstimator, learner: Learner, n_rounds: int) -> None:
        super().__init__(data)
        self.estimator, self.learner, self._n_rounds = estimator, learner, n_rounds
        self._is_trained = self._is_partial = False
        answers, live = {row: answer or NONE_FITS for row, answer in data.answers.items()}, set(data.rows.tolist())
        copies = [kept for group in estimator.pixels.copies if len(kept := [row for row in group if row in live]) > 1]
        # Identical files have identical features, and an archive of features has no files to compare.
        contents = {row: data.features[data.positions(row)].tobytes() for group in copies for row in group}
        learner.follow(dict.fromkeys(sorted(live)), self._features, answers, copies, contents)
        self._answers = {row: answer for row, answer in answers.items() if row in learner.placed}

    def trained(self, n_picks: int | None = None) -> Fit:
        """The learner's own fit. With `n_picks`, a detector looks at only enough images to choose so many."""
        if not self._is_trained or (self._is_partial and n_picks is None and not self.estimator.picks_only):
            withheld = self.data.context.withheld
            taught = {row: answer for row, answer in self._answers.items() if row not in withheld}
            self.estimator.run_job(self.learner, taught, n_picks)
            self.learner.train(self.data.skipped, self._n_rounds, withheld=withheld, dissent=self.data.context.dissent)
            self._is_trained, self._is_partial = True, self.learner.needs_job and n_picks is not None
        return self.learner.campaign.fit

    def pick(self, selector: Selector, targets: np.ndarray, queued: np.ndarray, k: int) -> np.ndarray:
        """There are fewer than `k` if only copies are left."""
        self.trained(k)
        self.learner.bar(np.setdiff1d(self.data.rows, np.append(targets, queued)).tolist())
        return np.array(self.learner.propose(k, queued.tolist()).tasks, np.intp)

    @cached_property
    def prelabels(self) -> Prelabels:
        own, result, rows = self.trained().prelabels, Prelabels.blank(self.data.n_rows), self.data.rows
        inner = self._inner_rows(self.learner.sharing.originals)
        for name in ("labels", "confidence", "novelty", "overruled"):
            getattr(result, name)[rows] = getattr(own, name)[inner]
        result.representative[rows] = self.learner.tasks_of(own.representative[inner])
        for copy, chance in self.learner.sharing.probabilities.items():
            if copy not in self.data.answers:
                result.confidence[copy] = min(result.confidence[copy], chance)
        return result

    def assign(self, picks: np.ndarray) -> np.ndarray:
        """A copy goes with the image that is picked in its place."""
        fit, (originals, _, unpicked) = self.trained(len(picks)), self.learner.sharing
        inner, assignment = self._inner_rows(originals), np.arange(self.data.n_rows)
        nearest = fit.assign(inner[self.data.positions(picks)])[inner]
        assignment[self.data.rows] = self.learner.tasks_of(nearest)
        stand_ins = {
            row: unpicked.get(original := originals.get(row, row), original) for row in {*originals, *unpicked}
        }
        assignment[list(stand_ins)] = assignment[list(stand_ins.values())]
        return assignment

    @property
    def class_scores(self) -> Mapping[str, ClassScore]:
        return self.trained().class_scores

    @property
    def opinions(self) -> Mapping[int, Mapping[str, float]]:
        """They decide what the job may learn from, so they come before it, and use the result of the last one."""
        self._is_trained = False
        return self.learner.opinions(self.learner.fit_to(self._answers))

    @property
    def worst_share(self) -> float:
        return self.trained().worst_share

    def _inner_rows(self, originals: Mapping[int, int]) -> np.ndarray:
        """For each live row, its row in the learner's campaign, or that of its original."""
        placed = self.learner.placed
        return np.array([placed[originals.get(row, row)].rows.start for row in self.data.rows.tolist()])

    def _features(self, rows: list[int]) -> list[Features]:
        return [Features(vector[None]) for vector in self.data.features[self.data.positions(rows)]]
