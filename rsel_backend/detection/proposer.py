"""Run a pretrained detector, and name its boxes in the project's classes."""

import re
from collections.abc import Collection, Mapping
from functools import cached_property, partial

import numpy as np
from scipy.special import expit, logit, softmax

from rsel_backend.core.boxes.calibration import SAME_OBJECT, Truth
from rsel_backend.core.boxes.geometry import non_max_suppression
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

MOST_DESCRIBED = 48  # The image-text encoder describes this many of an image's proposals.
LEAST_SCORE = 0.05
N_FOLDS = 5
_IRREGULAR = {"people": "person", "knives": "knife", "mice": "mouse"}


def _silent(done: int, total: int) -> None:
    pass


class Proposer:
    """If it `describes` and the project has a class that the detector lacks, the image-text encoder embeds each box."""

    def __init__(
        self, encoders: Encoders, model: DetrModel | OwnDetector, job_input: JobInput, *, describes: bool
    ) -> None:
        self._encoders, self._model, self._files = encoders, model, job_input.files
        self._classes = sorted(job_input.words)
        fetch_model(model)
        own = {_joined(word): number for number, word in model.classes.items()}
        self.shared = {each: own[word] for each in self._classes for word in _spellings(each) if word in own}
        """The project's classes that the detector has learnt, each with its number there."""
        others = [each for each in self._classes if each not in self.shared]
        self._describes = bool(describes and others and encoders.image_text)
        self._phrases = {each: words for each in others if (words := job_input.words[each])}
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
        classes, scores = name(found, correction)
        kept = [row for row in non_max_suppression(found.rects, scores, SAME_OBJECT) if scores[row] >= LEAST_SCORE]
        rows = zip(found.rects[kept].tolist(), classes[kept], scores[kept], strict=True)
        return Objects.scored((boxed(self._classes[at], *rect), score) for rect, at, score in rows)

    def _examples(self, found: Unnamed, label: Objects, *, is_whole: bool) -> NamingExamples:
        codes = np.array([self._classes.index(each) if each in self._classes else -1 for each in label.labels], int)
        known = np.array([each not in label.unknown for each in self._classes])
        return NamingExamples.of(found, Truth(label.bounds, codes), known, is_whole=is_whole)

    def _unnamed(self, contents: Collection[bytes], report: StepReport) -> dict[bytes, Unnamed]:
        proposals = self.proposals(contents, report)
        vectors = self._vectors(proposals, report) if self._describes else dict.fromkeys(proposals)
        return {content: self._guessed(proposals[content], own) for content, own in vectors.items()}

    def _guessed(self, found: Proposals, vectors: np.ndarray | None) -> Unnamed:
        chances = expit(logit(found.objectness.clip(1e-4, 1 - 1e-4)) - self._model.overconfidence)
        is_shared = found.classes[:, None] == [self.shared.get(each, -1) for each in self._classes]
        own = found.classes[:, None] == list(self._model.classes)
        unnamed = Unnamed.of(found.rects, chances, own, is_shared * (found.scores / found.objectness)[:, None])
        if vectors is None:
            return unnamed
        by_name, columns = np.zeros((len(vectors), len(self._classes))), list(map(self._classes.index, self._phrases))
        by_name[:, columns] = softmax(vectors @ self._texts.T, axis=1)[:, : len(columns)]
        return unnamed.described(vectors, found.objectness, by_name)

    @cached_property
    def _texts(self) -> np.ndarray:
        """The phrases to look for come first, and then the other things that a box may hold. They give logits."""
        assert self._encoders.image_text is not None
        phrases = [*self._phrases.values(), *ANYTHING]
        return self._encoders.embed_phrases(phrases) * self._encoders.image_text.sharpness

    def _vectors(self, proposals: Mapping[bytes, Proposals], report: StepReport) -> dict[bytes, np.ndarray | None]:
        """Embed each image's first proposals with the image-text encoder, unless they are in the cache."""
        encoders, encoder = self._encoders, self._encoders.image_text
        assert encoder is not None
        width = self._texts.shape[1]
        with encoders.cache(f"{encoder.model_key} {MOST_DESCRIBED} of {self._model.key}") as cache:
            stored = {content: cache.by_content(content) for content, each in proposals.items() if len(each.rects)}
            missing = [content for content, packed in stored.items() if packed is None]
            for batch in prefetched(partial(fetched, self._files), missing, FILES_PER_CALL, report):
                ready = {content: (data, proposals[content].rects[:MOST_DESCRIBED]) for content, data in batch if data}
                encoded = encoders.executor.run(calls.encode_boxes, encoder.pinned, list(ready.values()))
                cache.put(new := dict(zip(ready, encoded, strict=True)))
                stored |= new
        return {
            content: normalise(packed.view("<f2").reshape(-1, width).astype(np.float32))
            for content, packed in stored.items()
            if packed is not None
        }


def _joined(word: str) -> str:
    return re.sub(r"[\W_]+", "", word.casefold())


def _spellings(name: str) -> list[str]:
    """The words that it may be the plural of, and lastly itself."""
    word = _joined(name)
    return [_IRREGULAR.get(word, word), word.removesuffix("s"), re.sub(r"(?<=[sh])es$", "", word), word]
