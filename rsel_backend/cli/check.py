"""`rsel check`."""

import json
from dataclasses import asdict
from pathlib import Path

import typer

from rsel_backend.cli.folder_flags import CheckFlags
from rsel_backend.cli.inputs import ImageSet
from rsel_backend.cli.label_files.sources import folder_labels
from rsel_backend.cli.text import note
from rsel_backend.errors import InputError
from rsel_backend.files import write_bytes
from rsel_backend.inspection.inspecting import inspect
from rsel_backend.inspection.page import page
from rsel_backend.inspection.report import CHECKS
from rsel_backend.kinds.registry import kind_named
from rsel_backend.service.settings import load_settings
from rsel_backend.text import count

MOST_ANNOTATORS = 10


def check(flags: CheckFlags) -> None:
    folder, output = flags.folder, flags.output
    if folder.is_file():
        raise InputError(f"{folder} is a file: give a folder of images")
    images, place = ImageSet(folder, kind_named(flags.kind)), folder.resolve()
    settings = load_settings(encoder=flags.encoder)
    if output is None and not flags.as_json:
        output = (place.parent if Path.cwd().is_relative_to(place) else Path()) / f"{place.name}-check.html"
    if output:
        _check_output(output, place)
    if settings.data_dir.resolve().is_relative_to(place):
        raise InputError(f"features would be cached within {folder}: set RSEL_DATA_DIR to a folder outside it")
    given = images.read_labels(flags.labels)
    known = {position: label for position, (label, _) in given.accepted.items()} | given.labels
    names = {} if flags.labels or images.kind.files.layouts else folder_labels(folder, images.paths)
    if len(set(names.values())) > 1:
        known = {position: images.kind.form_type.answer.from_classes([name]) for position, name in names.items()}
    report = inspect(folder, images.paths, known, images.kind, settings, given.cases)
    if flags.as_json:
        typer.echo(json.dumps(asdict(report), indent=2))
    for name, found in report.findings.items():
        note(f"{CHECKS[name][0]}: {len(found):,}")
    for each in report.annotators[:MOST_ANNOTATORS]:
        note(str(each))
    if (n_more := len(report.annotators) - MOST_ANNOTATORS) > 0:
        note(f"The report lists {count(n_more, 'more annotator')}.")
    if output:
        write_bytes(output, page(report, folder))
        note(f"Wrote {output}. Open it in a browser.")


def _check_output(output: Path, folder: Path) -> None:
    if output.resolve().is_relative_to(folder):
        raise InputError(f"{output} is within the folder, which a check never changes: give another --output")
    if output.suffix.lower() not in (".html", ".htm") or output.is_dir() or not output.resolve().parent.is_dir():
        raise InputError(f"cannot write {output}: give a name that ends in .html, in a folder that exists")
