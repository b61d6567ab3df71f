"""Export a project or one of its releases, and warn of what the export lacks. Both are written from a snapshot."""

import shlex
from collections.abc import Iterable, Sequence, Set
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rsel_backend.core.splitting import TRAINING
from rsel_backend.errors import InputError, RselError
from rsel_backend.hints import worded
from rsel_backend.service.actions.acceptance import unwritten
from rsel_backend.service.actions.certificate import Document, document
from rsel_backend.service.actions.class_estimates import in_words
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.actions.data_set import DataSet, data_set
from rsel_backend.service.actions.export_formats import Exported, Format, Notify, check_format, fit_for, write_export
from rsel_backend.service.actions.fields import Condition, field_named, some_matching, spellings
from rsel_backend.service.actions.release_images import ReleaseImages
from rsel_backend.service.actions.served_files import original_address
from rsel_backend.service.actions.snapshots import take_snapshot
from rsel_backend.service.actions.splitting import assign_splits
from rsel_backend.service.state.audits import State
from rsel_backend.service.state.coverage import Coverage, SetProof
from rsel_backend.service.state.releases import Release
from rsel_backend.service.state.settled import SettledCount
from rsel_backend.service.state.snapshot import Entry, Snapshot
from rsel_backend.service.state.splits import SPLITS, Split
from rsel_backend.studio.form import NoLabel
from rsel_backend.text import count, plain


class Chosen(NamedTuple):
    """The part of a data set that is to be exported."""

    where: Sequence[str] = ()  # conditions on fields
    fields: Sequence[str] | None = None  # the metadata to keep; None keeps all


EVERYTHING = Chosen()


def export(
    context: ProjectContext,
    output: Path,
    form: Format,
    note: Notify,
    *,
    prelabels: bool = False,
    renames: Iterable[str] = (),
    split: Split | None = None,
    chosen: Chosen = EVERYTHING,
) -> Exported:
    """Export the project as it is now."""
    check_format(context.kind, output, form, is_split=split is not None)
    tasks, found = some_matching(context.tasks, chosen.where), data_set(context, prelabels=prelabels, renames=renames)
    unlabelled, proof = tasks - {each.task for each in found.entries}, document(context, found)
    n_unlabelled = sum(context.tasks[task].no_label is not NoLabel.OVERWRITTEN for task in unlabelled)
    snapshot = fit_for(take_snapshot(context, found, proof), form, note)
    if split and snapshot.entries:
        parts = assign_splits(context, snapshot.entries, split, note)
        snapshot = snapshot.with_entries(
            each._replace(split=parts[each.task]) for each in snapshot.entries if each.task in parts
        )
    # This follows the split, so that a task has the same in every slice.
    snapshot = _part_of(snapshot, chosen, note, tasks)
    _warn_of_classes(found, note)
    _warn_of_labels(snapshot, form, note, is_live=True)
    _warn_of_acceptances(context, proof, note)
    if not snapshot.entries:
        raise InputError(f"project {context.project.id} has no labels to export yet")
    with closing(context.settings.fetcher(context.client)) as fetcher:

        def fetch(entry: Entry) -> bytes:
            return fetcher.fetch(entry.task, original_address(entry.image))

        exported = write_export(snapshot, fetch, output, form, note, by_split=split is not None)
    if n_unlabelled:
        n_more = 0 if prelabels else len(tasks & context.saved.prelabels.keys())
        more = worded(f" --prelabels adds {n_more:,}.") if n_more else ""
        note(f"Left out {count(n_unlabelled, 'task')} with no label.{more}")
    _tell_estimates(snapshot, note)
    return exported


def export_release(
    release: Release,
    images: ReleaseImages,
    output: Path,
    form: Format,
    note: Notify,
    *,
    split: Split | None = None,
    skips_missing: bool = False,
    chosen: Chosen = EVERYTHING,
) -> Exported:
    """Export a release. With `split`, which must be its own, each split gets a folder or a file."""
    record, snapshot = release.record, release.snapshot
    check_format(snapshot.kind, output, form, is_split=split is not None)
    if split and split.shares != record.rule.shares:
        raise InputError(
            f"release {record.number} never changes, and its split is {record.rule.text}: give those shares. "
            + worded(f"`rsel releases {snapshot.project_id} --split {split.text}` sets the split of later releases.")
        )
    for each in (record.promise, *record.notes, *(record.split_notes if split else ())):
        note(each)
    snapshot = fit_for(_part_of(snapshot, chosen, note), form, note)
    if split:
        snapshot = snapshot.with_entries(each for each in snapshot.entries if each.split)
    if not snapshot.entries:
        raise InputError(f"release {record.number} has no labels that this export can hold")
    _warn_of_labels(snapshot, form, note, is_live=False)

    def refuse(n_lost: int) -> None:
        if not skips_missing:
            raise RselError(
                f"{count(n_lost, 'image')} of release {record.number} could not be found as released, so nothing was "
                "written. Put the files back in the project's folder under any name, or at their addresses with Label "
                f"Studio running. CSV needs no images{worded(', and --skip-missing exports the others')}."
            )

    exported = write_export(snapshot, images.fetch, output, form, note, by_split=split is not None, on_lost=refuse)
    _tell_estimates(snapshot, note)
    return exported


