"""Write a snapshot in one of the export formats, with its votes and its certificate."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

from rsel_backend.errors import InputError
from rsel_backend.files import atomic, filling, write_bytes
from rsel_backend.kinds.kind import Kind, Use
from rsel_backend.service.actions.export_files import Writer, table
from rsel_backend.service.actions.fields import spellings
from rsel_backend.service.state.snapshot import Entry, Snapshot
from rsel_backend.text import count

Format = Literal["csv", "jsonl", "folders", "huggingface", "coco", "coco-polygons", "yolo", "png"]
Notify = Callable[[str], None]
_COCO = ("coco", "coco-polygons")
_USES = {"folders": Use.CLASS_FOLDERS, "huggingface": Use.MODEL}


class Exported(NamedTuple):
    description: str
    votes: Path
    certificate: Path
    n_lost: int  # The images that could not be fetched.


def formats_of(kind: Kind) -> list[str]:
    """List the formats that can hold this kind's labels. The one that suits it best comes first."""
    return [*kind.files.layouts, "csv", "jsonl", *(form for form, use in _USES.items() if use not in kind.refusals)]


def check_format(kind: Kind, output: Path, form: Format, *, is_split: bool) -> None:
    if form in _USES and form not in formats_of(kind):
        raise InputError(kind.refusals[_USES[form]])
    if form not in formats_of(kind):
        held = "boxes or masks" if form in ("coco", "yolo") else "masks"
        remedy = (
            f"give --format {' or '.join(kind.files.layouts)}" if kind.files.layouts else "export to .csv or .jsonl"
        )
        raise InputError(f"{form.upper()} holds {held}, and this project is one of {kind.name}: {remedy}")
    if is_split and form in _COCO and not is_folder(output, form):
        raise InputError(f"a split of COCO has a file for each part: give a folder's name, with --format {form}")


def fit_for(snapshot: Snapshot, form: Format, note: Notify) -> Snapshot:
    """Leave out the images in which an object may not be drawn, if the format would pass it off as background."""
    if (layout := snapshot.kind.files.layouts.get(form)) is None or layout.marks_unboxed:
        return snapshot
    unboxed = {each.task: names for each in snapshot.entries if (names := each.row(snapshot.kind)["unknown"])}
    if not unboxed:
        return snapshot
    task, names = next(iter(unboxed.items()))
    what = (
        f"{count(len(unboxed), 'labelled image')} in which some objects may have no {layout.shape}, "
        f"such as {names} in task {task}"
    )
    why = (
        f"The class was added later, annotators tied, or it is in a crowd, and {layout.title} would train on such "
        "objects as background. Complete the labels on the dashboard's sheets, or export as COCO, which marks them."
    )
    if len(unboxed) == len(snapshot.entries):
        raise InputError(f"project {snapshot.project_id} has only {what}. {why}")
    note(f"Warning: left out {what}. {why}")
    return snapshot.with_entries(each for each in snapshot.entries if each.task not in unboxed)


def write_export(
    snapshot: Snapshot,
    fetch: Callable[[Entry], bytes],
    output: Path,
    form: Format,
    note: Notify,
    *,
    by_split: bool,
    on_lost: Callable[[int], None] = lambda _: None,
) -> Exported:
    """`on_lost` is told how many images could not be fetched, if any. If it raises an error, nothing is written."""
    field_names = sorted(spellings(snapshot.entries).values())
    writer, layout = Writer(snapshot, fetch, by_split, note, {}, field_names), snapshot.kind.files.layouts.get(form)
    entries, certificate, n_lost = snapshot.entries, json.dumps(snapshot.certificate, indent=2).encode() + b"\n", 0
    if is_folder(output, form):
        with filling(output):
            if layout:
                files, n_lost = writer.with_layout(layout, output)
                for name, data in files.items():
                    (output / name).parent.mkdir(parents=True, exist_ok=True)
                    write_bytes(output / name, data, durable=False)
            else:
                n_lost = writer.class_folders(output) if form == "folders" else writer.huggingface(output)
            if n_lost:
                on_lost(n_lost)
            if layout and field_names:
                write_bytes(output / "metadata.csv", writer.metadata())
            write_bytes(votes := output / "votes.csv", writer.votes())
            write_bytes(beside := output / "certificate.json", certificate)
    else:
        if layout:
            files, n_lost = writer.with_layout(layout, None)
            data = b"".join(files.values())
        elif form == "csv":
            data = table(list(map(writer.row, entries)))
        else:
            data = "".join(json.dumps(writer.row(entry, typed=True)) + "\n" for entry in entries).encode()
        if n_lost:
            on_lost(n_lost)
        # The labels file is put in place only once its votes and certificate have been written too.
        with atomic(output) as partial:
            partial.write_bytes(data)
            if layout and field_names:
                write_bytes(metadata_beside(output), writer.metadata())
            write_bytes(votes := votes_beside(output), writer.votes())
            write_bytes(beside := output.with_suffix(".certificate.json"), certificate)
    origins = ", ".join(f"{number:,} {origin}" for origin, number in snapshot.certificate["origins"].items())
    return Exported(f"{count(len(entries), 'label')} ({origins})", votes, beside, n_lost)


def votes_beside(labels: Path) -> Path:
    return labels.with_suffix(".votes.csv")


def metadata_beside(labels: Path) -> Path:
    return labels.with_suffix(".metadata.csv")


def is_folder(output: Path, form: Format) -> bool:
    """COCO is one file where its name says so, and otherwise comes with the images."""
    return form in ("folders", "huggingface", "yolo", "png") or (form in _COCO and output.suffix.lower() != ".json")
