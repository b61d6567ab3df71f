"""The job for objects. It trains a detector on the labels and runs it on the pool, from the head of the queue on."""

import time
from collections.abc import Iterator, Mapping
from itertools import chain, zip_longest
from typing import ClassVar, cast

from rsel_backend.core.boxes.calibration import WEIGHTS, Calibration
from rsel_backend.detection import training_set
from rsel_backend.detection.architecture import Architecture
from rsel_backend.detection.calls import PatchRequest, RawDetections
from rsel_backend.detection.detections import DetectionResult, Detections, checksum
from rsel_backend.detection.other_models import OtherModels
from rsel_backend.detection.patch_source import PatchSource
from rsel_backend.detection.postprocessing import GivenObjects, Postprocessor
from rsel_backend.detection.trained import TrainedDetector, texts
from rsel_backend.encoders.cache import FeatureCache, digest
from rsel_backend.jobs.encoding import Encoders, Report
from rsel_backend.jobs.job import JobInput
from rsel_backend.jobs.tuning_record import TuningFolder
from rsel_backend.labels.objects import Objects

# A running project gets its first partial result after a short time, and the next ones at growing intervals.
FIRST_SECONDS, GROWTH, MOST_SECONDS = 15, 4, 600
# If only picks are wanted, they are made from a sample. Its size is set by a budget of patches, within these limits.
MOST_CANDIDATES, CANDIDATES_PATCHES, LEAST_CANDIDATES = 600, 600_000, 100
# The sample is smaller before there is a detector, so that the first batch comes soon, and if a slow model must see it.
FEW_CANDIDATES, PROPOSED_AT_ONCE = 150, 16
N_REVISITED = 150  # A new detector goes back to this many of the least confident images before all others are seen.

Found = dict[bytes, Detections]
Raw = Mapping[bytes, RawDetections | None]


