"""Name reviewers, and set a person's votes aside. Neither changes an annotation, so both can be taken back."""

from enum import StrEnum

from rsel_backend.service.state.audit_book import AuditBook


class Role(StrEnum):
    """The values are the fields of `Team`."""

    REVIEWER = "reviewers"
    SET_ASIDE = "set_aside"


def set_role(book: AuditBook, person: str, role: Role, holds: bool) -> None:
    """Give a role to the user with that id, or take it away. A reviewer who is restored is a reviewer again."""
    team = book.team()
    people = getattr(team, role) | {person} if holds else getattr(team, role) - {person}
    if people != getattr(team, role):
        book.set_team(team._replace(**{role.value: people}))
