"""Turn what a team brings into embeddings that can join ours: a file of vectors, an ONNX model, or predictions."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from rsel_backend.encoders.pretrained.own_model import OwnModel
from rsel_backend.errors import RselError, explain
from rsel_backend.formats.feature_files import features_by_path
from rsel_backend.jobs.encoding import Encoders, Report, rows_or_mean
from rsel_backend.jobs.job import JobInput

OWN_EMBEDDINGS, OWN_MODEL, OWN_PREDICTIONS = "your embeddings", "your model", "your predictions"
Vectors = tuple[np.ndarray, list[bytes]]  # a table, and the image of each of its rows


def own_embeddings(
    encoders: Encoders, job_input: JobInput, contents: list[bytes], report: Report, warnings: list[str]
) -> dict[str, np.ndarray]:
    """Return tables with a row for each of `contents`. An image that a source lacks gets the mean."""
    settings, sources, tables = encoders.settings, dict[str, Callable[[], Vectors]](), {}
    if settings.own_embeddings and job_input.paths:
        sources[OWN_EMBEDDINGS] = partial(_from_file, settings.own_embeddings, job_input)
    if settings.own_model:
        sources[OWN_MODEL] = partial(_from_model, settings.own_model, encoders, job_input, contents, report)
    if job_input.suggested:
        sources[OWN_PREDICTIONS] = partial(_from_predictions, job_input)
    for name, read in sources.items():
        try:
            table, known = read()
        except (RselError, OSError) as error:
            warnings.append(f"We cannot use {name}: {explain(error)}")
            continue
        if np.ptp(rows := rows_or_mean(table, known, contents), axis=0).any():
            tables[name] = rows
    return tables


def _from_file(file: Path, job_input: JobInput) -> Vectors:
    paths = list(job_input.paths)
    positions, table = features_by_path(file, paths)
    return table, [job_input.paths[paths[position]] for position in positions]


def _from_model(file: Path, encoders: Encoders, job_input: JobInput, contents: list[bytes], report: Report) -> Vectors:
    model, files = (
        OwnModel.of(file, encoders.settings.own_model_pixels),
        {each: job_input.files[each] for each in contents},
    )
    here = Encoders(encoders.settings, encoders.executor)  # A cluster's nodes do not have the file.
    if not (known := sorted(here.embed_missing(model, files, partial(report, "Running your model")))):
        raise RselError("none of the images can be fetched again.")
    with encoders.cache(model.key) as cache:
        return np.stack(cache.all_of(known)), known


def _from_predictions(job_input: JobInput) -> Vectors:
    answers = job_input.suggested.values()
    names = sorted({name for answer in set(answers) for name in answer.classes})
    return np.array([[name in answer.classes for name in names] for answer in answers], np.float32), [
        *job_input.suggested
    ]