class DetectionJob:
    architecture: ClassVar[Architecture] = Architecture()
    other_models: ClassVar[type[OtherModels]] = OtherModels
    cache_name: ClassVar[str] = "regions"

    def __init__(self, encoders: Encoders, job_input: JobInput, report: Report) -> None:
        self._encoders, self._input, self._report = encoders, job_input, report
        self.warnings: list[str] = []
        self._labels = cast(Mapping[bytes, Objects], job_input.labels)
        self._verdicts = cast(Mapping[bytes, Objects], job_input.verdicts)
        self._others = self.other_models(encoders, job_input, report, self.warnings)
        drawn = {name for each in self._labels.values() for name in each.labels}
        self._classes = sorted(drawn.intersection(job_input.words))  # The detector is trained on these.
        self._file = TuningFolder(encoders.settings.data_dir, job_input.scope).detector

    def run(self, *, staged: bool = False) -> Iterator[DetectionResult | None]:
        """With `staged`, the results of older detectors are used until the newest has seen each image."""
        with self._encoders.cache(f"{self.cache_name} {self._file.parent.name}") as cache:
            have = cache.contents() & self._input.files.keys()
            found = {each: Detections.unpack(packed) for each in have if (packed := cache.by_content(each)) is not None}
            if (detector := TrainedDetector.read(self._file)).judged and staged:
                yield self._result(detector, found)
            source = self._source()
            detector = self._calibrated(self._trained(detector, source, exactly=False), source, self._others)
            wanted = self._by_priority(detector, found, source)
            found = found if staged else {content: found[content] for content in wanted if content in found}
            due, wait = time.monotonic() + FIRST_SECONDS, FIRST_SECONDS
            for n_done in self._scan(detector, wanted, found, source, cache):
                is_past_front = n_done > len(self._input.front)
                # The first labels are worth far more than what is drawn without any, so they never wait.
                if staged and (is_past_front or not detector.weights) and self._input.is_outdated():
                    break
                if staged and is_past_front and time.monotonic() > due:
                    yield self._result(detector, found)
                    due = time.monotonic() + (wait := min(GROWTH * wait, MOST_SECONDS))
            yield self._result(detector, found)

    def detector(self) -> tuple[TrainedDetector, int]:
        """Train a detector on all the labels, to stand alone. Also returns its number of patches for an image."""
        source = self._source()
        detector = self._trained(TrainedDetector.read(self._file), source, exactly=True)
        return self._calibrated(detector, source, None), source.settings.n_patches

    def _source(self) -> PatchSource:
        return PatchSource(self._encoders, self._input, self._n_patches(), self.architecture)

    def _n_patches(self) -> int:
        return training_set.patches_for(self._labels, self._classes)

    def _trained(self, detector: TrainedDetector, source: PatchSource, *, exactly: bool) -> TrainedDetector:
        labels, verdicts = self._labels, self._verdicts
        setting = _digest([self._classes, source.settings.model_key, source.settings.n_patches, self.architecture.key])
        if detector.serves(setting, labels, verdicts, exactly=exactly):
            return detector
        detector = TrainedDetector(setting=setting, labels=texts(labels), verdicts=texts(verdicts))
        if self._classes:
            given = labels, verdicts, self._classes, source, self._input.scope, self._report
            detector.weights, held_out = training_set.train(*given)
            detector.held_out = {content.hex(): head for content, head in held_out.items()}
        return detector

    def _calibrated(
        self, detector: TrainedDetector, source: PatchSource, others: OtherModels | None
    ) -> TrainedDetector:
        """Weigh the detector and the `others` on the held-out images, and leave those ready to be asked."""
        classes = [*self._classes, *sorted(self._input.words.keys() - self._classes)]
        iou, taught = self._input.standard["iou"], list(map(bytes.fromhex, detector.labels))
        tried = [bytes.fromhex(content) for content, head in detector.held_out.items() if head is not None]
        beside = others and [others.key, [GivenObjects(None, others.imported.get(each)).checksum for each in tried]]
        # The fields are in the key so that a calibration that another release stored is fitted again.
        form = Calibration._fields, len(WEIGHTS)
        judged = _digest([detector.setting, detector.labels, detector.verdicts, classes, iou, beside, form])
        if judged == detector.judged:
            if others:
                others.learn(taught, with_pretrained=detector.with_pretrained)
            return detector
        requests = [self._request(detector, content, GivenObjects(None, None)) for content in tried]
        raw: Raw = dict(chain.from_iterable(part.items() for part in source.detect(requests, detector.weights)))
        if others:
            detector = self._with_refinement(detector, raw)
            raw = self._refined(detector, raw)

        def fitted(given: Mapping[bytes, GivenObjects]) -> Postprocessor:
            cases = [(each, given[content]) for content, each in raw.items() if each]
            return Postprocessor.fit(classes, bool(detector.weights), cases, iou)

        postprocessor = fitted({content: GivenObjects(self._labels[content], None) for content in tried})
        with_pretrained = bool(others and others.is_pretrained_useful(postprocessor.f1))
        if others:
            others.learn(taught, with_pretrained=with_pretrained)
            postprocessor = fitted(others.given(tried)) if others.used else postprocessor
        # What failed is tried again in the next job.
        judged = _digest([judged, "in part"]) if self.warnings else judged
        detector = detector.calibrated(judged, postprocessor, with_pretrained=with_pretrained)
        detector.write(self._file)
        return detector

    def _by_priority(self, detector: TrainedDetector, found: Found, source: PatchSource) -> list[bytes]:
        """Put the head of the queue and the training images first, then alternate uncertain and unseen images."""
        job_input = self._input
        labelled = list(map(bytes.fromhex, detector.held_out)) or sorted(self._labels)[:LEAST_CANDIDATES]
        others = sorted(job_input.files.keys() - self._labels.keys())  # Sorting by digest shuffles them.
        if job_input.n_picks is not None or not (detector.weights or self._others.proposes):
            most = MOST_CANDIDATES if detector.weights and not self._others.proposes else FEW_CANDIDATES
            size = min(max(CANDIDATES_PATCHES // source.settings.n_patches, LEAST_CANDIDATES), most)
            suggested = sorted(self._others.imported) if job_input.n_picks is None else []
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
        n_warnings = len(self.warnings)
        stamps = {each: (newest, self._others.stored(each).checksum) for each in wanted}
        stale = [each for each in wanted if each not in found or found[each][:2] != stamps[each]]
        earlier = {each: found.get(each) for each in stale if detector.held_out.get(each.hex(), 0) is None}
        # Another model goes through a few images at a time, so that the head of the queue need not wait for the rest.
        size = PROPOSED_AT_ONCE if self._others.proposes else max(len(stale), 1)
        for given in (self._others.given(stale[start : start + size]) for start in range(0, len(stale), size)):
            for batch in source.detect([self._request(detector, *each) for each in given.items()], detector.weights):
                new = {
                    content: postprocessor.apply(raw, given[content], stamps[content], earlier.get(content))
                    for content, raw in self._refined(detector, batch).items()
                    if raw
                }
                if len(self.warnings) == n_warnings:  # What was found without a model that failed is found again.
                    cache.put({content: each.pack() for content, each in new.items()})
                found |= new
                n_done += len(batch)
                is_drawing = detector.weights or self._others.proposes
                drawing = f"Drawing {self.architecture.answer.shapes_name}"
                self._report(drawing if is_drawing else "Looking for objects", n_done, len(stale))
                yield n_done
        if n_lost := sum(each not in found or found[each].detector != newest for each in stale):
            self.warnings.append(
                f"The detector could not get {n_lost:,} of the images. It tries again after the next batch."
            )

    def _with_refinement(self, detector: TrainedDetector, held_out: Raw) -> TrainedDetector:
        """Decide which classes' shapes `_refined` changes. A box stays as it is."""
        return detector

    def _refined(self, detector: TrainedDetector, found: Raw) -> Raw:
        return found

    def _request(self, detector: TrainedDetector, content: bytes, given: GivenObjects) -> PatchRequest:
        return PatchRequest(content, only_head=detector.held_out.get(content.hex()), rects=given.rects)

    def _result(self, detector: TrainedDetector, found: Found) -> DetectionResult:
        versions = sorted((content, each.detector, each.given) for content, each in found.items())
        key = _digest([detector.judged, versions])
        used = ["regions", *["detector"] * bool(detector.weights), *self._others.used]
        scores = detector.postprocessor.class_scores if detector.weights else {}
        return DetectionResult(key, used, dict(found), checksum(detector.judged), scores)


def _digest(values: list[object]) -> str:
    return digest(ascii(values).encode()).hex()[:16]
