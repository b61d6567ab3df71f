"""Make a model of any kind: hold labels out, pre-label the rest, teach, measure, and write the folder."""

import inspect
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from joblib import cpu_count

from rsel_backend.encoders.embedding import Embedder, ImageRequest
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.errors import InputError
from rsel_backend.files import write_bytes
from rsel_backend.jobs.encoding import Encoders, Report
from rsel_backend.jobs.job import JobInput
from rsel_backend.jobs.worker import Executor
from rsel_backend.kinds.offline import Offline
from rsel_backend.kinds.readout import readout
from rsel_backend.media import pixels
from rsel_backend.model import measuring
from rsel_backend.model.card import base_encoder, card
from rsel_backend.model.description import CARD, DESCRIPTION, GRAPH, Description
from rsel_backend.model.folder import READER
from rsel_backend.model.running import Runner
from rsel_backend.model.student import TrainingInput
from rsel_backend.model.training_set import HELD_OUT_SHARE, MOST_HELD_OUT, HeldOut, Label, TrainingSet, hold_out
from rsel_backend.progress import Stages
from rsel_backend.text import count

MOST_PRELABELLED = 10_000
MAX_CLASSES = 2_000
LEAST_TIMED = 16


class Recipe(NamedTuple):
    best: bool = False
    held_out: float = HELD_OUT_SHARE
    seed: int = 0


class _Teacher(NamedTuple):
    pupil: object
    rows: Mapping[bytes, int]
    prelabels: dict[bytes, Label]


def train(
    kind: Offline,
    material: TrainingSet,
    recipe: Recipe,
    settings: MediaSettings,
    executor: Executor,
    output: Path,
    note: Callable[[str], None],
) -> Description:
    """`output` is an empty folder."""
    held_out = hold_out(material, kind.classes_in, recipe.held_out, recipe.seed)
    labels = {content: each for content, each in material.labels.items() if content not in held_out.barred}
    _check(kind, material, labels)
    with closing(Embedder.for_settings(settings)) as embedder, closing(Stages()) as stages:
        encoders, trainer = Encoders(settings, executor, embedder.cluster), kind.trainer
        teacher = _Teacher(None, {}, {})
        if trainer.takes_prelabels and len(material.files) > len(held_out.barred | labels.keys()):
            teacher = _prelabel(kind, material, labels, embedder, encoders, recipe.seed, stages.update, note)
        prelabels = {content: each for content, each in teacher.prelabels.items() if content not in held_out.barred}
        met = {name for each in (*labels.values(), *prelabels.values()) for name in kind.classes_in(each.text)}
        classes = [name for name in material.words if name in met]
        measured = {content: material.labels[content] for content in held_out.measured[:MOST_HELD_OUT]}
        measured = {content: each for content, each in measured.items() if met.issuperset(kind.classes_in(each.text))}
        course = TrainingInput(
            material, encoders, classes, labels, prelabels, measured, recipe.best, recipe.seed, stages.update
        )
        made = trainer.make(course, teacher.pupil, teacher.rows)
        write_bytes(output / GRAPH, made.graph)
        outcomes, speed = _measure(kind, material, held_out, Runner(output, classes), stages.update)
        learnt = [labels.get(content) or prelabels[content] for content in made.learnt]
        n_labels = Counter(name for each in learnt if each.origin != "pre-label" for name in kind.classes_in(each.text))
        description = Description(
            kind=kind.name,
            classes=classes,
            thresholds=made.thresholds,
            standard=dict(material.standard),
            source=material.source.encode(errors="replace").decode(),
            trained_on=dict(Counter(each.origin for each in learnt).most_common()),
            encoders=list(map(base_encoder, made.encoders)),
            images_per_second=round(speed, 1),
            n_cores=cpu_count(),
            accuracy=measuring.accuracy(outcomes, held_out.sample),
            by_class=measuring.by_class(outcomes, classes, n_labels),
        )
        description.caveats = _caveats(description, [name for name in material.words if name not in met])
        write_bytes(output / DESCRIPTION, description.model_dump_json(indent=2, ensure_ascii=True).encode() + b"\n")
        write_bytes(output / READER, inspect.getsource(pixels).encode())
        write_bytes(output / CARD, card(description, trainer.outputs).encode())
    return description


