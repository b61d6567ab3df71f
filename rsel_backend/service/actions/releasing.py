"""Make a release of a finished set.

A release is due whenever a plan's last accepted attempt has none. That is read from the store and the releases
themselves, so the backend or a command can make it at any later time, and a crash loses nothing.
"""

import math
from contextlib import closing
from dataclasses import replace
from datetime import datetime, timedelta

from rsel_backend.errors import InputError
from rsel_backend.hints import as_on_page
from rsel_backend.kinds.kind import Use
from rsel_backend.service.actions.certificate import document
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.actions.data_set import data_set
from rsel_backend.service.actions.export_formats import formats_of
from rsel_backend.service.actions.group_fields import field_values
from rsel_backend.service.actions.release_images import Kept, ReleaseImages
from rsel_backend.service.actions.snapshots import take_snapshot
from rsel_backend.service.actions.splitting import assign_splits
from rsel_backend.service.state.audit_book import Overtaken
from rsel_backend.service.state.audits import Audit, AuditCheck, State, last_proof
from rsel_backend.service.state.coverage import SetProof
from rsel_backend.service.state.records import now
from rsel_backend.service.state.releases import Release, ReleaseBook, ReleaseRecord
from rsel_backend.service.state.snapshot import Snapshot
from rsel_backend.service.state.splits import Split
from rsel_backend.text import count, first_few

LATE = timedelta(minutes=10)  # A release that is made longer than this after its acceptance says so.
MOST_NAMED = 3


def finished_by(audits: list[Audit]) -> tuple[Audit, AuditCheck] | None:
    """Return the `last_proof` with its acceptance."""
    return (proof, proof.acceptance) if (proof := last_proof(audits)) and proof.acceptance else None


def is_due(audits: list[Audit], book: ReleaseBook) -> bool:
    """An acceptance is known by its time, because an attempt can be accepted again, and a lost store reuses numbers."""
    if (finished := finished_by(audits)) is None or finished[0].state is State.WRITING:
        return False
    return all(each.record.accepted_at != finished[1].at for each in book.all())


def make_due_release(context: ProjectContext, wait_seconds: float = 1) -> Release | None:
    """Return None if no release is due, as when another process has made it while this one waited."""
    book = context.store.releases(context.project)
    with book.adding(wait_seconds) as number:
        return book.add(*_record(context, book, number)) if is_due(context.ledger.audits, book) else None


def set_split(context: ProjectContext, split: Split) -> None:
    """Choose how later releases are split. A field that no task has is refused now, and not when one is due."""
    if split.fields:  # Reading the tasks is slow.
        field_values(context.tasks, split.fields)
    context.store.save_release_split(context.project, split)


def _record(context: ProjectContext, book: ReleaseBook, number: int) -> tuple[ReleaseRecord, Snapshot]:
    finished, at, found = finished_by(context.ledger.audits), now(), data_set(context, prelabels=False)
    # An undo changes the store before it removes any label, so the tasks that were just read are from before one.
    if finished is None or (latest := finished_by(context.book.audits())) is None or latest[1] != finished[1]:
        raise Overtaken("the accepted labels have just been changed by another command, so no release was made")
    (audit, acceptance), cohort = finished, context.book.frozen(finished[0]).cohort
    found = found._replace(entries=[each for each in found.entries if each.task in cohort])
    proof = document(context, found)
    snapshot, split = take_snapshot(context, found, proof), context.store.release_split(context.project)
    with closing(ReleaseImages(context.settings, book)) as images:
        kept = images.keep(context, snapshot.entries)
    if not kept.entries:
        raise InputError(f"project {context.project.id} has no labelled image left, so there is nothing to release")
    split_notes: list[str] = []
    with as_on_page():  # These are stored, and a command's advice would be about a live export.
        parts = assign_splits(context, kept.entries, split, split_notes.append, for_release=True)
    snapshot = snapshot.with_entries(each._replace(split=parts.get(each.task, "")) for each in kept.entries)
    accuracy, promise = _promise(proof.coverage.proof, kept, audit.trusts_people)
    record = ReleaseRecord(
        number=number,
        at=at,
        audit=audit.number,
        accepted_at=acceptance.at,
        n_labels=len(snapshot.entries),
        origins=snapshot.certificate["origins"],
        splits={part: each["n"] for part, each in snapshot.certificate["splits"].items()},
        split=split._asdict(),
        split_notes=split_notes,
        accuracy=accuracy,
        confidence=acceptance.promise.level,
        each_class=audit.terms.each_class,
        scope=audit.terms.scope,
        promise=promise,
        notes=[*_timing_notes(audit, acceptance.at, at), *_image_notes(kept)],
        formats=formats_of(context.kind),
        can_train=Use.MODEL not in context.kind.refusals,
    )
    certificate = {**snapshot.certificate, "release": record.model_dump(mode="json")}
    return record, replace(snapshot, certificate=certificate)


def _promise(proof: SetProof | None, kept: Kept, trusts_people: bool) -> tuple[float | None, str]:
    """Say what is proven of the release's own labels. The errors may all lie among those whose files are not gone."""
    n_covered = proof.n_labels - len(kept.gone) if proof else 0
    if proof is None or proof.accuracy is None or n_covered <= 0:
        return None, "Its labels are not proven, since the set changed between its proof and this release."
    accuracy = proof.accuracy
    if kept.gone:
        accuracy = max(math.floor(1000 * (1 - (1 - accuracy) * proof.n_labels / n_covered) + 1e-6), 0) / 1000
        if (
            proof.each_class or proof.scope.has_parts
        ):  # That bound says nothing of a class or slice that has lost most labels.
            in_each = f" {proof.in_each}" if proof.each_class else proof.scope.in_each
            return None, f"It lacks some of the labels that were proven{in_each}, so its own are not proven."
    which = "all" if n_covered >= len(kept.entries) else f"{n_covered:,} of"
    assumed = " That assumes that people's labels are right." if trusts_people else ""
    return accuracy, proof.promise(accuracy, f"{which} its {count(len(kept.entries), 'label')}") + assumed


def _timing_notes(audit: Audit, accepted_at: datetime, at: datetime) -> list[str]:
    if not audit.trusts_people and at - accepted_at <= LATE:
        return []
    by = ", by a version that made no releases" if audit.trusts_people else ""
    return [
        f"The set was finished on {accepted_at:%Y-%m-%d at %H:%M} UTC{by}. Its tasks, labels, votes, hashes and split "
        f"were recorded on {at:%Y-%m-%d at %H:%M} UTC, with any changes in between, and its proof was checked again."
    ]


def _image_notes(kept: Kept) -> list[str]:
    notes = []
    if kept.gone:
        named = first_few([each.path for each in kept.gone], MOST_NAMED)
        notes.append(f"It leaves out {count(len(kept.gone), 'labelled task')} whose file had left the folder: {named}.")
    if kept.n_linked:
        notes.append(
            f"It keeps {count(kept.n_linked, 'image')} by a hard link, not a copy. Such a file can be renamed or "
            "deleted, but writing over it loses the image."
        )
    if kept.n_unkept:
        notes.append(
            f"It holds no copy of {count(kept.n_unkept, 'image')}, which can be exported only while the original can "
            "be read and is unchanged."
        )
    return notes
