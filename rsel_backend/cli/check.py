"""`rsel check`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from rsel_backend.cli.options import EncoderName, KindName, LabelsFile
from rsel_backend.cli.text import note
from rsel_backend.errors import InputError
from rsel_backend.files import write_bytes


def check(
    folder: Annotated[Path, typer.Argument(help="Images, at any depth. Class folders give labels.")],
    labels: LabelsFile = None,
    kind: KindName = "classes",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The page. [default: FOLDER-check.html, unless --json]")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
    encoder: EncoderName = None,
) -> None:
    """Report broken files, copies, poor images, outliers and suspect labels. The folder is never changed."""
    from rsel_backend.cli.inputs import ImageSet
    from rsel_backend.cli.label_sources import folder_labels
    from rsel_backend.inspection.inspecting import inspect
    from rsel_backend.inspection.page import page
    from rsel_backend.inspection.report import CHECKS
    from rsel_backend.kinds.registry import kind_named
    from rsel_backend.service.settings import load_settings

    if folder.is_file():
        raise InputError(f"{folder} is a file: give a folder of images")
    images, settings, place = ImageSet(folder, kind_named(kind)), load_settings(encoder=encoder), folder.resolve()
    if output is None and not as_json:
        output = (place.parent if Path.cwd().is_relative_to(place) else Path()) / f"{place.name}-check.html"
    if output:
        _check_output(output, place)
    if settings.data_dir.resolve().is_relative_to(place):
        raise InputError(f"features would be cached within {folder}: set RSEL_DATA_DIR to a folder outside it")
    people, accepted = images.read_labels(labels)
    known = {position: label for position, (label, _) in accepted.items()} | people
    if (
        not (labels or images.kind.files.layouts)
        and len(set((names := folder_labels(folder, images.paths)).values())) > 1
    ):
        known = {position: images.kind.form_type.answer.from_classes([name]) for position, name in names.items()}
    report = inspect(folder, images.paths, known, images.kind, settings)
    if as_json:
        typer.echo(json.dumps(asdict(report), indent=2))
    for name, found in report.findings.items():
        note(f"{CHECKS[name][0]}: {len(found):,}")
    if output:
        write_bytes(output, page(report, folder))
        note(f"Wrote {output}. Open it in a browser.")


def _check_output(output: Path, folder: Path) -> None:
    if output.resolve().is_relative_to(folder):
        raise InputError(f"{output} is within the folder, which a check never changes: give another --output")
    if output.suffix.lower() not in (".html", ".htm") or output.is_dir() or not output.resolve().parent.is_dir():
        raise InputError(f"cannot write {output}: give a name that ends in .html, in a folder that exists")
