"""Export the trained detector. It needs no distilling, because it looks at one image at a time."""

from collections.abc import Mapping
from typing import ClassVar

from rsel_backend.core.estimator import Fit
from rsel_backend.detection.job import DetectionJob
from rsel_backend.encoders.pretrained.patches import PatchEncoder
from rsel_backend.errors import InputError
from rsel_backend.jobs.job import JobInput
from rsel_backend.kinds.trainer import Trainer
from rsel_backend.labels.answer import Answer
from rsel_backend.labels.boxes import boxed
from rsel_backend.labels.masks import MaskedObjects, masked
from rsel_backend.labels.objects import Objects
from rsel_backend.model.running import Prediction
from rsel_backend.model.student import ExportedModel, TrainingInput
from rsel_backend.segmentation.job import SegmentationJob


class BoxTrainer(Trainer):
    uses_prelabels = False
    job: ClassVar[type[DetectionJob]] = DetectionJob
    outputs = (
        "`image` takes one image at a time. `boxes` has the left, top, right and bottom of each object in pixels, "
        "`classes` its place among the classes, and `probabilities` its chance of being right. `confidence` is the "
        "chance that the whole image is right. `abstain` is true if the model is unsure of most of its boxes."
    )

    def make(self, given: TrainingInput, teacher: Fit | None, rows: Mapping[bytes, int]) -> ExportedModel:
        architecture, shapes = self.job.architecture, self.job.architecture.answer.shapes_name
        if given.best is not None:
            raise InputError(f"there is only one model for {shapes}: leave out --best and --small")
        data, name = given.data, given.encoders.settings.tuned_model
        labels = {content: each.answer for content, each in given.labels.items()}
        job_input = JobInput(data.scope, "", data.files, {}, labels, data.words, standard=data.standard)
        kept, n_patches = self.job(given.encoders, job_input, given.report).detector()
        judge = kept.postprocessor
        codes = [given.classes.index(each) for each in judge.classes if each in given.classes]
        encoder = PatchEncoder(given.encoders.frozen_layers.pinned)
        graph = architecture.graph(encoder, n_patches, kept.weights, judge.calibration, codes)
        thresholds = judge.calibration.thresholds[list(map(judge.classes.index, given.classes))]
        return ExportedModel(graph, list(map(bytes.fromhex, kept.held_out)), [name], thresholds.round(4).tolist())

    def answer(self, answer_type: type[Answer], prediction: Prediction) -> Objects:
        assert prediction.boxes is not None
        found = zip(prediction.labels, prediction.boxes / (prediction.size * 2), prediction.probabilities, strict=True)
        return Objects.scored((boxed(name, *rect), chance) for name, rect, chance in found)


class MaskTrainer(BoxTrainer):
    job = SegmentationJob
    outputs = (
        f"{BoxTrainer.outputs} `masks` has the image's height and width. Each pixel holds the place of its object "
        "counted from 1, or 0 for none. `areas` has each object's number of pixels."
    )

    def answer(self, answer_type: type[Answer], prediction: Prediction) -> Objects:
        assert prediction.masks is not None
        found = zip(prediction.labels, prediction.masks, prediction.probabilities, strict=True)
        return MaskedObjects.scored((masked(name, mask), chance) for name, mask, chance in found)
