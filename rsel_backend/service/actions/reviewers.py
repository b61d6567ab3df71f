"""Name the people whose one answer settles a task, and record whom a proof rests on."""

from collections import Counter
from collections.abc import Iterable, Mapping

from rsel_backend.errors import InputError
from rsel_backend.labels.agreement import agreement
from rsel_backend.labels.consensus import Consensus
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.state.audits import Basis
from rsel_backend.studio.verdicts import find_person, list_people


def set_reviewers(context: ProjectContext, addresses: Iterable[str]) -> None:
    """Make these users the project's only reviewers. That can settle tasks, so call it before `tasks` is read."""
    team = context.ledger.team
    people = {str(person.id): person for person in (find_person(context.client, each) for each in addresses)}
    if aside := [person.email for user, person in people.items() if user in team.set_aside]:
        raise InputError(f"{aside[0]} cannot review, since their votes are set aside: undo that on the team page")
    if people.keys() != team.reviewers:
        context.book.set_team(team._replace(reviewers=frozenset(people)))
        context.ledger = context.book.ledger()


def addresses_of(context: ProjectContext, users: Iterable[str | None]) -> dict[str | None, str]:
    """Look up the users' email addresses. One who has left Label Studio is named by id."""
    users = list(users)
    known: dict[str | None, str] = {str(each.id): each.email for each in (list_people(context.client) if users else ())}
    return {user: known.get(user, f"user {user}") for user in users}


def basis_of(context: ProjectContext, cases: Mapping[int, Consensus]) -> Basis:
    """Describe the settled answers among these cases, which a proof is about to rest on."""
    team = context.ledger.team
    reviews = (list(filter(team.is_review, case.votes))[-1] for case in cases.values() if case.by_reviewer)
    return Basis(
        agreement=agreement(cases.values(), len(context.kind.classes)),
        reviewers=Counter(f"user {vote.annotator}" for vote in reviews),
        set_aside=sorted(f"user {user}" for user in team.set_aside),
        unsettleable=sorted(task for task, case in cases.items() if case.is_unsettleable),
    )
