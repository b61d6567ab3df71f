"""Collect a project's labels for an export or for training."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from rsel_backend.errors import InputError
from rsel_backend.formats.layout import Origin
from rsel_backend.labels.answer import Answer
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.actions.sampling import sampled_tasks
from rsel_backend.service.actions.served_files import image_path
from rsel_backend.service.state.snapshot import Entry
from rsel_backend.studio.form import NoLabel


class DataSet(NamedTuple):
    entries: list[Entry]
    renamed: Mapping[str, str]
    # For each class that the config no longer lists: the entries that use it, and the answers left out because of it.
    unlisted_entries: Counter[str]
    unlisted_answers: Counter[str]


def data_set(context: ProjectContext, *, prelabels: bool, renames: Iterable[str] = ()) -> DataSet:
    """Each of `renames` is OLD=NEW, where the config lists NEW and no longer lists OLD."""
    kind, listed = context.kind, set(context.kind.classes)
    names = _read_renames(context, renames)
    found: dict[int, tuple[Answer, Origin, float | None]] = {}
    for task, each in context.saved.prelabels.items() if prelabels else ():
        found[task] = each.answer, "pre-label", round(each.confidence, 4)
    left_out: Counter[str] = Counter()
    for task, now in context.tasks.items():
        if now.answer:
            if (reason := kind.form.no_label(answer := now.answer.renamed(names))) is None:
                found[task] = answer, "imported" if now.imported else "sheet" if now.only_on_sheets else "person", 1.0
            elif reason is NoLabel.UNLISTED:
                left_out.update(answer.classes)
        elif now.accepted:
            known = context.ledger.accepted.get(task)
            frozen_at = context.ledger.audits[known.audit - 1].at if known else None
            later = [name for name, added in context.added.items() if frozen_at is None or frozen_at < added.at]
            answer = kind.form.unasked(now.accepted, later).renamed(names)
            found[task] = answer, "accepted", known.confidence if known else None
    entries, sampled = [], sampled_tasks(context)
    for task, label in sorted(found.items()):
        image, case = context.tasks[task].image, context.tasks[task].consensus
        marks = case.is_settled, case.is_unsettleable, case.is_withheld, task in sampled
        entries.append(Entry(task, image, *label, image_path(image), *marks))
    unlisted = Counter(name for answer, _, _ in found.values() for name in answer.classes - listed)
    return DataSet(entries, names, unlisted, left_out)


def _read_renames(context: ProjectContext, renames: Iterable[str]) -> dict[str, str]:
    kind, names = context.kind, dict[str, str]()
    given = (answer for task in context.tasks.values() if (answer := task.answer or task.accepted))
    gone = {name for answer in set(given) for name in answer.classes} - set(kind.classes)
    for text in renames:
        # A class's name can contain "=" too, so every place to split is tried.
        splits = [(text[:at].strip(), text[at + 1 :].strip()) for at, sign in enumerate(text) if sign == "="]
        old, new = next(((old, new) for old, new in splits if old in gone and new in kind.classes), ("", ""))
        if not old or names.setdefault(old, new) != new:
            raise InputError(
                f"cannot rename {text!r}: give OLD=NEW once for each OLD, where OLD is a class that labels hold "
                f"but the config does not list ({', '.join(sorted(gone)) or 'there is none'}), and NEW is one that it "
                f"lists ({', '.join(kind.classes)})"
            )
    return names
