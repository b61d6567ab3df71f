"""Make a model of any kind: hold labels out, pre-label the rest, train, measure, and write the folder."""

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

from rsel_backend.core.estimator import Context, Dataset, Fit
from rsel_backend.core.select.selectors import Selector
from rsel_backend.encoders.embedding import Embedder, ImageRequest
from rsel_backend.encoders.graphs.onnx_graph import OPSET
from rsel_backend.encoders.graphs.portable import portable
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.errors import InputError
from rsel_backend.files import write_bytes
from rsel_backend.jobs.encoding import Encoders, Report
from rsel_backend.jobs.worker import Executor
from rsel_backend.kinds.from_pixels import PixelEstimator, PixelFit, Pixels
from rsel_backend.kinds.kind import Kind
from rsel_backend.media import pixels
from rsel_backend.model import measuring
from rsel_backend.model.card import base_encoder, card
from rsel_backend.model.description import CARD, DESCRIPTION, GRAPH, Description
from rsel_backend.model.folder import READER, write_encoder
from rsel_backend.model.running import Runner
from rsel_backend.model.student import TrainingInput
from rsel_backend.model.training_set import HELD_OUT_SHARE, MOST_HELD_OUT, TrainingLabel, TrainingSet, hold_out
from rsel_backend.progress import Stages
from rsel_backend.text import count

MOST_PRELABELLED = 10_000  # images that the model learns from besides the labelled ones
MAX_CLASSES = 2_000
LEAST_TIMED = 16  # images on which the speed of the model is measured


class Recipe(NamedTuple):
    best: bool | None = None  # whether to add the image-text encoder, or None to leave that to the kind's trainer
    held_out: float = HELD_OUT_SHARE
    seed: int = 0
    in_8_bits: bool = False  # whether to round the activations too, which only ONNX Runtime can


class _Teacher(NamedTuple):
    """The campaign whose pre-labels the exported model is distilled from."""

    fit: Fit | None
    rows: Mapping[bytes, int]
    prelabels: dict[bytes, TrainingLabel]


def train(
    kind: type[Kind],
    data: TrainingSet,
    recipe: Recipe,
    settings: MediaSettings,
    executor: Executor,
    output: Path,
    note: Callable[[str], None],
) -> Description:
    """Write the model, its description and its card into `output`, which is an empty folder."""
    held_out = hold_out(data, recipe.held_out, recipe.seed)
    labels = {
        content: each for content, each in data.labels.items() if not (content in held_out.barred or each.is_withheld)
    }
    _check(kind, data, labels)
    trainer, teacher = kind.learner_type.trainer, _Teacher(None, {}, {})
    if trainer.uses_prelabels and len(data.files) > len(held_out.barred | labels.keys()):
        estimator = PixelEstimator(kind, Pixels(), settings, {}, data.listed, executor=executor, words=data.words)
        estimator.is_strict = True  # An earlier run may have tuned on labels that are now held out.
        estimator.warn = lambda warning: note(f"Warning: {warning}")
        teacher = _prelabel(data, labels, estimator, recipe.seed)
    with closing(Embedder.for_settings(settings)) as embedder, closing(Stages()) as stages:
        encoders = Encoders(settings, executor, embedder.cluster)
        prelabels = {content: each for content, each in teacher.prelabels.items() if content not in held_out.barred}
        seen = {name for each in (*labels.values(), *prelabels.values()) for name in each.answer.classes}
        classes = [name for name in data.words if name in seen]
        measured = {content: data.labels[content] for content in held_out.measured[:MOST_HELD_OUT]}
        measured = {content: each for content, each in measured.items() if seen.issuperset(each.answer.classes)}
        given = TrainingInput(
            data, encoders, classes, labels, prelabels, measured, recipe.best, recipe.seed, stages.update, note
        )
        exported = trainer.make(given, teacher.fit, teacher.rows)
        write_bytes(output / GRAPH, exported.graph if recipe.in_8_bits else portable(exported.graph))
        write_encoder(output, exported.tuned_encoder)
        outcomes, speed = measure(kind, data, held_out.measured, Runner(output, classes), stages.update)
        learnt = [labels.get(content) or prelabels[content] for content in exported.learnt]
        n_labels = Counter(name for each in learnt if each.origin != "pre-label" for name in each.answer.classes)
        passed_over = [data.labels[content].answer for content in held_out.passed_over]
        description = Description(
            kind=kind.name,
            classes=classes,
            thresholds=exported.thresholds,
            standard=dict(data.standard),
            source=data.source.encode(errors="replace").decode(),
            trained_on=dict(Counter(each.origin for each in learnt).most_common()),
            opset=None if recipe.in_8_bits else OPSET,
            encoders=list(map(base_encoder, exported.encoders)),
            images_per_second=round(speed, 1),
            n_cores=cpu_count(),
            accuracy=measuring.accuracy(outcomes, held_out.sample, passed_over),
            by_class=measuring.by_class(outcomes, classes, n_labels),
        )
        description.caveats = _caveats(description, [name for name in data.words if name not in seen], len(passed_over))
        write_bytes(output / DESCRIPTION, description.model_dump_json(indent=2, ensure_ascii=True).encode() + b"\n")
        write_bytes(output / READER, inspect.getsource(pixels).encode())
        write_bytes(output / CARD, card(description, trainer.outputs).encode())
    return description


