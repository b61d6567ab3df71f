"""Write a project's data set, with its votes and its certificate."""

import json
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal, NamedTuple

from rsel_backend.core.splitting import TRAINING
from rsel_backend.errors import InputError
from rsel_backend.files import atomic, filling, write_bytes
from rsel_backend.formats.layout import Layout
from rsel_backend.hints import worded
from rsel_backend.kinds.kind import Use
from rsel_backend.service.actions.acceptance import unwritten
from rsel_backend.service.actions.certificate import Document, document
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.actions.data_set import DataSet, data_set
from rsel_backend.service.actions.export_files import Writer, table
from rsel_backend.service.actions.export_votes import votes_table
from rsel_backend.service.actions.splitting import SPLITS, Split, assign_splits
from rsel_backend.service.state.audits import State
from rsel_backend.studio.form import NoLabel
from rsel_backend.text import count

Format = Literal["csv", "jsonl", "folders", "huggingface", "coco", "yolo"]
Notify = Callable[[str], None]


class Exported(NamedTuple):
    description: str
    votes: Path
    certificate: Path
    n_lost: int  # The images that could not be fetched.


def export(
    context: ProjectContext,
    output: Path,
    form: Format,
    note: Notify,
    *,
    prelabels: bool = False,
    renames: Iterable[str] = (),
    split: Split | None = None,
) -> Exported:
    if form == "folders":
        context.check_use(Use.CLASS_FOLDERS)
    elif form == "huggingface":
        context.check_use(Use.MODEL)
    elif form not in ("csv", "jsonl", *context.kind.files.layouts):
        raise InputError(
            f"{form.upper()} holds boxes, and this project is one of {context.kind.name}: export to .csv or .jsonl"
        )
    if split and form == "coco" and not is_folder(output, form):
        raise InputError("a split of COCO has a file for each part: give a folder's name, with --format coco")
    found = data_set(context, prelabels=prelabels, renames=renames)
    n_unlabelled, splits = len(context.tasks) - len(found.entries) - _n_overwritten(context), {}
    layout = context.kind.files.layouts.get(form)
    if layout and not layout.marks_unboxed:
        found = _fully_boxed(context, found, layout, note)
    if split and found.entries:
        splits = assign_splits(context, found.entries, split, note)
        found = found._replace(entries=[each for each in found.entries if each.task in splits])
    proof, entries, n_lost = document(context, found, splits), found.entries, 0
    _warn(context, found, proof, layout, note)
    if not entries:
        raise InputError(f"project {context.project.id} has no labels to export yet")
    certificate = json.dumps(proof.model_dump(mode="json"), indent=2).encode() + b"\n"
    writer = Writer(context, entries, splits, note, {})
    if is_folder(output, form):
        with filling(output):
            if layout:
                files, n_lost = writer.with_layout(layout, output)
                for name, data in files.items():
                    (output / name).parent.mkdir(parents=True, exist_ok=True)
                    write_bytes(output / name, data, durable=False)
            else:
                n_lost = writer.class_folders(output) if form == "folders" else writer.huggingface(output)
            write_bytes(votes := output / "votes.csv", votes_table(context, found, writer.copies))
            write_bytes(beside := output / "certificate.json", certificate)
    else:
        if layout:
            files, n_lost = writer.with_layout(layout, None)
            data = b"".join(files.values())
        elif form == "csv":
            data = table(list(map(writer.row, entries)))
        else:
            data = "".join(json.dumps(writer.row(entry, typed=True)) + "\n" for entry in entries).encode()
        # The labels file is put in place only once its votes and certificate have been written too.
        with atomic(output) as partial:
            partial.write_bytes(data)
            write_bytes(votes := votes_beside(output), votes_table(context, found, {}))
            write_bytes(beside := output.with_suffix(".certificate.json"), certificate)
    if n_unlabelled:
        n_more = 0 if prelabels else len(context.saved.prelabels)
        more = worded(f" --prelabels adds {n_more:,}.") if n_more else ""
        note(f"Left out {count(n_unlabelled, 'task')} with no label.{more}")
    origins = ", ".join(f"{number:,} {origin}" for origin, number in proof.origins.items())
    return Exported(f"{count(len(entries), 'label')} ({origins})", votes, beside, n_lost)


def votes_beside(labels: Path) -> Path:
    return labels.with_suffix(".votes.csv")


def is_folder(output: Path, form: Format) -> bool:
    """COCO is one file where its name says so, and otherwise comes with the images."""
    return form in ("folders", "huggingface", "yolo") or (form == "coco" and output.suffix.lower() != ".json")


