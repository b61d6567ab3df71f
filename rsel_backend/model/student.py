"""Teach a small encoder what the labels and the pre-labels say, so that a new image needs no pool."""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from rsel_backend.errors import InputError
from rsel_backend.jobs.encoding import FILES_PER_CALL, N_FETCHERS, Encoders, Report, fetch_model, fetched
from rsel_backend.model import student_calls as jobs
from rsel_backend.model.classifier import Examples, HeadType, fit_classifier
from rsel_backend.model.image_text_branch import ALL_GONE, BranchInput, ImageTextBranch, whole_image_branch
from rsel_backend.model.student_graph import Backbone, student_graph
from rsel_backend.model.training_set import Label, TrainingSet

MOST_TAUGHT = 6_000
# The model is also shown crops of each image, until it has so many views in all.
MOST_VIEWS, ENOUGH_VIEWS = 3, 3_000
N_EPOCHS, LEAST_SEEN, MOST_SEEN = 6, 600, 10_000
# Images that it does not learn from say how sure it should be.
TRIAL_SHARE, MOST_TRIED = 0.08, 300


class TrainingInput(NamedTuple):
    """What a kind's trainer is given."""

    material: TrainingSet
    encoders: Encoders
    classes: list[str]
    labels: Mapping[bytes, Label]  # that it may learn from
    prelabels: Mapping[bytes, Label]
    held_out: Mapping[bytes, Label]  # people's. They may say how sure it is, but nothing of what it answers.
    best: bool
    seed: int
    report: Report


class ExportedModel(NamedTuple):
    graph: bytes
    learnt: list[bytes]
    encoders: list[str]
    thresholds: list[float] | None = None


def train_student(
    course: TrainingInput,
    decider: HeadType,
    targets: Mapping[bytes, np.ndarray],
    tuner_factory: jobs.TunerFactory,
    second_sight: Callable[[BranchInput], ImageTextBranch] = whole_image_branch,
) -> ExportedModel:
    """`targets` has the chance of each class, or -1, for the labelled, pre-labelled and held-out images."""
    encoders, rng = course.encoders, np.random.default_rng(course.seed)
    taught, tried = _divide(course, targets, rng)
    second = encoders.image_text if course.best else None
    if course.best and second is None:
        raise InputError("--best adds the image-text model, and RSEL_TEXT_MODEL is none: unset it")
    n_views = min(MOST_VIEWS, math.ceil(ENOUGH_VIEWS / len(taught)))
    # There `rsel prune` finds what a killed run leaves.
    (home := encoders.settings.data_dir / "tuned").mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="training-", dir=home) as folder:
        desk = jobs.Workspace(fetch_model(encoders.frozen_layers), Path(folder), tuner_factory)
        views = _take_views(course, desk, [(taught, n_views), ([*tried, *course.held_out], 1)])
        is_taught = np.isin([each.hex() for each in views], [each.hex() for each in taught])
        wanted = np.stack([targets[content] for content in views])
        n_seen = min(max(N_EPOCHS * len(taught), LEAST_SEEN), MOST_SEEN)
        done, total = 0, encoders.executor.run(jobs.start, desk, decider.lessons(wanted[is_taught]), n_seen)
        while done < total:
            course.report("Teaching the model", done := encoders.executor.run(jobs.advance, desk), total)
        parts, in_8_bits = [], encoders.executor.run(jobs.exports_in_8_bits, desk)
        for start in range(0, len(views), jobs.VIEWS_PER_CALL):
            parts.append(encoders.executor.run(jobs.describe, desk, start, in_8_bits))
            course.report("Trying the model", sum(map(len, parts)), len(views))
        body = Backbone(desk.pretrained, jobs.tuned_weights(desk), None, in_8_bits)
    sights = body.split(np.concatenate(parts))
    if second:
        lessons = {content: targets[content] for content in taught}
        added = second_sight(BranchInput(encoders, course.material.files, views, lessons, course.report))
        body, sights = body._replace(second=added), sights._replace(**added.sights)
    held_out = np.array([content in course.held_out for content in views])
    decision = fit_classifier(decider, Examples(sights, wanted, is_taught, held_out), course.seed)
    names = [encoders.frozen_layers.name, *([second.name] if second else [])]
    learnt = list(dict.fromkeys(content for content, own in zip(views, is_taught, strict=True) if own))
    return ExportedModel(student_graph(body, decider, decision), learnt, names, decider.thresholds(decision))


def _divide(
    course: TrainingInput, targets: Mapping[bytes, np.ndarray], rng: np.random.Generator
) -> tuple[list[bytes], list[bytes]]:
    """The images to teach, people's first; and those to try it on, which are people's only if others are few."""

    def shuffled(contents: Sequence[bytes]) -> list[bytes]:
        return [contents[row] for row in rng.permutation(len(contents))]

    people = shuffled(sorted(content for content, each in course.labels.items() if each.is_peoples))
    others = shuffled(sorted({*course.labels, *course.prelabels}.difference(people)))
    group_of = {content: group for group in course.material.groups for content in group}
    left = np.sum([targets[content] > 0.5 for content in people + others], axis=0)
    wanted, tried, barred = min(TRIAL_SHARE * len(people + others), MOST_TRIED), list[bytes](), set[bytes]()
    for content in others + people:
        own = [each for each in group_of.get(content, [content]) if each in course.labels or each in course.prelabels]
        gone = np.sum([targets[each] > 0.5 for each in own], axis=0)
        if len(barred) + len(own) <= wanted and content not in barred and (left - gone >= 3)[gone > 0].all():
            tried.append(content)
            barred.update(own)
            left -= gone
    usable = [content for content in people + others if content not in barred]
    # Each class takes turns, so that a rare one is not lost to the limit.
    seen, turns = np.zeros(len(course.classes), int), list[float]()
    for content in usable:
        seen += (held := targets[content] > 0.5)
        turns.append(seen[held].min() if held.any() else len(turns) / len(seen))
    return [usable[row] for row in np.argsort(turns, kind="stable")[:MOST_TAUGHT]], tried


def _take_views(course: TrainingInput, desk: jobs.Workspace, sets: Sequence[tuple[list[bytes], int]]) -> list[bytes]:
    """Put their tokens on the desk. Returns the content of each view, since a file may be gone."""
    views, n_done = list[bytes](), 0
    with ThreadPoolExecutor(N_FETCHERS, "rsel-fetch") as pool:
        for contents, n_views in sets:
            for start in range(0, len(contents), FILES_PER_CALL):
                part = contents[start : start + FILES_PER_CALL]
                files = list(pool.map(partial(fetched, course.material.files), part))
                read = course.encoders.executor.run(jobs.take_views, desk, files, n_views)
                views += [
                    content for content, is_read in zip(part, read, strict=True) if is_read for _ in range(n_views)
                ]
                course.report("Preparing the images", n_done := n_done + len(part), sum(len(own) for own, _ in sets))
    if set(sets[0][0]).isdisjoint(views):
        raise InputError(ALL_GONE)
    return views
