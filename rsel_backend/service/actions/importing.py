"""Bring labels from elsewhere into a project: trusted ones, suggestions to check, or a model's predictions."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from rsel_backend.errors import InputError
from rsel_backend.formats.trust import Trust
from rsel_backend.labels.answer import Answer
from rsel_backend.service.actions.classes import add_classes
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.state.prelabels import checksum
from rsel_backend.service.state.records import now
from rsel_backend.studio.annotations import IMPORTED
from rsel_backend.studio.marked import MarkedLabels
from rsel_backend.studio.predictions import delete_version, list_predictions
from rsel_backend.studio.project import IMPORTED_VERSION
from rsel_backend.text import count

MOST_NAMED = 10
_BECOMES = {
    Trust.trusted: "an annotation, which counts as a person's label",
    Trust.suggestions: "a suggestion, to be checked",
    Trust.predictions: "a prediction, which held-out labels will weigh",
}


class Preview(NamedTuple):
    """What an import would do."""

    trust: Trust
    labels: dict[int, Answer]  # The labels to add, by task.
    new_classes: list[str]
    respelt: dict[str, str]
    unnamed: list[str]  # The project's classes that the source never names, which its labels leave unknown.
    others: Counter[str]  # Counts of the other tasks, by a phrase that completes "3 tasks ...".

    def lines(self) -> list[str]:
        lines = []
        if self.labels:
            sizes = Counter(name for each in self.labels.values() for name in each.classes)
            most = _first_few([f"{n:,} {name}" for name, n in sizes.most_common()]) or "all are empty"
            lines.append(f"{count(len(self.labels), 'task')} will get {_BECOMES[self.trust]}: {most}")
        if self.new_classes:
            lines.append(f"the label config will gain {', '.join(self.new_classes)}")
        if self.unnamed:
            lines.append(f"the source never names {_first_few(self.unnamed)}, which its labels will leave unknown")
        lines += [f"{old!r} is taken for {new!r}" for old, new in self.respelt.items()]
        return lines + [f"{count(n, 'task')} {outcome}" for outcome, n in self.others.items()]


def _first_few(names: list[str]) -> str:
    return ", ".join(names if len(names) <= MOST_NAMED else [*names[:MOST_NAMED], "…"])


class ImportUndone(NamedTuple):
    n_annotations: int
    n_suggestions: int
    n_left: int  # Annotations that stay because someone has begun to edit them.
    n_predictions: int


def preview(context: ProjectContext, given: Mapping[int, Answer], named: Collection[str], trust: Trust) -> Preview:
    """Work out what importing `given`, by task, would do. `named` has every class that their source mentions."""
    context.check_known()
    kind, tasks, trusted = context.kind, context.tasks, trust is Trust.trusted
    listed = {name.casefold(): name for name in kind.classes}
    unlisted = sorted(set(named).difference(kind.classes))
    respelt = {name: listed[name.casefold()] for name in unlisted if name.casefold() in listed}
    # Whoever made the labels was not asked about these classes. Suggestions are checked in full anyway.
    unnamed = set(kind.classes).difference(named, respelt.values()) if trusted else set()
    # An audit or a sheet is waiting for someone's own answer.
    busy = (
        {*context.drafted, *context.ledger.audited, *context.store.sheet_book(context.project).held()}
        if trusted
        else set()
    )
    labels, others, predicted = {}, Counter[str](), context.store.requests(context.project).predictions
    for task, each in given.items():
        answer, found = kind.form.unasked(each.renamed(respelt), unnamed), tasks[task]
        if trust is Trust.predictions:
            if predicted.get(task) == (answer.text, checksum(found.image)):
                others["will keep the same prediction"] += 1
            else:
                labels[task] = answer
        elif not trusted:
            if (earlier := context.suggestions.get(task)) == answer:
                others["will keep the same suggestion"] += 1
                continue
            labels[task] = answer
            others["among them will lose an earlier suggestion"] += earlier is not None
            others["among them will keep a label that outranks it"] += bool(found.answer or found.accepted)
        elif (present := found.answer or found.accepted) and kind.agrees(answer, present):
            others["will keep the same label"] += 1
        elif found.annotated or found.finished:
            others["will keep an annotation that says otherwise"] += 1
        elif task in busy:
            others["will be left to a draft, an audit or a sheet"] += 1
        else:
            labels[task] = answer
    held = {name for each in set(labels.values()) for name in each.classes}
    new_classes = sorted(held.difference(kind.classes))
    add_classes(context, new_classes, dry_run=True)
    unknown = {name for each in set(labels.values()) for name in kind.form.unknown_in(each)}
    return Preview(trust, labels, new_classes, respelt, sorted(unnamed & unknown), +others)


def carry_out(context: ProjectContext, made: Preview) -> int:
    """Import the labels, and return how many tasks got one. Tasks that someone has begun meanwhile are skipped."""
    kind = add_classes(context, made.new_classes)
    labels = made.labels
    if made.trust is not Trust.trusted:
        entries = {task: (answer.text, checksum(context.tasks[task].image)) for task, answer in labels.items()}
        with context.store.changing_requests(context.project) as requests:
            (requests.predictions if made.trust is Trust.predictions else requests.suggestions).update(entries)
        return len(labels)
    with context.store.locks.paused(context.project.id):
        version = f"{IMPORTED_VERSION}{now():%Y%m%d-%H%M%S-%f}"
        return MarkedLabels(context.client, context.project.id, kind.form, IMPORTED).write(labels, version, again=False)


def count_imported(context: ProjectContext) -> ImportUndone:
    n_annotations = sum(vote.imported for found in context.written_tasks.values() for vote in found.votes)
    requests = context.store.requests(context.project)
    return ImportUndone(n_annotations, len(requests.suggestions), 0, len(requests.predictions))


def undo(context: ProjectContext) -> ImportUndone:
    """Undo every import. An annotation that someone has saved again is theirs, and stays."""
    before = count_imported(context)
    if before.n_annotations and any(each.whole_set and each.state.is_accepted for each in context.ledger.audits):
        raise InputError(
            "the proof of the whole set counts on the imported labels. "
            f"Take back what it accepted first, with `rsel accept {context.project.id} --undo`."
        )
    with context.store.changing_requests(context.project) as requests:
        requests.suggestions.clear()
        requests.predictions.clear()
    with context.store.locks.paused(context.project.id):
        n_removed, n_left = MarkedLabels(context.client, context.project.id, context.kind.form, IMPORTED).remove()
        versions = {each["model_version"] or "" for each in list_predictions(context.client, context.project.id)}
        for version in (each for each in versions if each.startswith(IMPORTED_VERSION) and not n_left):
            delete_version(context.client, context.project.id, version)
    return before._replace(n_annotations=n_removed, n_left=n_left)