def _fully_boxed(context: ProjectContext, found: DataSet, layout: Layout, note: Notify) -> DataSet:
    """Leave out the images in which an object may lack its box, since a trainer would learn it as background."""
    unboxed = {each.task: names for each in found.entries if (names := each.row(context.kind)["unknown"])}
    if not unboxed:
        return found
    task, names = next(iter(unboxed.items()))
    what = (
        f"{count(len(unboxed), 'labelled image')} in which some objects may have no box, such as {names} in task {task}"
    )
    why = (
        f"The class was added later, annotators tied, or it is in a crowd, and {layout.title} would train on such "
        "objects as background. Complete the labels on the dashboard's sheets, or export as COCO, which marks them."
    )
    if len(unboxed) == len(found.entries):
        raise InputError(f"project {context.project.id} has only {what}. {why}")
    note(f"Warning: left out {what}. {why}")
    return found._replace(entries=[each for each in found.entries if each.task not in unboxed], n_incomplete=0)


def _n_overwritten(context: ProjectContext) -> int:
    return sum(task.no_label is NoLabel.OVERWRITTEN for task in context.tasks.values())


def _warn(context: ProjectContext, found: DataSet, proof: Document, layout: Layout | None, note: Notify) -> None:
    accept = f"rsel accept {context.project.id}"
    for name in sorted(found.unlisted_entries | found.unlisted_answers):
        n_kept, n_left = found.unlisted_entries[name], found.unlisted_answers[name]
        outcomes = [f"{count(n_kept, 'label')} exported under that name"] if n_kept else []
        outcomes += [f"{count(n_left, 'label')} by people left out"] if n_left else []
        note(
            f"Warning: the config no longer lists the class {name!r}: {', and '.join(outcomes)}. "
            + worded(
                f"If it was renamed, give --rename {shlex.quote(f'{name}=NEW')}.",
                "If it was renamed, put the old name back in the label config, and download again.",
            )
        )
    if found.n_incomplete:
        marked = layout.marks_unboxed if layout else "The column `unknown` names those."
        note(
            f"Warning: {count(found.n_incomplete, 'label')} say nothing of some {context.kind.wording().noun}, which "
            f"was added later, left blank or tied. {marked} The dashboard's sheets ask about them."
        )
    if tested := {part: each for part, each in proof.splits.items() if part != SPLITS[TRAINING]}:
        counts, advice = " ".join(f"In {part}, {each}." for part, each in tested.items()), ""
        if any(each.n_settled < each.n for each in tested.values()):
            advice = " A slip in an unsettled one counts as a model's error. " + worded(
                f"`rsel settle {context.project.id}`, with the same split, has people's labels asked about again.",
                "Settle val and test, on this page, has people's labels asked about again.",
            )
        note(counts + advice)
    if proof.n_accepted_dropped:
        note(f"Warning: dropped {count(proof.n_accepted_dropped, 'accepted label')}, whose task's image was replaced.")
    if n_overwritten := _n_overwritten(context):
        note(f"Warning: left out {count(n_overwritten, 'task')} {NoLabel.OVERWRITTEN}.")
    if n_withdrawn := sum(task.no_label is NoLabel.WITHDRAWN for task in context.tasks.values()):
        note(f"Warning: left out {count(n_withdrawn, 'accepted annotation')} taken back but still in Label Studio.")
    if n_uncertified := proof.n_accepted_without_certificate:
        note(f"Warning: {context.store.folder} holds no certificate for {count(n_uncertified, 'accepted label')}")
    if proof.sheets.warning:
        note(f"Warning: {proof.sheets.warning}")
    for audit in (each for each in context.ledger.audits if each.state is State.WRITTEN):
        if gone := unwritten(context, audit).tasks:
            note(
                f"Warning: left out {count(len(gone), 'accepted label')} gone from Label Studio. "
                + worded(
                    f"`{accept} --audit {audit.number}` offers to write them again.",
                    "A button on this page writes them again.",
                )
            )
    for each in (each for each in proof.certificates if each.n_overturned):
        note(
            f"Warning: corrected answers show {count(each.n_overturned, 'more wrong pre-label')} in audit {each.audit} "
            f"than its certificate rests on. To certify anew, "
            + worded(f"run `{accept} --undo` and then `{accept}`.", "take back the accepted labels first.")
        )
    if (whole := proof.coverage.proof) and not whole.holds:
        note(f"Warning: {whole}")
