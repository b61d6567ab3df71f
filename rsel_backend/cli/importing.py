"""`rsel import`, and the same step of `rsel up`."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from rsel_backend.cli.options import DataDir, GoalAccuracy, ImportAs, ProjectId, Trust, Yes
from rsel_backend.cli.text import note, printable, say
from rsel_backend.cli.visiting import confirm, visiting
from rsel_backend.errors import InputError
from rsel_backend.text import count, percent

if TYPE_CHECKING:
    from rsel_backend.cli.file_index import FileIndex
    from rsel_backend.kinds.kind import Kind
    from rsel_backend.labels.answer import Answer
    from rsel_backend.service.actions.visit import Visit

NO_TRUST = "say what the labels are: --as trusted, to count them as people's; or --as suggestions, to have them checked"


class SourceLabels(NamedTuple):
    answers: "dict[int, Answer]"
    classes: list[str]  # those that the source lists or uses
    named: Collection[str]  # those, and the tags that it only denies


def import_labels(
    project_id: ProjectId,
    source: Annotated[
        Path | None,
        typer.Argument(exists=True, help="Class folders, a CSV, another tool's boxes, or Label Studio's JSON export."),
    ] = None,
    trust: ImportAs = None,
    accuracy: GoalAccuracy = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would happen, and change nothing.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Take back every import. People's edits stay.")] = False,
    yes: Yes = False,
    data_dir: DataDir = None,
) -> None:
    """Bring in labels that you already have. No annotation is overwritten."""
    if undo == bool(source):
        raise InputError("give either the labels to import, or --undo")
    check_flags(source, trust, accuracy)
    with visiting(project_id, data_dir) as visit:
        if source is None:
            return _undo(visit, dry_run, yes)
        from rsel_backend.kinds.kind import Use

        visit.check_use(Use.MODEL)
        given = _of_project(visit, source, type(visit.kind), trust)
        bring_in(visit, source, given, trust, dry_run=dry_run, yes=yes)
    if accuracy is not None and not dry_run:
        with visiting(project_id, data_dir) as visit:
            aim_at(visit, accuracy)


def check_flags(source: Path | None, trust: Trust | None, accuracy: float | None) -> None:
    from rsel_backend.core.certify.plan import Goal

    if source and not trust:
        raise InputError(NO_TRUST)
    if accuracy is not None:
        Goal.of(accuracy, 0.95)


def read_given(
    source: Path,
    index: "FileIndex",
    kind: "type[Kind]",
    trust: Trust | None,
    project: "Kind | None" = None,
    classes: Sequence[str] = (),
) -> SourceLabels:
    """The answers are by position. Only people's labels can be trusted.

    `classes` are those that `rsel up` was given, for a project that may not exist yet.
    """
    from rsel_backend.cli.label_sources import MatchingRules, read_source
    from rsel_backend.formats.layout import KnownClasses

    known = (
        KnownClasses(project.classes, "the project's label config") if project else KnownClasses(classes, "--labels")
    )
    terms = MatchingRules([], trust is Trust.suggestions, project, known)
    given = read_source(source, index, kind, terms)
    answers = dict(given.labels)
    if terms.guesses_too:
        answers = {position: answer for position, (answer, _) in given.accepted.items()} | answers
    elif given.accepted:
        note(f"Passed over {count(len(given.accepted), 'accepted label')}: a model's can come in only as suggestions.")
    like = f"such as {terms.strays[0]!r}. Paths look like {index.paths[0]!r}" if terms.strays else ""
    if not answers:
        raise InputError(
            f"{source} labels only other images, {like}." if like else f"{source} holds no labels to import"
        )
    if terms.strays:
        note(f"Passed over {count(len(terms.strays), 'label')} of other images, {like}.")
    used = sorted({name for answer in set(answers.values()) for name in answer.classes})
    return SourceLabels(answers, list(dict.fromkeys([*given.classes, *used])), {*given.classes, *used, *given.named})


def bring_in(
    visit: "Visit", source: Path, given: SourceLabels, trust: Trust | None, *, dry_run: bool = False, yes: bool
) -> None:
    """The answers are by task."""
    from rsel_backend.service.actions import importing

    made = importing.preview(visit, given.answers, given.named, trusted=trust is Trust.trusted)
    headline = f"From {source}:" if made.labels else f"There is nothing to add from {source}:"
    say("\n  - ".join(map(printable, [headline, *made.lines(visit)])))
    if dry_run or not made.labels:
        return
    confirm("Go ahead?", yes)
    n_added = importing.carry_out(visit, made)
    say(f"Imported {count(n_added, 'label')}. `rsel import {visit.project.id} --undo` takes imports back.")


def aim_at(visit: "Visit", accuracy: float) -> None:
    from rsel_backend.core.certify.plan import Goal
    from rsel_backend.service.actions.finishing import start_plan

    start_plan(visit, Goal.of(accuracy, 0.95))
    say(
        f"The queue follows a plan until at least {percent(accuracy)} of the labels are proven right. "
        "`rsel status` and the dashboard show how far it is, and how right any suggestions were."
    )


def _of_project(visit: "Visit", source: Path, kind: "type[Kind]", trust: Trust | None) -> SourceLabels:
    from rsel_backend.cli.file_index import FileIndex

    with visit.images() as (paths, fetches, known):
        by_image: dict[str, list[int]] = {}
        for task in paths:
            by_image.setdefault(visit.tasks[task].image, []).append(task)
        if not (tasks := list(by_image.values())):
            raise InputError(f"project {visit.project.id} has no images yet: add them in Label Studio first")
        index = FileIndex(
            [paths[own[0]] for own in tasks],
            lambda position: fetches[tasks[position][0]](),
            source.parent,
            known=[known[own[0]] for own in tasks],
            addresses=list(by_image),
        )
        given = read_given(source, index, kind, trust, visit.kind)
    return given._replace(
        answers={task: answer for position, answer in given.answers.items() for task in tasks[position]}
    )


def _undo(visit: "Visit", dry_run: bool, yes: bool) -> None:
    from rsel_backend.service.actions import importing

    def listed(found: importing.ImportUndone) -> str:
        return f"{count(found.n_annotations, 'imported annotation')} and {count(found.n_suggestions, 'suggestion')}"

    if not any(found := importing.count_imported(visit)):
        return say("There is nothing to take back.")
    say(f"This takes back {listed(found)}. People's annotations and edits stay, and so do classes and accepted labels.")
    if not dry_run:
        confirm("Go ahead?", yes)
        done = importing.undo(visit)
        say(f"Took back {listed(done)}." + f" Left alone: {done.n_left:,} with someone's draft." * bool(done.n_left))