def _check(kind: type[Kind], data: TrainingSet, labels: Mapping[bytes, TrainingLabel]) -> None:
    if len(data.words) > MAX_CLASSES:
        raise InputError(f"there are {len(data.words):,} classes, and a model can have {MAX_CLASSES:,}")
    seen = {name for each in labels.values() for name in each.answer.classes}
    noun = kind.presenter.wording.noun
    if len(seen) < kind.least_classes():
        found = f"only the {noun} {seen.pop()!r}" if seen else f"no {noun}"
        needed = "two classes" if kind.least_classes() > 1 else f"a {noun}"
        raise InputError(f"the labels of {data.source} hold {found}, and a model needs {needed}: label more first")


def _prelabel(
    data: TrainingSet, labels: Mapping[bytes, TrainingLabel], estimator: PixelEstimator, seed: int
) -> _Teacher:
    """Pre-label afresh, since any pre-labels that exist have learnt from the labels that are now held out."""
    people = {content: each.answer for content, each in labels.items() if each.is_peoples}
    others = sorted(data.files.keys() - labels.keys())[:MOST_PRELABELLED]  # the order of digests is a random one
    with closing(Embedder.for_settings(estimator.settings)) as embedder, closing(Stages()) as stages:
        features = _features(embedder, data, [*sorted(people), *others], stages.update)
    rows = {content: row for row, content in enumerate(features)}
    if not (answers := {rows[content]: answer for content, answer in people.items() if content in rows}):
        return _Teacher(None, {}, {})
    files = {row: data.files[content] for content, row in rows.items()}
    estimator.pixels = Pixels(files, dict(enumerate(rows)), scope=data.scope)
    context, vectors = Context(sorted(data.words)), np.stack(list(features.values()))
    fit = estimator.fit(Dataset(np.arange(len(rows)), len(rows), vectors, answers, (), context, seed), Selector())
    assert isinstance(fit, PixelFit)
    result = fit.prelabels
    prelabels = {
        content: TrainingLabel(result.labels[row], "pre-label", float(result.confidence[row]))
        for content, row in rows.items()
        if content not in labels and result.labels[row]
    }
    return _Teacher(fit.trained(), rows, prelabels)


def _features(embedder: Embedder, data: TrainingSet, contents: list[bytes], report: Report) -> dict[bytes, np.ndarray]:
    missing = sorted(set(contents) - embedder.cache.contents())
    for done, _ in enumerate(embedder.embed(ImageRequest(data.files[content]) for content in missing), 1):
        report("Embedding images", done, len(missing))
    return {content: vector for content in contents if (vector := embedder.cache.by_content(content)) is not None}


def measure(
    kind: type[Kind], data: TrainingSet, measured: list[bytes], runner: Runner, report: Report
) -> tuple[list[measuring.ImageScore], float]:
    """Score the model on these images' labels. It also returns how many images the model takes in a second."""
    contents = list(dict.fromkeys([*measured, *islice(data.files, max(0, LEAST_TIMED - len(measured)))]))
    outcomes, started = [], time.perf_counter()
    for done, found in enumerate(runner.run([data.files[content] for content in contents])):
        if done < len(measured) and not isinstance(found, str):
            truth, name = data.labels[contents[done]], data.names[contents[done]].encode(errors="replace").decode()
            answer = kind.learner_type.trainer.answer(kind.form_type.answer, found)
            tallies = answer.judged_by(data.standard).tallies(truth.answer)
            outcomes.append(measuring.ImageScore(name, tallies, found.abstains, truth.is_settled))
        report("Measuring the model", done + 1, len(contents))
    return outcomes, len(contents) / (time.perf_counter() - started)


def _caveats(model: Description, unmet: list[str], n_passed_over: int) -> list[str]:
    found = []
    if unmet:
        found.append(f"It lacks {count(len(unmet), 'listed name')} that no image had: {', '.join(unmet[:10])}.")
    if model.accuracy and (n_unmeasured := sum(each.recall is None for each in model.by_class)):
        found.append(
            f"{n_unmeasured:,} of its {len(model.classes):,} classes had no held-out label, so the accuracy says "
            "nothing about them. If they are rare they are likely to do worse, and it may be too high."
        )
    if model.accuracy and n_passed_over:
        found.append(
            f"Rare classes could not spare {count(n_passed_over, 'label')} drawn for measuring. The overall intervals "
            "allow for the model being right or wrong on such images."
        )
    if model.accuracy and "accepted" in model.trained_on:
        found.append(
            "The model behind the accepted labels may have seen held-out ones, which can flatter the accuracy."
        )
    return found
