"""Run a pretrained detector, and name its boxes in the project's classes."""

import re
from collections.abc import Collection, Mapping
from functools import cached_property, partial

import numpy as np
from scipy.special import expit, logit, softmax

from rsel_backend.core.boxes.calibration import Truth
from rsel_backend.core.boxes.naming import NamingExamples, Unnamed, fit_correction, name
from rsel_backend.core.pool.geometry import normalise
from rsel_backend.encoders.pretrained.detr import DetrModel
from rsel_backend.encoders.pretrained.own_detector import OwnDetector
from rsel_backend.encoders.pretrained.proposals import Proposals
from rsel_backend.jobs import calls
from rsel_backend.jobs.encoding import FILES_PER_CALL, Encoders, StepReport, fetch_model, fetched, prefetched
from rsel_backend.jobs.job import JobInput
from rsel_backend.jobs.prompts import ANYTHING
from rsel_backend.labels.boxes import boxed
from rsel_backend.labels.objects import Objects

MOST_DESCRIBED = 24  # The image-text encoder describes this many of an image's proposals.
LEAST_SCORE = 0.03
N_FOLDS = 5
# The detector's own class may be a synonym of the project's, so it competes for a box at these lower log odds.
RIVAL_HANDICAP = 2.0


def _silent(done: int, total: int) -> None:
    pass


class Proposer:
    """With `reads_names`, the image-text encoder names the classes that the detector has no word for."""

    def __init__(
        self, encoders: Encoders, model: DetrModel | OwnDetector, job_input: JobInput, *, reads_names: bool
    ) -> None:
        self._encoders, self._model, self._files = encoders, model, job_input.files
        self._classes = sorted(job_input.words)
        fetch_model(model)
        own = {_singular(word): number for number, word in model.classes.items()}
        self.shared = {each: own[_singular(each)] for each in self._classes if _singular(each) in own}
        """The project's classes that the detector has learnt, each with its number there."""
        phrases = {each: words for each, words in job_input.words.items() if words and each not in self.shared}
        self._phrases = dict(sorted(phrases.items())) if reads_names and encoders.image_text else {}
        self._correction: np.ndarray | None = None
        self._held_out: dict[bytes, Objects] = {}

    def proposals(self, contents: Collection[bytes], report: StepReport = _silent) -> dict[bytes, Proposals]:
        """An image that cannot be read is left out."""
        files = {content: self._files[content] for content in contents}
        known = sorted(self._encoders.embed_missing(self._model, files, report))
        with self._encoders.cache(self._model.key) as cache:
            return dict(zip(known, map(Proposals.unpack, cache.all_of(known)), strict=True))

    def learn(self, labels: Mapping[bytes, Objects], verdicts: Mapping[bytes, Objects], report: StepReport) -> None:
        """A labelled image is then named without its own label, so that it can show how far the names hold."""
        found = self._unnamed([*labels, *verdicts], report)
        examples = {
            content: self._examples(each, labels.get(content) or verdicts[content], is_whole=content in labels)
            for content, each in found.items()
        }
        self._correction, labelled = fit_correction(list(examples.values())), sorted(labels.keys() & found.keys())
        for fold in (set(labelled[start::N_FOLDS]) for start in range(min(N_FOLDS, len(labelled)))):
            correction = fit_correction([each for content, each in examples.items() if content not in fold])
            self._held_out |= {content: self._named(found[content], correction) for content in fold}

    def boxes(self, contents: Collection[bytes], report: StepReport = _silent) -> dict[bytes, Objects]:
        found = self._unnamed([content for content in contents if content not in self._held_out], report)
        named = {content: self._named(each, self._correction) for content, each in found.items()}
        return named | {content: self._held_out[content] for content in contents if content in self._held_out}

    def _named(self, found: Unnamed, correction: np.ndarray | None) -> Objects:
        rows = zip(found.rects.tolist(), *name(found, correction), strict=True)
        return Objects.scored((boxed(self._classes[at], *rect), p) for rect, at, p in rows if p >= LEAST_SCORE)

    def _examples(self, found: Unnamed, label: Objects, *, is_whole: bool) -> NamingExamples:
        codes = np.array([self._classes.index(each) if each in self._classes else -1 for each in label.labels], int)
        known = np.array([each not in label.unknown for each in self._classes])
        return NamingExamples.of(found, Truth(label.bounds, codes), known, is_whole=is_whole)

    def _unnamed(self, contents: Collection[bytes], report: StepReport) -> dict[bytes, Unnamed]:
        proposals = self.proposals(contents, report)
        vectors = self._vectors(proposals, report) if self._phrases else dict.fromkeys(proposals)
        return {content: self._guessed(proposals[content], own) for content, own in vectors.items()}

    def _guessed(self, found: Proposals, vectors: np.ndarray | None) -> Unnamed:
        slope, bias = self._model.calibration
        chances = expit(slope * logit(found.objectness.clip(1e-4, 1 - 1e-4)) + bias)
        numbers = [self.shared.get(each, -1) for each in self._classes]
        guesses = (found.classes[:, None] == numbers) * (found.scores / found.objectness)[:, None]
        features = (found.classes[:, None] == list(self._model.classes)).astype(np.float32)
        if vectors is not None:
            texts, handicaps = self._texts
            assert self._encoders.image_text is not None
            by_name = softmax(self._encoders.image_text.sharpness * vectors @ texts.T - handicaps, axis=1)
            guesses[: len(vectors), list(map(self._classes.index, self._phrases))] = by_name[:, : len(self._phrases)]
            features = np.hstack([features, np.pad(vectors, ((0, len(features) - len(vectors)), (0, 0)))])
        return Unnamed(found.rects, chances, guesses, features)

    @cached_property
    def _texts(self) -> tuple[np.ndarray, np.ndarray]:
        """The phrases to look for come first, and then the other things that a box may hold."""
        phrases = [*self._phrases.values(), *ANYTHING, *self._model.classes.values()]
        is_rival = np.arange(len(phrases)) >= len(phrases) - len(self._model.classes)
        return self._encoders.embed_phrases(phrases), RIVAL_HANDICAP * is_rival

    def _vectors(self, proposals: Mapping[bytes, Proposals], report: StepReport) -> dict[bytes, np.ndarray | None]:
        """Embed each image's first proposals with the image-text encoder, unless they are in the cache."""
        encoders, encoder = self._encoders, self._encoders.image_text
        assert encoder is not None
        width = self._texts[0].shape[1]
        with encoders.cache(f"{encoder.key} {MOST_DESCRIBED} of {self._model.key}") as cache:
            wanted = [content for content, each in proposals.items() if len(each.rects)]
            missing = [content for content in wanted if cache.by_content(content) is None]
            for batch in prefetched(partial(fetched, self._files), missing, FILES_PER_CALL, report):
                ready = {content: (data, proposals[content].rects[:MOST_DESCRIBED]) for content, data in batch if data}
                packed = encoders.executor.run(calls.encode_boxes, encoder.pinned, list(ready.values()))
                cache.put(dict(zip(ready, packed, strict=True)))
            stored = {content: cache.by_content(content) for content in wanted}
        return {
            content: normalise(packed.view("<f2").reshape(-1, width).astype(np.float32))
            for content, packed in stored.items()
            if packed is not None
        }


def _singular(word: str) -> str:
    """Make "Traffic_Lights" equal "traffic light". Both sides lose a last s, so "bus" still equals itself."""
    return re.sub(r"[\W_]+|s$", "", word.casefold())
