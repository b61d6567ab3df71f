"""The study for boxes: train a detector on the labels, and look at the pool with it, the head of the queue first."""

import hashlib
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, zip_longest
from typing import cast

import numpy as np
from pydantic import BaseModel

from rsel_backend.core.boxes.calibration import Calibration
from rsel_backend.detection import training_set
from rsel_backend.detection.calls import PatchRequest
from rsel_backend.detection.detections import DetectionResult, Detections, checksum
from rsel_backend.detection.patch_source import PatchSource
from rsel_backend.detection.postprocessing import GivenObjects, Postprocessor
from rsel_backend.encoders.cache import FeatureCache
from rsel_backend.files import write_bytes
from rsel_backend.jobs.encoding import Encoders, Report
from rsel_backend.jobs.job import JobInput
from rsel_backend.jobs.tuning_record import TuningFolder
from rsel_backend.labels.objects import Objects

# A running project is told what has been found after this long, and then after ever longer.
FIRST_SECONDS, GROWTH, MOST_SECONDS = 15, 4, 600
# Where nothing more is wanted, picks are made among so many images, or as many as have so many patches.
MOST_CANDIDATES, CANDIDATES_PATCHES, LEAST_CANDIDATES = 600, 600_000, 100
N_REVISITED = 150


class TrainedDetector(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    """The newest detector of a pool. All of it can be made again, so a damaged one is none."""

    key: str = ""
    weights: bytes = b""
    held_out: dict[str, int | None] = {}  # by content, in hex
    judged: str = ""  # the key of what follows
    classes: list[str] = []
    calibration: list[list] = []  # its arrays
    their_edges: bool = True
    n_tried: int = 0

    @property
    def postprocessor(self) -> Postprocessor:
        calibration = Calibration(*map(np.array, self.calibration))
        return Postprocessor(self.classes, bool(self.weights), calibration, self.their_edges, self.n_tried)


class DetectionJob:
    def __init__(self, encoders: Encoders, subject: JobInput, report: Report) -> None:
        self._encoders, self._subject, self._report = encoders, subject, report
        self.warnings: list[str] = []
        self._labels = cast(Mapping[bytes, Objects], subject.labels)
        self._suggested = {content: _scored(cast(Objects, each)) for content, each in subject.suggested.items()}
        drawn = {name for each in self._labels.values() for name in each.labels}
        self._learnt = sorted(drawn.intersection(subject.words))
        self._file = TuningFolder(encoders.settings.data_dir, subject.scope).folder / "detector.json"

    def run(self, *, staged: bool = False) -> Iterator[DetectionResult | None]:
        """With `staged`, what older detectors found serves until the newest has looked."""
        with self._encoders.cache(f"regions {self._file.parent.name}") as cache:
            have = cache.contents() & self._subject.files.keys()
            found = {each: Detections.unpack(packed) for each in have if (packed := cache.by_content(each)) is not None}
            if (kept := self._read()).judged and staged:
                yield self._made(kept, found)
            kept, camera = self._renewed(kept)
            wanted = self._by_need(kept, found, camera)
            found = found if staged else {content: found[content] for content in wanted if content in found}
            due, wait = time.monotonic() + FIRST_SECONDS, FIRST_SECONDS
            for n_done in self._scan(kept, wanted, found, camera, cache):
                if staged and n_done > len(self._subject.front):
                    if self._subject.is_outdated():
                        break
                    if time.monotonic() > due:
                        yield self._made(kept, found)
                        due = time.monotonic() + (wait := min(GROWTH * wait, MOST_SECONDS))
            yield self._made(kept, found)

    def detector(self) -> tuple[TrainedDetector, int]:
        """Train one, and look at no other image. Also returns the number of patches that it cuts an image into."""
        kept, camera = self._renewed(self._read())
        return kept, camera.lens.n_patches

    def _renewed(self, kept: TrainedDetector) -> tuple[TrainedDetector, PatchSource]:
        camera = PatchSource(self._encoders, self._subject, training_set.patches_for(self._labels, self._learnt))
        return self._judged(self._trained(kept, camera), camera), camera

    def _trained(self, kept: TrainedDetector, camera: PatchSource) -> TrainedDetector:
        if (key := training_set.key_of(self._labels if self._learnt else {}, self._learnt, camera)) == kept.key:
            return kept
        if not self._learnt:
            return TrainedDetector(key=key)
        executor, name = self._encoders.executor, self._subject.scope
        weights, held_out = training_set.train(self._labels, self._learnt, camera, executor, name, self._report)
        return TrainedDetector(
            key=key, weights=weights, held_out={content.hex(): head for content, head in held_out.items()}
        )

    def _judged(self, kept: TrainedDetector, camera: PatchSource) -> TrainedDetector:
        classes, iou = (
            [*self._learnt, *sorted(self._subject.words.keys() - self._learnt)],
            self._subject.standard["iou"],
        )
        tried = [bytes.fromhex(content) for content, head in kept.held_out.items() if head is not None]
        codes = [self._known(content).code for content in tried]
        judged = _digest([kept.key, classes, iou, codes, Calibration._fields])  # one of another layout is fitted again
        if judged == kept.judged:
            return kept
        parts = camera.look([self._shot(kept, content) for content in tried], kept.weights)
        cases = [(look, self._known(shot.content)) for shot, look in chain.from_iterable(parts) if look]
        judge = Postprocessor.fit(classes, bool(kept.weights), cases, iou)
        fitted = {"calibration": [each.tolist() for each in judge.calibration], "their_edges": judge.their_edges}
        kept = kept.model_copy(update={"judged": judged, "classes": classes, "n_tried": judge.n_tried} | fitted)
        self._file.parent.mkdir(parents=True, exist_ok=True)
        write_bytes(self._file, kept.model_dump_json().encode())
        return kept

    def _by_need(self, kept: TrainedDetector, found: Mapping[bytes, Detections], camera: PatchSource) -> list[bytes]:
        """The head of the queue and the source; then by turns the doubtful and the unseen; then the rest of each."""
        subject = self._subject
        source = list(map(bytes.fromhex, kept.held_out)) or sorted(self._labels)[:LEAST_CANDIDATES]
        others = sorted(subject.files.keys() - self._labels.keys())  # a digest's order is a random one
        if subject.n_picks is not None or not kept.weights:
            size = min(max(CANDIDATES_PATCHES // camera.lens.n_patches, LEAST_CANDIDATES), MOST_CANDIDATES)
            suggested = sorted(self._suggested) if subject.n_picks is None else []
            return list(
                dict.fromkeys([*subject.front, *source, *others[: max(size, 3 * (subject.n_picks or 0))], *suggested])
            )
        unseen = [content for content in others if content not in found]
        seen = sorted((each for each in others if each in found), key=lambda each: found[each].confidence)
        by_turns = filter(None, chain.from_iterable(zip_longest(seen[:N_REVISITED], unseen)))
        return list(dict.fromkeys([*subject.front, *source, *by_turns, *seen, *sorted(self._labels)]))

    def _scan(
        self,
        kept: TrainedDetector,
        wanted: list[bytes],
        found: dict[bytes, Detections],
        camera: PatchSource,
        cache: FeatureCache,
    ) -> Iterator[int]:
        """Bring `found` up to date, and yield how many that has taken so far."""
        newest, judge, n_done = checksum(kept.judged), kept.postprocessor, 0
        stale = [each for each in wanted if each not in found or found[each][:2] != (newest, self._known(each).code)]
        learnt = {each: found.get(each) for each in stale if kept.held_out.get(each.hex(), 0) is None}
        for part in camera.look([self._shot(kept, content) for content in stale], kept.weights):
            new = {
                content: judge.sighting(look, self._known(content), newest, learnt.get(content))
                for (content, *_), look in part
                if look
            }
            cache.put({content: each.pack() for content, each in new.items()}, [])
            found |= new
            self._report(
                "Drawing boxes" if kept.weights else "Looking for objects", n_done := n_done + len(part), len(stale)
            )
            yield n_done
        if n_lost := sum(each not in found or found[each].detector != newest for each in stale):
            self.warnings.append(
                f"The detector could not get {n_lost:,} of the images. It tries again after the next batch."
            )

    def _known(self, content: bytes) -> GivenObjects:
        return GivenObjects(self._labels.get(content), self._suggested.get(content))

    def _shot(self, kept: TrainedDetector, content: bytes) -> PatchRequest:
        return PatchRequest(content, only=kept.held_out.get(content.hex()), rects=self._known(content).rects)

    def _made(self, kept: TrainedDetector, found: Mapping[bytes, Detections]) -> DetectionResult:
        key = _digest([kept.judged, sorted((content, each.detector, each.given) for content, each in found.items())])
        used = ["regions", *["detector"] * bool(kept.weights), *["another model's boxes"] * bool(self._suggested)]
        return DetectionResult(
            key, used, dict(found), checksum(kept.judged), kept.postprocessor.skills if kept.weights else {}
        )

    def _read(self) -> TrainedDetector:
        try:
            return TrainedDetector.model_validate_json(self._file.read_bytes())
        except (OSError, ValueError):
            return TrainedDetector()


def _scored(drawing: Objects) -> Objects:
    return replace(drawing, scores=drawing.scores or (1.0,) * len(drawing.boxes))


def _digest(values: list[object]) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]
