"""The table of votes that goes beside an export's labels. `--labels` reads it back."""

from collections.abc import Mapping

from rsel_backend.labels.answer import Answer
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.actions.data_set import DataSet
from rsel_backend.studio.verdicts import list_people
from rsel_backend.text import csv_bytes

_COLUMNS = ("annotator", "at", "origin", "blind", "reviewer", "ground_truth", "set_aside", "overruled", "settled")


def votes_table(context: ProjectContext, exported: DataSet, files: Mapping[int, str]) -> bytes:
    """Return a row for each vote on an exported task. `files` has each task's copy, if the images were exported."""
    kind, team, rows = context.kind, context.ledger.team, []
    # Somebody who has left Label Studio has no address any more, and keeps their id.
    addresses: dict[str | None, str] = {str(person.id): person.email for person in list_people(context.client)}

    def label(answer: Answer) -> dict[str, object]:
        return kind.files.columns(kind.form, answer.renamed(exported.renamed), typed=False)

    for entry in exported.entries:
        task, image = context.tasks[entry.task], (entry.task, entry.image, entry.path)
        file = [files.get(entry.task, "")] if files else []
        for vote in task.votes:
            is_set_aside = vote.annotator in team.set_aside and not vote.imported
            is_review = vote.annotator in team.reviewers and (vote.is_blind or vote.settles)
            is_overruled = not is_set_aside and vote not in task.consensus.votes
            marks = vote.is_blind, is_review, vote.ground_truth, is_set_aside, is_overruled, task.consensus.is_settled
            who = addresses.get(vote.annotator, vote.annotator), vote.saved_at or vote.at, vote.origin.value
            rows.append([*image, *label(vote.answer).values(), *who, *map(int, marks), *file])
    header = ["task", "image", "path", *label(exported.entries[0].answer), *_COLUMNS, *(["file"] if files else [])]
    return csv_bytes(header, rows)
