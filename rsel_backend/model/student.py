"""Distil the labels and the pre-labels into a small student model, which can label a new image without the pool."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rsel_backend.encoders.graphs.onnx_graph import Value
from rsel_backend.encoders.pretrained.image_text import ImageTextEncoder
from rsel_backend.errors import InputError, RselError
from rsel_backend.jobs.encoding import Encoders, Report, batches, fetch_model, rows_or_mean
from rsel_backend.jobs.student import CROPS_PER_CALL, Student
from rsel_backend.jobs.tuning_calls import CachedTokens, Schedule, TunerFactory, exported_features, exports_in_8_bits
from rsel_backend.model.checkpoint import checkpoint
from rsel_backend.model.classifier import HeadType, fit_classifier
from rsel_backend.model.image_text_branch import (
    ALL_GONE,
    BranchInput,
    ImageTextBranch,
    needs_branch,
    whole_image_branch,
)
from rsel_backend.model.student_graph import student_graph
from rsel_backend.model.training_set import TrainingLabel, TrainingSet

MOST_TRAINING_IMAGES = 6_000
# Each training image is used in up to three crops, until there are this many crops in all.
MOST_CROPS, ENOUGH_CROPS = 3, 3_000
N_VIEWS = 6  # how often the training sees each image, in any of its crops
# The validation images are not trained on, and calibrate the model's confidence.
VALIDATION_SHARE, MOST_VALIDATION_IMAGES = 0.08, 300


class TrainingInput(NamedTuple):
    """What a kind's trainer is given."""

    data: TrainingSet
    encoders: Encoders
    classes: list[str]
    labels: Mapping[bytes, TrainingLabel]  # These may be trained on.
    prelabels: Mapping[bytes, TrainingLabel]
    held_out: Mapping[bytes, TrainingLabel]  # People's labels that may calibrate the confidence, but change no answer.
    best: bool | None  # whether to add the image-text branch, or None to let the validation images decide
    seed: int
    report: Report
    note: Callable[[str], None]


class ExportedModel(NamedTuple):
    graph: bytes
    learnt: list[bytes]
    encoders: list[str]
    thresholds: list[float] | None = None
    tuned_encoder: Mapping[str, bytes] = {}  # the files of a checkpoint, by name


def train_student(
    given: TrainingInput,
    head: HeadType,
    targets: Mapping[bytes, np.ndarray],
    tuner_factory: TunerFactory,
    make_branch: Callable[[BranchInput], ImageTextBranch] = whole_image_branch,
    *,
    may_enlarge: bool = False,
) -> ExportedModel:
    """`targets` has each class's probability, or -1, for the labelled, pre-labelled and held-out images.

    If it `may_enlarge` the images, people's labels choose the resolution. Each must then be one class.
    """
    encoders, executor = given.encoders, given.encoders.executor
    image_text = _image_text_encoder(given)
    training, validation = _split(given, targets, np.random.default_rng(given.seed))
    student = Student(encoders, tuner_factory, given.data.files, given.report, portable=True)
    # This refuses a model that cannot be exported, before the slow work.
    executor.run(exports_in_8_bits, student.backbone, b"")
    if may_enlarge:
        people = {content: each.answer for content, each in given.labels.items() if each.is_peoples}
        student = student.at_best_resolution(people)
    n_crops = min(MOST_CROPS, math.ceil(ENOUGH_CROPS / len(training)))
    if not (crops := student.crops(training, n_crops, "Preparing the training images")):
        raise InputError(ALL_GONE)
    learnt, n_training = list(dict.fromkeys(crop.content for crop in crops)), len(crops)
    crops += student.crops([*validation, *given.held_out], 1, "Preparing the validation images")
    contents = [crop.content for crop in crops]
    table = np.stack([targets[content] for content in contents])
    wanted = head.tuning_targets(table[:n_training])
    tuned = student.train(
        crops[:n_training], wanted, Schedule(N_VIEWS / n_crops), f"model {id(student)}", "Training the model"
    )
    in_8_bits = executor.run(exports_in_8_bits, student.backbone, tuned)
    parts = [
        executor.run(exported_features, CachedTokens(student.backbone, batch), tuned, in_8_bits)
        for batch in batches(crops, CROPS_PER_CALL, partial(given.report, "Calibrating the model"))
    ]
    features, branch = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}, None
    held_out, is_training = np.array([each in given.held_out for each in contents]), np.arange(len(crops)) < n_training
    fit = partial(fit_classifier, head, targets=table, training=is_training, held_out=held_out, seed=given.seed)
    classifier, names = fit(features), [encoders.frozen_layers.name]
    if image_text:
        files = {content: given.data.files[content] for content in contents}
        branch = make_branch(BranchInput(encoders, files, {each: targets[each] for each in training}, given.report))
        features |= {name: rows_or_mean(each, branch.contents, contents) for name, each in branch.features.items()}
        with_branch, judged = fit(features), ~is_training & ~held_out
        unseen = {name: each[judged] for name, each in features.items()}
        if given.best or needs_branch(with_branch, classifier, unseen, table[judged]):
            classifier, names = with_branch, [*names, image_text.name]
        else:
            branch = None

    backbone = student.backbone.graph(in_8_bits, tuned)

    def in_graph(image: Value) -> dict[str, Value]:
        return backbone.of_image(image) | (branch.in_graph(image) if branch else {})

    thresholds = None if classifier.threshold is None else [classifier.threshold] * len(given.classes)
    return ExportedModel(student_graph(in_graph, head, classifier), learnt, names, thresholds, checkpoint(backbone))


