"""`rsel export`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from rsel_backend.cli.options import ControlName, DataDir, ProjectId
from rsel_backend.cli.text import note
from rsel_backend.cli.visiting import visiting
from rsel_backend.errors import InputError, RselError
from rsel_backend.text import count


class Format(StrEnum):
    csv = "csv"
    jsonl = "jsonl"
    folders = "folders"
    huggingface = "huggingface"
    coco = "coco"
    yolo = "yolo"


_SUFFIXES = {
    ".csv": Format.csv,
    ".jsonl": Format.jsonl,
    ".ndjson": Format.jsonl,
    ".json": Format.coco,
    "": Format.folders,
}
_COCO_START = b'{"info": {"description": "Exported by rsel"}'


def export(
    project_id: ProjectId,
    output: Annotated[Path, typer.Option("--output", "-o", help="A .csv, .jsonl or COCO .json file, or a new folder.")],
    form: Annotated[Format | None, typer.Option("--format", help="[default: by the name of --output]")] = None,
    prelabels: Annotated[bool, typer.Option("--prelabels", help="Include pre-labels that are not accepted.")] = False,
    rename: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD=NEW", help="Carry labels over to a class's new name. Can be repeated."),
    ] = None,
    force: Annotated[
        bool,
        typer.Option("--force", help="Write over a file that is no earlier export, or among the project's images."),
    ] = False,
    control: ControlName = None,
    data_dir: DataDir = None,
    split: Annotated[str | None, typer.Option(metavar="80,10,10", help="The shares of train, val and test.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="The same seed gives the same split. [default: 0]")] = None,
    group_by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FIELD", help="Tasks that share this field, or a folder, stay on one side. Can be repeated."
        ),
    ] = None,
    any_labels: Annotated[
        bool, typer.Option("--any-labels", help="Let val and test hold a model's labels too.")
    ] = False,
) -> None:
    """Write the data set: people's labels and accepted ones, with the certificate."""
    from rsel_backend.service.actions import exporting
    from rsel_backend.service.actions.splitting import Split

    if split is None and (seed is not None or group_by or any_labels):
        raise InputError("--seed, --group-by and --any-labels are about a split: give --split 80,10,10 too")
    sides = None if split is None else Split.of(split, seed or 0, group_by or (), any_labels)
    if (form := form or (Format.folders if output.is_dir() else _SUFFIXES.get(output.suffix.lower()))) is None:
        raise InputError(f"cannot tell a format from {output.name}: end it in .csv or .jsonl, or give --format")
    if form in (Format.yolo, Format.huggingface) and output.suffix.lower() in _SUFFIXES.keys() - {""}:
        raise InputError(f"{form} is a folder of files, and {output.name} is named like one file: give another name")
    _check_output(output, exporting.is_folder(output, form.value), force)
    with visiting(project_id, data_dir, control) as visit:
        if exporting.is_folder(output, form.value) and not force:
            _check_apart(output, visit.settings.studio_dir)
        written, beside, n_lost = exporting.export(
            visit, output, form.value, note, prelabels=prelabels, renames=rename or (), split=sides
        )
    note(f"Wrote {written} to {output}, and the certificate to {beside}")
    if n_lost:
        fate = "in labels.csv, each has an empty file column" if form is Format.folders else "they are left out"
        raise RselError(f"{count(n_lost, 'image')} could not be fetched: {fate}")


def _check_apart(output: Path, studio_dir: Path) -> None:
    from rsel_backend.service.actions.folder_home import Home
    from rsel_backend.studio.embedded import document_root

    for home in Home.all_in(document_root(studio_dir)):
        if home.folder and output.resolve().is_relative_to(home.folder):
            raise InputError(
                f"{output} is within {home.folder}, so `rsel up` would make a task of each exported image: "
                "give a folder outside it"
            )


def _check_output(output: Path, is_folder: bool, force: bool) -> None:
    from rsel_backend.formats.safe_names import check_new_folder

    if is_folder:
        check_new_folder(output)
    elif output.is_dir() or not output.absolute().parent.is_dir():
        raise InputError(f"cannot write {output}: give a file name in a folder that exists")
    elif output.exists() and not force:
        with output.open("rb") as earlier:
            start = earlier.read(len(_COCO_START))
        if start and not start.startswith((b"task,image,", b'{"task":', _COCO_START)):
            raise InputError(f"will not write over {output}, which is no earlier export: give --force or another name")
