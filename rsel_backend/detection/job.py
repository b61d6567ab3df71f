"""The job for boxes. It trains a detector on the labels and runs it on the pool, starting at the head of the queue."""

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
from rsel_backend.encoders.cache import FeatureCache, digest
from rsel_backend.files import write_bytes
from rsel_backend.jobs.encoding import Encoders, Report
from rsel_backend.jobs.job import JobInput
from rsel_backend.jobs.tuning_record import TuningFolder
from rsel_backend.labels.objects import Objects

# A running project gets its first partial result after a short time, and the next ones at growing intervals.
FIRST_SECONDS, GROWTH, MOST_SECONDS = 15, 4, 600
# If only picks are wanted, they are made from a sample. Its size is set by a budget of patches, within these limits.
MOST_CANDIDATES, CANDIDATES_PATCHES, LEAST_CANDIDATES = 600, 600_000, 100
N_REVISITED = 150  # A new detector goes back to this many of the least confident images before all others are seen.

Found = dict[bytes, Detections]


class TrainedDetector(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    """A pool's newest detector, as stored in `detector.json`. It can be trained again, so a damaged file is ignored."""

    key: str = ""
    weights: bytes = b""
    held_out: dict[str, int | None] = {}  # For each training image's content in hex, the head that held it out.
    judged: str = ""  # the key of the calibration, which the next fields hold
    classes: list[str] = []
    calibration: list[list] = []
    their_edges: bool = True
    n_tried: int = 0

    @property
    def postprocessor(self) -> Postprocessor:
        calibration = Calibration(*map(np.array, self.calibration))
        return Postprocessor(self.classes, bool(self.weights), calibration, self.their_edges, self.n_tried)


class DetectionJob:
    def __init__(self, encoders: Encoders, job_input: JobInput, report: Report) -> None:
        self._encoders, self._input, self._report = encoders, job_input, report
        self.warnings: list[str] = []
        self._labels = cast(Mapping[bytes, Objects], job_input.labels)
        self._suggested = {content: _scored(cast(Objects, each)) for content, each in job_input.suggested.items()}
        drawn = {name for each in self._labels.values() for name in each.labels}
        self._classes = sorted(drawn.intersection(job_input.words))  # The detector is trained on these.
        self._file = TuningFolder(encoders.settings.data_dir, job_input.scope).folder / "detector.json"

    def run(self, *, staged: bool = False) -> Iterator[DetectionResult | None]:
        """With `staged`, the results of older detectors are used until the newest has seen each image."""
        with self._encoders.cache(f"regions {self._file.parent.name}") as cache:
            have = cache.contents() & self._input.files.keys()
            found = {each: Detections.unpack(packed) for each in have if (packed := cache.by_content(each)) is not None}
            if (detector := self._read()).judged and staged:
                yield self._result(detector, found)
            detector, source = self._updated(detector)
            wanted = self._by_priority(detector, found, source)
            found = found if staged else {content: found[content] for content in wanted if content in found}
            due, wait = time.monotonic() + FIRST_SECONDS, FIRST_SECONDS
            for n_done in self._scan(detector, wanted, found, source, cache):
                if staged and n_done > len(self._input.front):
                    if self._input.is_outdated():
                        break
                    if time.monotonic() > due:
                        yield self._result(detector, found)
                        due = time.monotonic() + (wait := min(GROWTH * wait, MOST_SECONDS))
            yield self._result(detector, found)

    def detector(self) -> tuple[TrainedDetector, int]:
        """Train a detector without running it on the pool. Also returns its number of patches for an image."""
        detector, source = self._updated(self._read())
        return detector, source.settings.n_patches

    def _updated(self, detector: TrainedDetector) -> tuple[TrainedDetector, PatchSource]:
        source = PatchSource(self._encoders, self._input, training_set.patches_for(self._labels, self._classes))
        return self._calibrated(self._trained(detector, source), source), source

    def _trained(self, detector: TrainedDetector, source: PatchSource) -> TrainedDetector:
        labels, names = self._labels if self._classes else {}, set(self._classes)
        given = [
            (content, each.instances, each.crowds, sorted(each.unknown & names)) for content, each in labels.items()
        ]
        if (key := _digest([sorted(given), self._classes, source.settings.model_key])) == detector.key:
            return detector
        if not self._classes:
            return TrainedDetector(key=key)
        weights, held_out = training_set.train(self._labels, self._classes, source, self._input.scope, self._report)
        return TrainedDetector(key=key, weights=weights, held_out={each.hex(): head for each, head in held_out.items()})

    def _calibrated(self, detector: TrainedDetector, source: PatchSource) -> TrainedDetector:
        classes = [*self._classes, *sorted(self._input.words.keys() - self._classes)]
        iou = self._input.standard["iou"]
        tried = [bytes.fromhex(content) for content, head in detector.held_out.items() if head is not None]
        codes = [self._given(content).checksum for content in tried]
        # The fields are in the key so that a calibration that another release stored is fitted again.
        judged = _digest([detector.key, classes, iou, codes, Calibration._fields])
        if judged == detector.judged:
            return detector
        parts = source.detect([self._request(detector, content) for content in tried], detector.weights)
        cases = [(raw, self._given(content)) for part in parts for content, raw in part.items() if raw]
        postprocessor = Postprocessor.fit(classes, bool(detector.weights), cases, iou)
        detector.judged, detector.classes, detector.n_tried = judged, classes, postprocessor.n_tried
        detector.calibration = [each.tolist() for each in postprocessor.calibration]
        detector.their_edges = postprocessor.their_edges
        self._file.parent.mkdir(parents=True, exist_ok=True)
        write_bytes(self._file, detector.model_dump_json().encode())
        return detector

    def _by_priority(self, detector: TrainedDetector, found: Found, source: PatchSource) -> list[bytes]:
        """Put the head of the queue and the training images first, then alternate uncertain and unseen images."""
        job_input = self._input
        labelled = list(map(bytes.fromhex, detector.held_out)) or sorted(self._labels)[:LEAST_CANDIDATES]
        others = sorted(job_input.files.keys() - self._labels.keys())  # Sorting by digest shuffles them.
        if job_input.n_picks is not None or not detector.weights:
            size = min(max(CANDIDATES_PATCHES // source.settings.n_patches, LEAST_CANDIDATES), MOST_CANDIDATES)
            suggested = sorted(self._suggested) if job_input.n_picks is None else []
            sample = others[: max(size, 3 * (job_input.n_picks or 0))]
            return list(dict.fromkeys([*job_input.front, *labelled, *sample, *suggested]))
        unseen = [content for content in others if content not in found]
        seen = sorted((each for each in others if each in found), key=lambda each: found[each].confidence)
        alternating = filter(None, chain.from_iterable(zip_longest(seen[:N_REVISITED], unseen)))
        return list(dict.fromkeys([*job_input.front, *labelled, *alternating, *seen, *sorted(self._labels)]))

    def _scan(
        self, detector: TrainedDetector, wanted: list[bytes], found: Found, source: PatchSource, cache: FeatureCache
    ) -> Iterator[int]:
        """Bring `found` up to date, and yield how many images have been searched so far."""
        newest, postprocessor, n_done = checksum(detector.judged), detector.postprocessor, 0
        current = {each for each in wanted if each in found and found[each][:2] == (newest, self._given(each).checksum)}
        stale = [each for each in wanted if each not in current]
        earlier = {each: found.get(each) for each in stale if detector.held_out.get(each.hex(), 0) is None}
        for batch in source.detect([self._request(detector, content) for content in stale], detector.weights):
            new = {
                content: postprocessor.apply(raw, self._given(content), newest, earlier.get(content))
                for content, raw in batch.items()
                if raw
            }
            cache.put({content: each.pack() for content, each in new.items()})
            found |= new
            n_done += len(batch)
            self._report("Drawing boxes" if detector.weights else "Looking for objects", n_done, len(stale))
            yield n_done
        if n_lost := sum(each not in found or found[each].detector != newest for each in stale):
            self.warnings.append(
                f"The detector could not get {n_lost:,} of the images. It tries again after the next batch."
            )

    def _given(self, content: bytes) -> GivenObjects:
        return GivenObjects(self._labels.get(content), self._suggested.get(content))

    def _request(self, detector: TrainedDetector, content: bytes) -> PatchRequest:
        return PatchRequest(content, only_head=detector.held_out.get(content.hex()), rects=self._given(content).rects)

    def _result(self, detector: TrainedDetector, found: Found) -> DetectionResult:
        versions = sorted((content, each.detector, each.given) for content, each in found.items())
        key = _digest([detector.judged, versions])
        sources = {"regions": True, "detector": detector.weights, "another model's boxes": self._suggested}
        used = [name for name, is_used in sources.items() if is_used]
        scores = detector.postprocessor.class_scores if detector.weights else {}
        return DetectionResult(key, used, dict(found), checksum(detector.judged), scores)

    def _read(self) -> TrainedDetector:
        try:
            return TrainedDetector.model_validate_json(self._file.read_bytes())
        except (OSError, ValueError):
            return TrainedDetector()


def _scored(objects: Objects) -> Objects:
    return replace(objects, scores=objects.scores or (1.0,) * len(objects.instances))


def _digest(values: list[object]) -> str:
    return digest(ascii(values).encode()).hex()[:16]
