"""A model for boxes is the detector itself, which has never leant on the pool."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from rsel_backend.detection.graph import detector_graph
from rsel_backend.detection.job import DetectionJob
from rsel_backend.encoders.pretrained.patches import PatchEncoder
from rsel_backend.errors import InputError
from rsel_backend.jobs.job import JobInput
from rsel_backend.labels.object_scores import judged
from rsel_backend.labels.objects import Objects
from rsel_backend.model.measuring import Tally
from rsel_backend.model.student import ExportedModel, TrainingInput


class BoxTrainer:
    takes_prelabels = False
    outputs = (
        "`image` takes one image at a time. `boxes` has the left, top, right and bottom of each object in pixels, "
        "`classes` its place among the classes, and `probabilities` its chance of being right. `confidence` is the "
        "chance that the whole image is right. `abstain` is true if the model is unsure of most of its boxes."
    )

    def make(self, course: TrainingInput, teacher: object, rows: Mapping[bytes, int]) -> ExportedModel:
        if course.best:
            raise InputError("there is only one model for boxes: leave out --best")
        material, name = course.material, course.encoders.settings.tuned_model
        labels = {content: each.text for content, each in course.labels.items()}
        subject = JobInput(material.scope, "", material.files, {}, labels, material.words, standard=material.standard)
        kept, n_patches = DetectionJob(course.encoders, subject, course.report).detector()
        judge = kept.postprocessor
        codes = [course.classes.index(each) for each in judge.classes if each in course.classes]
        encoder = PatchEncoder(course.encoders.frozen_layers.pinned)
        graph = detector_graph(encoder, n_patches, kept.weights, judge.calibration, codes)
        thresholds = judge.calibration.thresholds[list(map(judge.classes.index, course.classes))]
        return ExportedModel(graph, list(map(bytes.fromhex, kept.held_out)), [name], thresholds.round(4).tolist())

    def tallies(self, guess: str, truth: str, standard: Mapping[str, float]) -> dict[str, Tally]:
        given, true = Objects.from_text(guess), Objects.from_text(truth)
        (twins, counted), names = judged(given, true, standard["iou"]), np.array(given.labels, object)
        hits, n_given, n_true = Counter(names[twins >= 0]), Counter(names[counted]), Counter(true.labels)
        return {name: Tally(hits[name], n_given[name], n_true[name]) for name in {*n_given, *n_true} - true.unknown}
