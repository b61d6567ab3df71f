"""Write a project's data set, with its certificate."""

import json
import shlex
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Literal, TypeVar

from rsel_backend.errors import InputError, UnreadableImage
from rsel_backend.files import atomic, filling, write_bytes
from rsel_backend.kinds.kind import Use
from rsel_backend.kinds.layout import Item, Layout, Size
from rsel_backend.media.class_folders import file_name, folder_names
from rsel_backend.media.decoding import upright_size
from rsel_backend.progress import tracked
from rsel_backend.service.actions.acceptance import unwritten
from rsel_backend.service.actions.certificate import Document, document
from rsel_backend.service.actions.data_set import DataSet, Entry, data_set
from rsel_backend.service.actions.served_files import original_address
from rsel_backend.service.actions.visit import Visit
from rsel_backend.service.state.audits import State
from rsel_backend.studio.form import NoLabel
from rsel_backend.text import count, csv_bytes

Format = Literal["csv", "jsonl", "folders", "coco", "yolo"]
Say = Callable[[str], None]
T = TypeVar("T")


def export(
    visit: Visit, output: Path, form: Format, note: Say, *, prelabels: bool = False, renames: Iterable[str] = ()
) -> tuple[str, Path, int]:
    """Returns what was written, in words; where the certificate is; and how many images could not be fetched."""
    if form == "folders":
        visit.check_use(Use.CLASS_FOLDERS)
    elif form not in ("csv", "jsonl", *visit.kind.layouts):
        raise InputError(
            f"{form.upper()} holds boxes, and this project is one of {visit.kind.name}: export to .csv or .jsonl"
        )
    found = data_set(visit, prelabels=prelabels, renames=renames)
    proof, entries, n_lost = document(visit, found), found.entries, 0
    _warn(visit, found, proof, note)
    if not entries:
        raise InputError(f"project {visit.project.id} has no labels to export yet")
    certificate = json.dumps(proof.model_dump(mode="json"), indent=2).encode() + b"\n"
    layout = visit.kind.layouts.get(form)
    if is_folder(output, form):
        with filling(output):
            if layout:
                files, n_lost = _laid_out(visit, entries, layout, output, note)
                for name, data in files.items():
                    (output / name).parent.mkdir(parents=True, exist_ok=True)
                    write_bytes(output / name, data, durable=False)
            else:
                n_lost = _write_folders(visit, entries, output, note)
            write_bytes(beside := output / "certificate.json", certificate)
    else:
        if layout:
            files, n_lost = _laid_out(visit, entries, layout, None, note)
            data = b"".join(files.values())
        elif form == "csv":
            data = _csv([entry.row(visit.kind) for entry in entries])
        else:
            data = "".join(json.dumps(entry.row(visit.kind, typed=True)) + "\n" for entry in entries).encode()
        # The labels take their place only once their certificate is written too.
        with atomic(output) as partial:
            partial.write_bytes(data)
            write_bytes(beside := output.with_suffix(".certificate.json"), certificate)
    if n_left := len(visit.tasks) - len(entries):
        n_more = 0 if prelabels else len(visit.saved.prelabels)
        more = f" On the command line, --prelabels adds {n_more:,}." * bool(n_more)
        note(f"Left out {count(n_left, 'task')} with no label.{more}")
    origins = ", ".join(f"{number:,} {origin}" for origin, number in proof.origins.items())
    return f"{count(len(entries), 'label')} ({origins})", beside, n_lost


def is_folder(output: Path, form: Format) -> bool:
    """COCO is one file where its name says so, and otherwise comes with the images."""
    return form in ("folders", "yolo") or (form == "coco" and output.suffix.lower() != ".json")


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

    def copy(entry: Entry, data: bytes) -> str:
        file = f"{folders[visit.kind.to_text(entry.answer)]}/{entry.task}-{file_name(entry.path, data)}"
        write_bytes(output / file, data, durable=False)
        return file

    files = [each or "" for each in _with_images(visit, found, copy, "Copying images", note)]
    rows = [entry.row(visit.kind) | {"file": file} for entry, file in zip(found, files, strict=True)]
    write_bytes(output / "labels.csv", _csv(rows))
    return files.count("")


def _laid_out(
    visit: Visit, found: list[Entry], layout: Layout, output: Path | None, note: Say
) -> tuple[dict[str, bytes], int]:
    """The layout's files, and how many images could not be fetched. The images go to `output`, if there is one."""
    paths = Counter(entry.path for entry in found)
    if output:
        (output / "images").mkdir()

    def item(entry: Entry, data: bytes) -> Item:
        size, file = Size(*upright_size(data)), f"{entry.task}-{file_name(entry.path, data)}"
        if output:
            write_bytes(output / "images" / file, data, durable=False)
        elif entry.path and paths[entry.path] == 1:
            file = entry.path
        return Item(entry.task, file, size, entry.answer, entry.origin, entry.confidence)

    items = list(
        filter(None, _with_images(visit, found, item, "Copying images" if output else "Measuring images", note))
    )
    if n_turned := sum(each.size.orientation != 1 for each in items):
        note(f"Boxes lie on the upright image, so your loader must apply the EXIF turn of {count(n_turned, 'image')}.")
    if not layout.keeps_origins and (n_unchecked := sum(each.origin in ("accepted", "pre-label") for each in items)):
        note(f"{layout.title} does not say which {n_unchecked:,} of these labels are a model's. COCO does.")
    return layout.files(items, visit.kind.classes), len(found) - len(items)


def _with_images(
    visit: Visit, found: list[Entry], work: Callable[[Entry, bytes], T], doing: str, note: Say
) -> list[T | None]:
    """None for each that cannot be fetched."""

    def one(entry: Entry) -> T | None:
        try:
            return work(entry, fetcher.fetch(entry.task, original_address(entry.image)))
        except UnreadableImage as error:
            note(f"Task {entry.task}, {entry.path[:200]}: {error}.")
            return None

    pool = ThreadPoolExecutor(4)
    with closing(visit.settings.fetcher(visit.client)) as fetcher:
        try:
            return [job.result() for job in tracked(doing, [pool.submit(one, entry) for entry in found])]
        finally:
            pool.shutdown(cancel_futures=True)


def _csv(rows: list[dict[str, object]]) -> bytes:
    return csv_bytes(list(rows[0]), (list(row.values()) for row in rows))