def _proof_in(snapshot: Snapshot) -> SetProof | None:
    return Coverage.model_validate(snapshot.certificate["coverage"]).proof


def _tell_estimates(snapshot: Snapshot, note: Notify) -> None:
    """This comes after the warnings, because the dashboard shows only the first few notes."""
    if (proof := _proof_in(snapshot)) and proof.class_estimates:
        note(in_words(proof.class_estimates, proof.n_labels))


def _part_of(snapshot: Snapshot, chosen: Chosen, note: Notify, matched: Set[int] = frozenset()) -> Snapshot:
    """`matched` are the tasks that meet the conditions, if the caller has found them already."""
    entries = {each.task: each for each in snapshot.entries}
    if chosen.where and entries:
        tasks = (matched & entries.keys()) or some_matching(entries, chosen.where, "labelled task")
        caveat = _caveat(snapshot, chosen.where)
        if snapshot.certificate["certificates"]:
            note(f"This is the slice with {' and '.join(chosen.where)}. {caveat}")
        about = {"slice": {"where": list(chosen.where), "n_labels_in_all": len(entries), "caveat": caveat}}
        snapshot = replace(snapshot, certificate={**snapshot.certificate, **about})
        snapshot = snapshot.with_entries(each for each in snapshot.entries if each.task in tasks)
    if chosen.fields is None or not entries:
        return snapshot
    kept = {plain(field_named(entries, name)) for name in chosen.fields}
    return replace(
        snapshot,
        entries=[
            each._replace(fields={name: own for name, own in each.fields.items() if plain(name) in kept})
            for each in snapshot.entries
        ],
    )


def _caveat(snapshot: Snapshot, where: Sequence[str]) -> str:
    proof, names = _proof_in(snapshot), spellings(snapshot.entries).values()
    fields = {plain(Condition.parsed(text, list(names)).field) for text in where}
    if proof and proof.holds and fields == {plain(proof.scope.field or "")}:
        return f"The set is proven in each slice by {proof.scope.field}."
    return "The promise is about the whole set, and a slice can hold more than its share of the errors."


def _n_overwritten(context: ProjectContext) -> int:
    return sum(task.no_label is NoLabel.OVERWRITTEN for task in context.tasks.values())


def _warn_of_classes(found: DataSet, note: Notify) -> None:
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


def _warn_of_labels(snapshot: Snapshot, form: Format, note: Notify, *, is_live: bool) -> None:
    """Only a live project's labels can still be mended, so only there is a remedy given."""
    if n_incomplete := snapshot.certificate["n_incomplete"]:
        layout = snapshot.kind.files.layouts.get(form)
        marked = layout.marks_unboxed if layout else "The column `unknown` names those."
        remedy = " The dashboard's sheets ask about them." if is_live else ""
        note(
            f"Warning: {count(n_incomplete, 'label')} say nothing of some {snapshot.kind.wording().noun}, which "
            f"was added later, left blank or tied. {marked}{remedy}"
        )
    splits = snapshot.certificate["splits"].items()
    if tested := {part: SettledCount(**each) for part, each in splits if part != SPLITS[TRAINING]}:
        text = " ".join(f"In {part}, {each}." for part, each in tested.items())
        if any(each.n_settled < each.n for each in tested.values()):
            remedy = worded(
                f" `rsel settle {snapshot.project_id}`, with the same split, has people's labels asked about again.",
                " Settle val and test, on this page, has people's labels asked about again.",
            )
            text += f" A slip in an unsettled one counts as a model's error.{remedy if is_live else ''}"
        note(text)


def _warn_of_acceptances(context: ProjectContext, proof: Document, note: Notify) -> None:
    accept = f"rsel accept {context.project.id}"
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
