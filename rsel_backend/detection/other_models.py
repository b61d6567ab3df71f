"""What other models say of an image: imported boxes, a pretrained detector, and a team's own model or embeddings."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import cast

import numpy as np

from rsel_backend.core.boxes.calibration import SAME_OBJECT
from rsel_backend.core.boxes.geometry import ious, unsuppressed
from rsel_backend.core.boxes.presence import presence
from rsel_backend.detection.postprocessing import GivenObjects
from rsel_backend.detection.proposer import MOST_DESCRIBED, Proposer
from rsel_backend.encoders.cache import digest
from rsel_backend.encoders.pretrained.detr import DetrModel
from rsel_backend.encoders.pretrained.own_detector import OwnDetector
from rsel_backend.errors import RselError, explain
from rsel_backend.jobs.encoding import Encoders, Report
from rsel_backend.jobs.job import JobInput
from rsel_backend.jobs.own_embeddings import OWN_MODEL, own_embeddings
from rsel_backend.labels.objects import Objects

PRETRAINED = "a detector pretrained on everyday objects"
# The pretrained detector is slow, so it is first tried on this many images, and runs on the rest only if it helps.
N_TRIED, LEAST_FOUND = 12, 3
# It helps a class if its first proposals hold this share of the boxes, and a share no lower than our detector's F1.
LEAST_RECALL = 0.25


class OtherModels:
    """Call `learn` before `given`. Whatever fails is left out, with a line in `warnings`."""

    def __init__(self, encoders: Encoders, job_input: JobInput, report: Report, warnings: list[str]) -> None:
        self._encoders, self._input, self._report, self._warnings = encoders, job_input, report, warnings
        self._labels = cast(Mapping[bytes, Objects], job_input.labels)
        self.imported = {content: _scored(cast(Objects, each)) for content, each in job_input.suggested.items()}
        self._proposers: dict[str, Proposer] = {}
        self._presence: dict[bytes, dict[str, float]] = {}

    @property
    def key(self) -> list[object]:
        """It changes with anything but the labels that may change what they say."""
        settings, own = self._encoders.settings, self._own_detector
        tables = [(name, digest(table.tobytes())) for name, table in self._embeddings.items()]
        return [
            settings.proposal_model,
            settings.text_model,
            sorted(self._input.words.items()),
            own and own.key,
            tables,
        ]

    @property
    def used(self) -> list[str]:
        imported = {f"another model's {each.shapes_name}" for each in self.imported.values()}
        return [*imported, *self._proposers, *(self._embeddings if self._presence else ())]

    @property
    def proposes(self) -> bool:
        return bool(self._proposers)

    def is_pretrained_useful(self, own_f1: Mapping[str, float]) -> bool:
        """`own_f1` has our own detector's held-out F1 for each class that it has been tried on."""
        if self._encoders.settings.proposal_model.lower() != "none" and self._input.words:
            with self._or_warning(PRETRAINED):
                return self._try_pretrained(own_f1)
        return False

    def _try_pretrained(self, own_f1: Mapping[str, float]) -> bool:
        proposer, report = self._pretrained(), partial(self._report, "Trying the pretrained detector")
        labelled = sorted(content for content, each in self._labels.items() if each.classes & self._input.words.keys())
        if len(labelled) < LEAST_FOUND:
            if proposer.shared or not (self._encoders.image_text and any(self._input.words.values())):
                return bool(proposer.shared)
            found = proposer.boxes(sorted(self._input.files)[:N_TRIED], report).values()
            return sum(max(each.scores, default=0) >= 0.5 for each in found) >= LEAST_FOUND
        n_found, n_true = Counter[str](), Counter[str]()
        for content, each in proposer.proposals(labelled[:N_TRIED], report).items():
            label, rects = self._labels[content], each.rects[:MOST_DESCRIBED]
            n_true.update(label.labels)
            n_found.update(np.array(label.labels)[ious(label.bounds, rects).max(axis=1, initial=0) >= 0.5].tolist())
        least = {name: max(LEAST_RECALL, own_f1.get(name, 0)) for name in n_true}
        n_helped = sum(n for name, n in n_found.items() if n >= least[name] * n_true[name])
        return n_helped >= LEAST_FOUND or any(name not in n_true and name not in own_f1 for name in proposer.shared)

    def learn(self, taught: Collection[bytes], *, with_pretrained: bool) -> None:
        """Fit them to the labels of the `taught` images."""
        labels = {content: self._labels[content] for content in taught if content in self._labels}
        verdicts = cast(Mapping[bytes, Objects], self._input.verdicts)
        makers: dict[str, Callable[[], Proposer]] = {PRETRAINED: self._pretrained} if with_pretrained else {}
        if (own := self._own_detector) and self._input.words:
            here = Encoders(self._encoders.settings, self._encoders.executor)  # A cluster's nodes lack the file.
            makers[OWN_MODEL] = partial(Proposer, here, own, self._input, describes=False)
        self._proposers = {}
        for name, make in makers.items():
            with self._or_warning(name):
                (proposer := make()).learn(labels, verdicts, partial(self._report, "Naming the proposed boxes"))
                proposer.boxes(sorted(self._input.files)[:1])  # With no labels, nothing has shown yet that it runs.
                self._proposers[name] = proposer
        if self._embeddings and labels:
            contents, names = sorted(self._input.files), sorted(self._input.words)
            rows = [row for row, content in enumerate(contents) if content in labels]
            has = np.array([[name in labels[contents[row]].classes for name in names] for row in rows], float)
            table = presence(list(self._embeddings.values()), np.array(rows), has).tolist()
            self._presence = {c: dict(zip(names, own, strict=True)) for c, own in zip(contents, table, strict=True)}

    def stored(self, content: bytes) -> GivenObjects:
        """Only what takes no model to find."""
        return GivenObjects(self._labels.get(content), self.imported.get(content))

    def given(self, contents: Collection[bytes]) -> dict[bytes, GivenObjects]:
        sources = [self.imported, *(self._proposed(proposer, contents) for proposer in self._proposers.values())]
        return {
            content: GivenObjects(
                self._labels.get(content),
                _merged([each[content] for each in sources if content in each]),
                self._presence.get(content, {}),
            )
            for content in contents
        }

    def _proposed(self, proposer: Proposer, contents: Collection[bytes]) -> Mapping[bytes, Objects]:
        return proposer.boxes(contents)

    def _pretrained(self) -> Proposer:
        model = DetrModel(self._encoders.settings.proposal_model)
        return Proposer(self._encoders, model, self._input, describes=True)

    @cached_property
    def _own_detector(self) -> OwnDetector | None:
        """None if their model is no detector. If it cannot even be loaded, `own_embeddings` says so."""
        with suppress(RselError):
            if (file := self._encoders.settings.own_model) and (model := OwnDetector.of(file, "0..1")).finds_boxes:
                return model
        return None

    @contextmanager
    def _or_warning(self, name: str) -> Iterator[None]:
        try:
            yield
        except (RselError, OSError) as error:
            self._warnings.append(f"We cannot use {name}: {explain(error)}")

    @cached_property
    def _embeddings(self) -> dict[str, np.ndarray]:
        """Those of whole images. They cannot place a box, but can tell which classes an image holds."""
        encoders, settings = self._encoders, self._encoders.settings
        if self._own_detector:
            encoders = Encoders(settings.model_copy(update={"own_model": None}), encoders.executor)
        job_input = self._input._replace(suggested={})
        return own_embeddings(encoders, job_input, sorted(job_input.files), self._report, self._warnings)


def _scored(objects: Objects) -> Objects:
    return replace(objects, scores=objects.scores or (1.0,) * len(objects.instances))


def _merged(sources: list[Objects]) -> Objects | None:
    """Where several models have an object, the box with the highest score stands for it."""
    if len(sources) < 2:
        return next(iter(sources), None)
    both = sources[0].scored(box for each in sources for box in each.with_scores)
    boxes, kept = both.with_scores, unsuppressed(both.ious(both.instances), np.array(both.scores), SAME_OBJECT)
    return both.scored(boxes[row] for row in kept)
