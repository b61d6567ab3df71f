"""Take a snapshot of a project, after which an export needs only its images."""

from rsel_backend.labels.votes import Vote
from rsel_backend.service.actions.certificate import Document
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.actions.data_set import DataSet
from rsel_backend.service.state.snapshot import Entry, Snapshot, VoteRow
from rsel_backend.studio.verdicts import list_people


def take_snapshot(context: ProjectContext, found: DataSet, proof: Document) -> Snapshot:
    team, suggestions = context.ledger.team, context.suggestions
    # Somebody who has left Label Studio has no address any more, and keeps their id.
    addresses: dict[str | None, str] = {str(person.id): person.email for person in list_people(context.client)}

    def row(vote: Vote, counted: tuple[Vote, ...]) -> VoteRow:
        is_set_aside = vote.annotator in team.set_aside and not vote.imported
        return VoteRow(
            vote.answer.renamed(found.renamed),
            addresses.get(vote.annotator, vote.annotator),
            vote.saved_at or vote.at,
            vote.origin.value,
            blind=vote.is_blind,
            reviewer=team.is_review(vote),
            ground_truth=vote.ground_truth,
            set_aside=is_set_aside,
            overruled=not is_set_aside and vote not in counted,
        )

    def completed(entry: Entry) -> Entry:
        task = context.tasks[entry.task]
        votes = tuple(row(vote, task.consensus.votes) for vote in task.valid_votes)
        return entry._replace(votes=votes, suggestion=suggestions.get(entry.task), fields=task.fields)

    entries = list(map(completed, found.entries))
    return Snapshot(context.kind_config, entries, proof.model_dump(mode="json"), bool(suggestions))
