"""Write a project's data set, with its certificate."""

import json
import shlex
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Literal

from rsel_backend.errors import InputError, UnreadableImage
from rsel_backend.files import atomic, filling, write_bytes
from rsel_backend.kinds.kind import Use
from rsel_backend.media.class_folders import file_name, folder_names
from rsel_backend.progress import tracked
from rsel_backend.service.actions.acceptance import unwritten
from rsel_backend.service.actions.certificate import Document, document
from rsel_backend.service.actions.data_set import DataSet, Entry, data_set
from rsel_backend.service.actions.served_files import original_address
from rsel_backend.service.actions.visit import Visit
from rsel_backend.service.state.audits import State
from rsel_backend.studio.form import NoLabel
from rsel_backend.text import count, csv_bytes

Format = Literal["csv", "jsonl", "folders"]
Say = Callable[[str], None]


def export(
    visit: Visit, output: Path, form: Format, note: Say, *, prelabels: bool = False, renames: Iterable[str] = ()
) -> tuple[str, Path, int]:
    """Returns what was written, in words; where the certificate is; and how many images could not be fetched."""
    if form == "folders":
        visit.check_use(Use.CLASS_FOLDERS)
    found = data_set(visit, prelabels=prelabels, renames=renames)
    proof, entries, n_lost = document(visit, found), found.entries, 0
    _warn(visit, found, proof, note)
    if not entries:
        raise InputError(f"project {visit.project.id} has no labels to export yet")
    certificate = json.dumps(proof.model_dump(mode="json"), indent=2).encode() + b"\n"
    if form == "folders":
        with filling(output):
            n_lost = _write_folders(visit, entries, output, note)
            write_bytes(beside := output / "certificate.json", certificate)
    else:
        lines = (json.dumps(entry.row(visit.kind, typed=True)) + "\n" for entry in entries)
        # The labels take their place only once their certificate is written too.
        with atomic(output) as partial:
            partial.write_bytes(
                _csv([entry.row(visit.kind) for entry in entries]) if form == "csv" else "".join(lines).encode()
            )
            write_bytes(beside := output.with_suffix(".certificate.json"), certificate)
    if n_left := len(visit.tasks) - len(entries):
        n_more = 0 if prelabels else len(visit.saved.prelabels)
        more = f" On the command line, --prelabels adds {n_more:,}." * bool(n_more)
        note(f"Left out {count(n_left, 'task')} with no label.{more}")
    origins = ", ".join(f"{number:,} {origin}" for origin, number in proof.origins.items())
    return f"{count(len(entries), 'label')} ({origins})", beside, n_lost


def _warn(visit: Visit, found: DataSet, proof: Document, note: Say) -> None:
    accept = f"rsel accept {visit.project.id}"
    for name in sorted(found.unlisted_entries | found.unlisted_answers):
        n_kept, n_left = found.unlisted_entries[name], found.unlisted_answers[name]
        fates = [f"{count(n_kept, 'label')} exported under that name"] * bool(n_kept)
        fates += [f"{count(n_left, 'label')} by people left out"] * bool(n_left)
        note(
            f"Warning: the config no longer lists the class {name!r}: {', and '.join(fates)}. "
            f"If it was renamed, give --rename {shlex.quote(f'{name}=NEW')}."
        )
    if found.n_incomplete:
        note(
            f"Warning: {count(found.n_incomplete, 'label')} say nothing of some {visit.kind.wording.noun}, which was "
            "added later, left blank or tied. The column `unknown` names those. The dashboard's sheets ask about them."
        )
    if proof.n_accepted_dropped:
        note(f"Warning: dropped {count(proof.n_accepted_dropped, 'accepted label')}, whose task's image was replaced.")
    if n_withdrawn := sum(task.no_label is NoLabel.WITHDRAWN for task in visit.tasks.values()):
        note(f"Warning: left out {count(n_withdrawn, 'accepted annotation')} taken back but still in Label Studio.")
    if n_uncertified := proof.n_accepted_without_certificate:
        note(f"Warning: {visit.store.folder} holds no certificate for {count(n_uncertified, 'accepted label')}")
    if proof.sheets.warning:
        note(f"Warning: {proof.sheets.warning}")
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


def _write_folders(visit: Visit, found: list[Entry], output: Path, note: Say) -> int:
    """Returns how many images could not be fetched."""
    folders = folder_names({visit.kind.to_text(entry.answer) for entry in found})
    for folder in folders.values():
        (output / folder).mkdir(parents=True)

    def copy(entry: Entry) -> str:
        try:
            data = fetcher.fetch(entry.task, original_address(entry.image))
        except UnreadableImage as error:
            note(f"Task {entry.task}, {entry.path[:200]}: {error}.")
            return ""
        file = f"{folders[visit.kind.to_text(entry.answer)]}/{entry.task}-{file_name(entry.path, data)}"
        write_bytes(output / file, data, durable=False)
        return file

    pool = ThreadPoolExecutor(4)
    with closing(visit.settings.fetcher(visit.client)) as fetcher:
        try:
            files = [job.result() for job in tracked("Copying images", [pool.submit(copy, entry) for entry in found])]
        finally:
            pool.shutdown(cancel_futures=True)
    rows = [entry.row(visit.kind) | {"file": file} for entry, file in zip(found, files, strict=True)]
    write_bytes(output / "labels.csv", _csv(rows))
    return files.count("")


def _csv(rows: list[dict[str, object]]) -> bytes:
    return csv_bytes(list(rows[0]), (list(row.values()) for row in rows))