def _image_text_encoder(given: TrainingInput) -> ImageTextEncoder | None:
    """Return the encoder for the image-text branch. Only `--best` insists on one that is turned off or missing."""
    encoder = given.encoders.image_text
    if given.best is not None:
        if given.best and encoder is None:
            raise InputError("--best adds the image-text model, and RSEL_TEXT_MODEL is none: unset it")
        return encoder if given.best else None
    if encoder is None or not given.encoders.settings.view_images:
        return None
    try:
        fetch_model(encoder)
    except RselError as error:
        given.note(f"Warning: the model goes without the image-text encoder, and may be less often right: {error}")
        return None
    return encoder


def _split(
    given: TrainingInput, targets: Mapping[bytes, np.ndarray], rng: np.random.Generator
) -> tuple[list[bytes], list[bytes]]:
    """Return the training images, people's first, and the validation images, which are people's only if need be."""

    def shuffled(contents: Sequence[bytes]) -> list[bytes]:
        return [contents[row] for row in rng.permutation(len(contents))]

    people = shuffled(sorted(content for content, each in given.labels.items() if each.is_peoples))
    others = shuffled(sorted({*given.labels, *given.prelabels}.difference(people)))
    group_of = {content: group for group in given.data.groups for content in group}
    left = np.sum([targets[content] > 0.5 for content in people + others], axis=0)
    wanted = min(VALIDATION_SHARE * len(people + others), MOST_VALIDATION_IMAGES)
    validation, barred = list[bytes](), set[bytes]()
    for content in others + people:
        own = [each for each in group_of.get(content, [content]) if each in given.labels or each in given.prelabels]
        gone = np.sum([targets[each] > 0.5 for each in own], axis=0)
        if len(barred) + len(own) <= wanted and content not in barred and (left - gone >= 3)[gone > 0].all():
            validation.append(content)
            barred.update(own)
            left -= gone
    usable = [content for content in people + others if content not in barred]
    # The classes are interleaved, so that the limit does not cut off a rare one.
    seen, turns = np.zeros(len(given.classes), int), list[float]()
    for content in usable:
        seen += (held := targets[content] > 0.5)
        turns.append(seen[held].min() if held.any() else len(turns) / len(seen))
    return [usable[row] for row in np.argsort(turns, kind="stable")[:MOST_TRAINING_IMAGES]], validation
