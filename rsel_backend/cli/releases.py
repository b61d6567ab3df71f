"""`rsel releases` and `rsel diff`, which need no running Label Studio."""

import json
from collections import Counter
from pathlib import Path

import typer

from rsel_backend.cli.project_flags import DiffFlags, ReleasesFlags
from rsel_backend.cli.text import note, printable, say
from rsel_backend.errors import InputError, RselError, explain
from rsel_backend.service.actions import release_diff
from rsel_backend.service.actions.context import open_project
from rsel_backend.service.actions.release_diff import Change, label_words
from rsel_backend.service.actions.release_model import ReleaseModel, model_of
from rsel_backend.service.actions.releasing import is_due, make_due_release, set_split
from rsel_backend.service.settings import Settings, load_settings
from rsel_backend.service.state.releases import Release, ReleaseBook
from rsel_backend.service.state.snapshot import Entry
from rsel_backend.service.state.splits import Split
from rsel_backend.service.state.store import Store
from rsel_backend.text import count

WAIT_SECONDS = 3_600  # for the backend, if it is making the same release
MOST_LISTED = 20


def open_releases(project_id: int, data_dir: Path | None) -> tuple[Settings, ReleaseBook]:
    """Find a project's releases. Label Studio is asked only if one is due, and the others can be used without it."""
    settings = load_settings(data_dir=data_dir).or_embedded()
    store = Store(settings.data_dir)
    if (project := store.known_project(project_id)) is None:
        return settings, ReleaseBook.found_in(store.folder, project_id, store.locks)
    book = store.releases(project)
    try:
        if is_due(store.audit_book(project).audits(), book):
            note("The set is finished, and its release is being made.")
            with open_project(project_id, data_dir) as context:
                make_due_release(context, WAIT_SECONDS)
    except (RselError, OSError) as error:
        note(f"Warning: the newest release may not be made yet: {explain(error)}")
    return settings, book


def releases(flags: ReleasesFlags) -> None:
    if flags.split is not None:
        split = Split.of(flags.split, flags.seed or 0, flags.group_by or (), flags.any_labels)
        with open_project(flags.project_id, flags.data_dir) as context:
            set_split(context, split)
        note(f"Later releases will be split {split}. Those that exist do not change.")
    elif flags.seed is not None or flags.group_by or flags.any_labels:
        raise InputError("--seed, --group-by and --any-labels are about a split: give --split 80,10,10 too")
    book = open_releases(flags.project_id, flags.data_dir)[1]
    listed = [(each, model_of(book, each)) for each in book.all()]
    if flags.as_json:
        records = [
            each.record.model_dump(mode="json") | {"model": model and _model_json(model)} for each, model in listed
        ]
        typer.echo(json.dumps({"project": flags.project_id, "releases": records}, indent=2))
    elif listed:
        say("\n\n".join("\n".join(map(printable, _describe(book, *each))) for each in listed))
    else:
        say(f"Project {flags.project_id} has no release yet. Finishing the set makes the first.")


def diff(flags: DiffFlags) -> None:
    book = open_releases(flags.project_id, flags.data_dir)[1]
    numbers = book.numbers()
    if flags.first is None and len(numbers) < 2:
        raise InputError(f"project {flags.project_id} has {count(len(numbers), 'release')}, and a diff takes two")
    first = book.numbered(numbers[-2] if flags.first is None else flags.first)
    second = book.numbered(numbers[-1] if flags.second is None else flags.second)
    found = release_diff.diff(first.snapshot.entries, second.snapshot.entries)
    n_unchanged = second.record.n_labels - len(found.added) - found.n_changed_of_both
    if flags.as_json:
        lists = {name: list(map(_change_json, changes)) for name, changes in found._asdict().items()}
        about = {"project": flags.project_id, "from": first.number, "to": second.number, "n_unchanged": n_unchanged}
        typer.echo(json.dumps(about | lists, indent=2))
        return
    counts = ", ".join(f"{len(changes):,} {name}" for name, changes in found._asdict().items())
    say(f"From release {first.number} to {second.number}: {counts}, {n_unchanged:,} unchanged.")
    for name, changes in found._asdict().items():
        if changes:
            classes = Counter(label for each in changes for label in each.entry.answer.classes).most_common(MOST_LISTED)
            by_class = ", ".join(f"{n:,} with {label}" for label, n in classes) if name in ("added", "removed") else ""
            title = "Moved between splits" if name == "moved" else name.capitalize()
            say(f"\n{title}: {printable(by_class)}".rstrip())
            for each in changes[:MOST_LISTED]:
                typer.echo(printable(f"  task {each.entry.task}, {each.entry.path[:200]}{_what_changed(name, each)}"))
            if len(changes) > MOST_LISTED:
                say(f"  and {len(changes) - MOST_LISTED:,} more, which --json lists")


def _describe(book: ReleaseBook, release: Release, model: ReleaseModel | None) -> list[str]:
    record = release.record
    origins, splits = (
        ", ".join(f"{n:,} {name}" for name, n in each.items()) for each in (record.origins, record.splits)
    )
    untrained = f"Not trained yet. `rsel train {book.project_id} --release {release.number}` trains it, once."
    facts = [
        ("Labels", f"{record.n_labels:,} ({origins})"),
        ("Proof", record.promise),
        ("Split", f"{splits} ({record.rule})"),
        *([("Model", model.text if model else untrained)] if record.can_train else []),
        *(("Note", each) for each in record.notes),
    ]
    return [
        f"Release {release.number}, {release.at:%Y-%m-%d %H:%M} UTC",
        *(f"  {name:<8}{text}" for name, text in facts),
    ]


def _model_json(model: ReleaseModel) -> dict[str, object]:
    accuracy = model.description.accuracy
    return {
        "trained_for": model.trained_for,
        "accuracy": accuracy and accuracy.right.value,
        "comparison": model.comparison and model.comparison.model_dump(),
    }


def _change_json(change: Change) -> dict[str, object]:
    def side(entry: Entry) -> dict[str, object]:
        own = {"task": entry.task, "path": entry.path, "sha256": entry.content or None}
        return own | {"label": entry.answer.text, "origin": entry.origin, "split": entry.split or None}

    if change.before and change.after:
        return {"before": side(change.before), "after": side(change.after)}
    return side(change.entry)


def _what_changed(name: str, change: Change) -> str:
    old, new = change
    if old is None or new is None:
        return f": {label_words(change.entry)}"
    if name == "relabelled":
        words = label_words(old), label_words(new)
        return f": {words[0]} -> {words[1]}" if words[0] != words[1] else f": {words[0]}, redrawn"
    if name == "moved":
        return f": {old.split or 'no split'} -> {new.split or 'no split'}"
    return f": was {old.path[:200]}" if name == "renamed" else ""
