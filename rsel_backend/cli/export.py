"""`rsel export`."""

import json
import shlex
from contextlib import closing
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rsel_backend.cli.options import ControlName, DataDir, ProjectId
from rsel_backend.cli.text import count, csv_bytes, note
from rsel_backend.cli.visiting import visiting
from rsel_backend.errors import InputError, RselError
from rsel_backend.files import atomic, filling, write_bytes

if TYPE_CHECKING:
    from rsel_backend.service.actions.certificate import Document
    from rsel_backend.service.actions.data_set import DataSet, Entry
    from rsel_backend.service.actions.visit import Visit


class Format(StrEnum):
    csv = "csv"
    jsonl = "jsonl"
    folders = "folders"


_SUFFIXES = {".csv": Format.csv, ".jsonl": Format.jsonl, ".ndjson": Format.jsonl, "": Format.folders}


def export(
    project_id: ProjectId,
    output: Annotated[Path, typer.Option("--output", "-o", help="A .csv or .jsonl file, or a new folder.")],
    form: Annotated[Format | None, typer.Option("--format", help="[default: by the name of --output]")] = None,
    prelabels: Annotated[bool, typer.Option("--prelabels", help="Include pre-labels that are not accepted.")] = False,
    rename: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD=NEW", help="Carry labels over to a class's new name. Can be repeated."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Write over a file that is no earlier export.")] = False,
    control: ControlName = None,
    data_dir: DataDir = None,
) -> None:
    """Write the data set: people's labels and accepted ones, with the certificate."""
    from rsel_backend.kinds.kind import Use
    from rsel_backend.service.actions.certificate import document
    from rsel_backend.service.actions.data_set import Entry, data_set

    if (form := form or (Format.folders if output.is_dir() else _SUFFIXES.get(output.suffix.lower()))) is None:
        raise InputError(f"cannot tell a format from {output.name}: end it in .csv or .jsonl, or give --format")
    _check_output(output, form, force)
    with visiting(project_id, data_dir, control) as visit:
        if form is Format.folders:
            visit.check_use(Use.CLASS_FOLDERS)
        found = data_set(visit, prelabels=prelabels, renames=rename or ())
        proof, entries, n_lost = document(visit, found), found.entries, 0
        if not entries:
            _warn(visit, found, proof)
            raise InputError(f"project {project_id} has no labels to export yet")
        certificate = json.dumps(proof.model_dump(mode="json"), indent=2).encode() + b"\n"
        if form is Format.folders:
            with filling(output):
                n_lost = _write_folders(visit, entries, output)
                write_bytes(beside := output / "certificate.json", certificate)
        else:
            lines = (json.dumps(entry._asdict()) + "\n" for entry in entries)
            # The labels take their place only once their certificate is written too.
            with atomic(output) as partial:
                partial.write_bytes(
                    csv_bytes(Entry._fields, entries) if form is Format.csv else "".join(lines).encode()
                )
                write_bytes(beside := output.with_suffix(".certificate.json"), certificate)
        origins = ", ".join(f"{number:,} {origin}" for origin, number in proof.origins.items())
        note(f"Wrote {count(len(entries), 'label')} ({origins}) to {output}, and the certificate to {beside}")
        if n_left := len(visit.tasks) - len(entries):
            n_more = 0 if prelabels else len(visit.saved.prelabels)
            note(f"Left out {count(n_left, 'task')} with no label." + f" --prelabels adds {n_more:,}." * bool(n_more))
        _warn(visit, found, proof)
    if n_lost:
        raise RselError(f"{count(n_lost, 'image')} could not be fetched: in labels.csv, each has an empty file column")


def _warn(visit: "Visit", found: "DataSet", proof: "Document") -> None:
    from rsel_backend.service.actions.acceptance import unwritten
    from rsel_backend.service.state.audits import State
    from rsel_backend.studio.form import NoLabel

    accept = f"rsel accept {visit.project.id}"
    for name in sorted(found.unlisted_entries | found.unlisted_answers):
        n_kept, n_left = found.unlisted_entries[name], found.unlisted_answers[name]
        fates = [f"{count(n_kept, 'label')} exported under that name"] * bool(n_kept)
        fates += [f"{count(n_left, 'label')} by people left out"] * bool(n_left)
        note(
            f"Warning: the config no longer lists the class {name!r}: {', and '.join(fates)}. "
            f"If it was renamed, give --rename {shlex.quote(f'{name}=NEW')}."
        )
    if proof.n_accepted_dropped:
        note(f"Warning: dropped {count(proof.n_accepted_dropped, 'accepted label')}, whose task's image was replaced.")
    if n_withdrawn := sum(task.no_label is NoLabel.WITHDRAWN for task in visit.tasks.values()):
        note(f"Warning: left out {count(n_withdrawn, 'accepted annotation')} taken back but still in Label Studio.")
    if n_uncertified := proof.n_accepted_without_certificate:
        note(f"Warning: {visit.store.folder} holds no certificate for {count(n_uncertified, 'accepted label')}")
    for audit in (each for each in visit.ledger.audits if each.state is State.WRITTEN):
        if gone := unwritten(visit, audit).tasks:
            note(
                f"Warning: left out {count(len(gone), 'accepted label')} gone from Label Studio. "
                f"`{accept} --audit {audit.number}` offers to write them again."
            )
    for each in (each for each in proof.certificates if each.n_overturned):
        note(
            f"Warning: corrected answers show {count(each.n_overturned, 'more wrong pre-label')} in audit {each.audit} "
            f"than its certificate rests on. To certify anew, run `{accept} --undo` and then `{accept}`."
        )


def _check_output(output: Path, form: Format, force: bool) -> None:
    from rsel_backend.cli.class_folders import check_new_folder

    if form is Format.folders:
        check_new_folder(output)
    elif output.is_dir() or not output.absolute().parent.is_dir():
        raise InputError(f"cannot write {output}: give a file name in a folder that exists")
    elif output.exists() and not force:
        with output.open("rb") as earlier:
            start = earlier.read(16)
        if start and not start.startswith((b"task,image,", b'{"task":')):
            raise InputError(f"will not write over {output}, which is no earlier export: give --force or another name")


def _write_folders(visit: "Visit", found: list["Entry"], output: Path) -> int:
    """Returns how many images could not be fetched."""
    from concurrent.futures import ThreadPoolExecutor

    from rsel_backend.cli.class_folders import file_name, folder_names
    from rsel_backend.errors import UnreadableImage
    from rsel_backend.progress import tracked
    from rsel_backend.service.actions.folder_project import original_address

    folders = folder_names({entry.label for entry in found})
    for folder in folders.values():
        (output / folder).mkdir(parents=True)

    def copy(entry: "Entry") -> str:
        try:
            data = fetcher.fetch(entry.task, original_address(entry.image))
        except UnreadableImage as error:
            note(f"Task {entry.task}: {error}")
            return ""
        file = f"{folders[entry.label]}/{entry.task}-{file_name(entry.path, data)}"
        write_bytes(output / file, data, durable=False)
        return file

    pool = ThreadPoolExecutor(4)
    with closing(visit.settings.fetcher(visit.client)) as fetcher:
        try:
            files = [job.result() for job in tracked("Copying images", [pool.submit(copy, entry) for entry in found])]
        finally:
            pool.shutdown(cancel_futures=True)
    lines = [(*entry, file) for entry, file in zip(found, files, strict=True)]
    write_bytes(output / "labels.csv", csv_bytes((*found[0]._fields, "file"), lines))
    return files.count("")
