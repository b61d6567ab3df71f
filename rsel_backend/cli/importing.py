"""`rsel import`, and the same step of `rsel up`."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from rsel_backend.cli.label_files.matching import FileIndex
from rsel_backend.cli.label_files.sources import MatchingRules, read_source
from rsel_backend.cli.project_flags import ImportFlags
from rsel_backend.cli.text import confirm, note, printable, say
from rsel_backend.core.certify.plan import Goal
from rsel_backend.errors import InputError
from rsel_backend.formats.layout import KnownClasses
from rsel_backend.formats.trust import Trust
from rsel_backend.kinds.kind import Kind, Use
from rsel_backend.labels.answer import Answer
from rsel_backend.service.actions import importing
from rsel_backend.service.actions.context import ProjectContext, open_project
from rsel_backend.service.actions.finishing import count_taken_back, start_plan, usual_goal
from rsel_backend.text import count

NO_TRUST = (
    "say what the labels are: --as trusted, to count them as people's; --as suggestions, to have them checked; "
    "or --as predictions, to have your model join ours"
)


class SourceLabels(NamedTuple):
    answers: dict[int, Answer]
    classes: list[str]  # The classes that the source lists or uses.
    named: Collection[str]  # Those classes, and the tags that the source only marks as absent.


def import_labels(flags: ImportFlags) -> None:
    source = flags.source
    if flags.undo == bool(source):
        raise InputError("give either the labels to import, or --undo")
    check_flags(source, flags.trust, flags.accuracy)
    with open_project(flags.project_id, flags.data_dir) as context:
        if source is None:
            return _undo(context, flags.dry_run, flags.yes)
        context.check_use(Use.MODEL)
        given = _of_project(context, source, flags.trust)
        preview_and_import(context, source, given, flags.trust, dry_run=flags.dry_run, yes=flags.yes)
    if flags.accuracy is not None and not flags.dry_run:
        with open_project(flags.project_id, flags.data_dir) as context:
            plan_for(context, flags.accuracy)


def check_flags(source: Path | None, trust: Trust | None, accuracy: float | None) -> None:
    if source and not trust:
        raise InputError(NO_TRUST)
    if accuracy is not None:
        Goal.of(accuracy, 0.95)


def read_given(
    source: Path,
    index: FileIndex,
    kind: type[Kind],
    trust: Trust | None,
    project: Kind | None = None,
    classes: Sequence[str] = (),
) -> SourceLabels:
    """Read the labels to import, by position in the index. A model's labels cannot come in as trusted.

    `classes` are those that `rsel up` was given, for a project that may not exist yet.
    """
    known = KnownClasses(classes, "--labels")
    if project:
        known = KnownClasses(project.classes, "the project's label config")
    rules = MatchingRules([], trust is not Trust.trusted, project, known)
    given = read_source(source, index, kind, rules)
    answers = dict(given.labels)
    if rules.with_prelabels:
        answers = {position: answer for position, (answer, _) in given.accepted.items()} | answers
    elif given.accepted:
        note(f"Passed over {count(len(given.accepted), 'accepted label')}: a model's can come in only as suggestions.")
    like = f"such as {rules.unmatched[0]!r}. Paths look like {index.paths[0]!r}" if rules.unmatched else ""
    if not answers:
        fault = f"labels only other images, {like}." if like else "holds no labels to import"
        raise InputError(f"{source} {fault}")
    if rules.unmatched:
        note(f"Passed over {count(len(rules.unmatched), 'label')} of other images, {like}.")
    used = sorted({name for answer in set(answers.values()) for name in answer.classes})
    return SourceLabels(answers, list(dict.fromkeys([*given.classes, *used])), {*given.classes, *used, *given.named})


def preview_and_import(
    context: ProjectContext, source: Path, given: SourceLabels, trust: Trust | None, *, dry_run: bool = False, yes: bool
) -> None:
    """Show what importing the answers, which are by task, would do, and do it once the user agrees."""
    made = importing.preview(context, given.answers, given.named, trust or Trust.suggestions)
    headline = f"From {source}:" if made.labels else f"There is nothing to add from {source}:"
    say("\n  - ".join(map(printable, [headline, *made.lines()])))
    if dry_run or not made.labels:
        return
    confirm("Go ahead?", yes)
    n_added = importing.carry_out(context, made)
    added = count(n_added, "prediction" if trust is Trust.predictions else "label")
    say(f"Imported {added}. `rsel import {context.project.id} --undo` takes imports back.")


def plan_for(context: ProjectContext, accuracy: float) -> None:
    if n_taken := count_taken_back(context, goal := usual_goal(context.kind, accuracy)):
        raise InputError(
            f"a plan would take back {count(n_taken, 'accepted label')}, so none was started. "
            f"If you want that, run `rsel finish {context.project.id}`."
        )
    start_plan(context, goal)
    say(
        f"The queue follows a plan until it is proven that {goal.scope.claim(accuracy, 'the labels')}. "
        "`rsel status` and the dashboard show how far it is, and how right any suggestions were."
    )


def _of_project(context: ProjectContext, source: Path, trust: Trust | None) -> SourceLabels:
    with context.images() as (paths, fetches, known):
        by_image: dict[str, list[int]] = {}
        for task in paths:
            by_image.setdefault(context.tasks[task].image, []).append(task)
        if not (tasks := list(by_image.values())):
            raise InputError(f"project {context.project.id} has no images yet: add them in Label Studio first")
        index = FileIndex(
            [paths[own[0]] for own in tasks],
            lambda position: fetches[tasks[position][0]](),
            source.parent,
            known=[known[own[0]] for own in tasks],
            addresses=list(by_image),
        )
        given = read_given(source, index, type(context.kind), trust, context.kind)
    by_task = {task: answer for position, answer in given.answers.items() for task in tasks[position]}
    return given._replace(answers=by_task)


def _undo(context: ProjectContext, dry_run: bool, yes: bool) -> None:
    def listed(found: importing.ImportUndone) -> str:
        first = count(found.n_annotations, "imported annotation")
        first += f", {count(found.n_predictions, 'prediction')}" if found.n_predictions else ""
        return f"{first} and {count(found.n_suggestions, 'suggestion')}"

    if not any(found := importing.count_imported(context)):
        return say("There is nothing to take back.")
    say(f"This takes back {listed(found)}. People's annotations and edits stay, and so do classes and accepted labels.")
    if not dry_run:
        confirm("Go ahead?", yes)
        done = importing.undo(context)
        left = f" Left alone: {done.n_left:,} with someone's draft." if done.n_left else ""
        say(f"Took back {listed(done)}.{left}")
