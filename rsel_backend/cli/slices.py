"""`rsel slices`."""

import json

import typer

from rsel_backend.cli.project_flags import SlicesFlags
from rsel_backend.cli.text import printable, say, say_table
from rsel_backend.core.certify.plan import MOST_SLICES
from rsel_backend.core.intervals import span
from rsel_backend.errors import InputError
from rsel_backend.service.actions.context import open_project
from rsel_backend.service.actions.fields import NO_FIELDS, field_named, field_names
from rsel_backend.service.actions.slices import FieldScores, SliceScore, SliceScorer, put_first
from rsel_backend.service.state.prelabels import load_prelabels

HEADINGS = "Tasks", "By people", "By the model", "Right, estimated", "Right when checked", ""
KEY = (
    "The estimate is of the model's labels, pre-labelled or accepted, and is no promise. People mostly check hard "
    "images, so fewer of those are right. Brackets hold 95% intervals."
)


def slices(flags: SlicesFlags) -> None:
    if flags.first and flags.no_first:
        raise InputError("give either --first or --no-first")
    with open_project(flags.project_id, flags.data_dir) as context:
        if flags.first or flags.no_first:
            message = put_first(context, flags.first or ())
            if not flags.as_json:
                return say(printable(message))
        tasks, store, project = context.tasks, context.store, context.project
        names = [field_named(tasks, each) for each in flags.by] if flags.by else field_names(tasks)
        prelabels = load_prelabels(store.folder, project, context.kind, tasks).prelabels
        scorer = SliceScorer(tasks, context.kind, prelabels, context.ledger, context.book, store.rounds(project))
        fields, first = list(map(scorer.by, names)), store.requests(project).first
    if flags.as_json:
        return typer.echo(json.dumps({"fields": [each.model_dump() for each in fields], "first": first}, indent=2))
    for each in fields:
        _show(each)
    say(KEY if fields else f"The tasks have no fields. {NO_FIELDS}")
    if first:
        say(printable(f"Tasks with {' and '.join(first)} are picked first. --no-first ends that."))


def _show(field: FieldScores) -> None:
    if field.slices:
        say_table([(field.name, *HEADINGS), *map(_row, field.slices)])
    else:
        say(printable(f"{field.name} has {field.n_slices:,} values, and at most {MOST_SLICES} are listed."))
    say()


def _row(score: SliceScore) -> tuple[str, ...]:
    counts = (f"{each:,}" for each in (score.n_tasks, score.n_labelled, score.n_predicted))
    estimate = span(*score.estimate) if score.estimate else "-"
    remark = "worse than the rest" if score.is_weak else ""
    return score.value[:60] or "(none)", *counts, estimate, str(score.checked or "-"), remark