def _check(kind: Offline, material: TrainingSet, labels: Mapping[bytes, Label]) -> None:
    if len(material.words) > MAX_CLASSES:
        raise InputError(f"there are {len(material.words):,} classes, and a model can have {MAX_CLASSES:,}")
    met = {name for each in labels.values() for name in kind.classes_in(each.text)}
    if len(met) < kind.least_classes:
        found = f"only the {kind.noun} {met.pop()!r}" if met else f"no {kind.noun}"
        needed = "two classes" if kind.least_classes > 1 else f"a {kind.noun}"
        raise InputError(f"the labels of {material.source} hold {found}, and a model needs {needed}: label more first")


def _prelabel(
    kind: Offline,
    material: TrainingSet,
    labels: Mapping[bytes, Label],
    embedder: Embedder,
    encoders: Encoders,
    seed: int,
    report: Report,
    note: Callable[[str], None],
) -> _Teacher:
    """Afresh, since any pre-labels that there are have learnt from the labels that are now held out."""
    people = {content: each.text for content, each in labels.items() if each.is_peoples}
    others = sorted(material.files.keys() - labels.keys())[:MOST_PRELABELLED]  # a digest's order is a random one
    features = _features(embedder, material, [*sorted(people), *others], report)
    rows, classes = {content: row for row, content in enumerate(features)}, list(material.words)
    if not (people := {content: text for content, text in people.items() if content in rows}):
        return _Teacher(None, {}, {})
    campaign = kind.campaign(np.stack(list(features.values())), seed=seed, classes=classes)
    campaign.label(map(rows.__getitem__, people), people.values())
    files = {content: material.files[content] for content in rows}
    subject = JobInput(
        material.scope, embedder.encoder.key, files, {}, people, material.words, material.listed, kind.teaching(classes)
    )
    study = kind.study(encoders, subject, report)
    *_, studied = None, *study.run()
    for warning in study.warnings:
        note(f"Warning: {warning}")
    teacher = kind.seen(campaign, studied, dict(enumerate(rows))) if studied else campaign
    result = teacher.prelabel()
    prelabels = {
        content: Label(result.labels[row], "pre-label", float(result.confidence[row]))
        for content, row in rows.items()
        if content not in labels and result.labels[row]
    }
    return _Teacher(teacher, rows, prelabels)


def _features(
    embedder: Embedder, material: TrainingSet, contents: list[bytes], report: Report
) -> dict[bytes, np.ndarray]:
    missing = sorted(set(contents) - embedder.cache.contents())
    for done, _ in enumerate(embedder.embed(ImageRequest(material.files[content]) for content in missing), 1):
        report("Embedding images", done, len(missing))
    return {content: vector for content in contents if (vector := embedder.cache.by_content(content)) is not None}


def _measure(
    kind: Offline, material: TrainingSet, held_out: HeldOut, runner: Runner, report: Report
) -> tuple[list[measuring.ImageScore], float]:
    """With the images that it takes a second."""
    contents = list(
        dict.fromkeys([*held_out.measured, *islice(material.files, max(0, LEAST_TIMED - len(held_out.measured)))])
    )
    outcomes, started = [], time.perf_counter()
    for done, found in enumerate(runner.run([material.files[content] for content in contents])):
        if done < len(held_out.measured) and not isinstance(found, str):
            truth, name = material.labels[contents[done]].text, material.names[contents[done]]
            tallies = kind.trainer.tallies(readout(kind.name).text(found), truth, material.standard)
            outcomes.append(measuring.ImageScore(name.encode(errors="replace").decode(), tallies, found.abstains))
        report("Measuring the model", done + 1, len(contents))
    return outcomes, len(contents) / (time.perf_counter() - started)


def _caveats(model: Description, unmet: list[str]) -> list[str]:
    found = []
    if unmet:
        found.append(f"It lacks {count(len(unmet), 'listed name')} that no image had: {', '.join(unmet[:10])}.")
    if model.accuracy and (n_unmeasured := sum(each.recall is None for each in model.by_class)):
        found.append(
            f"{n_unmeasured:,} of its {len(model.classes):,} classes had no held-out label. Rare classes keep their "
            "labels and are likely to do worse, so the accuracy may be too high."
        )
    if model.accuracy and "accepted" in model.trained_on:
        found.append(
            "The model behind the accepted labels may have seen held-out ones, which can flatter the accuracy."
        )
    return found
