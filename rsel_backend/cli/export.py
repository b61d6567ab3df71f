"""`rsel export`."""

from contextlib import closing
from functools import partial
from pathlib import Path

from rsel_backend.cli.project_flags import ExportFlags, Format
from rsel_backend.cli.releases import open_releases
from rsel_backend.cli.text import note, split_names
from rsel_backend.errors import InputError, RselError
from rsel_backend.formats.safe_names import check_file_name, check_new_folder
from rsel_backend.service.actions import export_formats, exporting
from rsel_backend.service.actions.context import open_project
from rsel_backend.service.actions.folder_home import Home
from rsel_backend.service.actions.release_images import ReleaseImages
from rsel_backend.service.state.splits import Split
from rsel_backend.studio.embedded import document_root
from rsel_backend.text import count

_SUFFIXES = {
    ".csv": Format.csv,
    ".jsonl": Format.jsonl,
    ".ndjson": Format.jsonl,
    ".json": Format.coco,
    "": Format.folders,
}
_COCO_START = b'{"info": {"description": "Exported by rsel"}'


def export(flags: ExportFlags) -> None:
    output, split = flags.output, None
    if flags.split is not None:
        split = Split.of(flags.split, flags.seed or 0, flags.group_by or (), flags.any_labels)
    elif flags.seed is not None or flags.group_by or flags.any_labels:
        raise InputError("--seed, --group-by and --any-labels are about a split: give --split 80,10,10 too")
    form = flags.form or (Format.folders if output.is_dir() else _SUFFIXES.get(output.suffix.lower()))
    if form is None:
        raise InputError(f"cannot tell a format from {output.name}: end it in .csv or .jsonl, or give --format")
    if form in (Format.yolo, Format.png, Format.huggingface) and output.suffix.lower() in _SUFFIXES.keys() - {""}:
        raise InputError(f"{form} is a folder of files, and {output.name} is named like one file: give another name")
    _check_output(output, export_formats.is_folder(output, form.value), flags.force)
    if flags.release is None:
        written, votes, certificate, n_lost = _export_project(flags, form, split)
    else:
        written, votes, certificate, n_lost = _export_release(flags, flags.release, form, split)
    note(f"Wrote {written} to {output}, their votes to {votes}, and the certificate to {certificate}")
    if n_lost:
        fate = "in labels.csv, each has an empty file column" if form is Format.folders else "they are left out"
        lost = f"{count(n_lost, 'image')} could not be fetched: {fate}"
        if not flags.skip_missing:
            raise RselError(lost)
        note(f"Warning: {lost}.")


def _export_project(flags: ExportFlags, form: Format, split: Split | None) -> export_formats.Exported:
    if flags.skip_missing:
        raise InputError("--skip-missing is about a release: give --release too")
    with open_project(flags.project_id, flags.data_dir, flags.control) as context:
        _check_apart(flags, form, context.settings.studio_dir)
        export = partial(exporting.export, context, flags.output, form.value, note, split=split)
        return export(prelabels=flags.prelabels, renames=flags.rename or (), chosen=_chosen(flags))


def _export_release(flags: ExportFlags, number: int, form: Format, split: Split | None) -> export_formats.Exported:
    changes = {"--prelabels": flags.prelabels, "--rename": flags.rename, "--control": flags.control}
    changes |= {"--seed": flags.seed is not None, "--group-by": flags.group_by, "--any-labels": flags.any_labels}
    if given := [name for name, is_given in changes.items() if is_given]:
        raise InputError(f"a release never changes: leave out {' and '.join(given)}, or leave out --release")
    settings, book = open_releases(flags.project_id, flags.data_dir)
    _check_apart(flags, form, settings.studio_dir)
    with closing(ReleaseImages(settings, book)) as images:
        export = partial(exporting.export_release, book.numbered(number), images, flags.output, form.value, note)
        return export(split=split, skips_missing=flags.skip_missing, chosen=_chosen(flags))


def _chosen(flags: ExportFlags) -> exporting.Chosen:
    return exporting.Chosen(flags.where or (), None if flags.fields is None else split_names(flags.fields))


def _check_apart(flags: ExportFlags, form: Format, studio_dir: Path) -> None:
    if flags.force or not export_formats.is_folder(output := flags.output, form.value):
        return
    for home in Home.all_in(document_root(studio_dir)):
        if home.folder and output.resolve().is_relative_to(home.folder):
            raise InputError(
                f"{output} is within {home.folder}, so `rsel up` would make a task of each exported image: "
                "give a folder outside it"
            )


def _check_output(output: Path, is_folder: bool, force: bool) -> None:
    if is_folder:
        check_new_folder(output)
        return
    check_file_name(output)
    if not force:
        files = [output, export_formats.votes_beside(output)]
        files += [export_formats.metadata_beside(output)] if output.suffix.lower() == ".json" else []
        for file in filter(Path.exists, files):
            with file.open("rb") as earlier:
                start = earlier.read(len(_COCO_START))
            if start and not start.startswith((b"task,image,", b"task,path,metadata.", b'{"task":', _COCO_START)):
                raise InputError(
                    f"will not write over {file}, which is no earlier export: give --force or another name"
                )
