"""Write what a person said on a sheet as an annotation of theirs, and take it back."""

import uuid
from typing import Any, NamedTuple

from rsel_backend.errors import InputError
from rsel_backend.studio.client import StudioClient, ignoring
from rsel_backend.studio.form import Result


class Person(NamedTuple):
    id: int
    name: str
    email: str


def list_people(client: StudioClient) -> list[Person]:
    """Return the members of the token's organisation."""
    return [_person(each) for each in client.get("api/users/")]


def token_owner(client: StudioClient) -> Person:
    return _person(client.get("api/current-user/whoami"))


def find_person(client: StudioClient, email: str) -> Person:
    for person in list_people(client):
        if person.email.lower() == email.strip().lower():
            return person
    raise InputError(
        f"Label Studio has no user {email!r}: add them with Add a colleague on the dashboard, and have them sign up"
    )


def invitation_path(client: StudioClient) -> str:
    """Return the path of the page on which a new person signs up, with the organisation's token."""
    return str(client.get("api/invite")["invite_url"])


def _person(user: dict[str, Any]) -> Person:
    name = f"{user['first_name']} {user['last_name']}".strip()
    return Person(user["id"], f"{name} ({user['email']})" if name else user["email"], user["email"])


def write_verdict(client: StudioClient, task: int, result: Result, person: int, key: str) -> None:
    write_annotation(client, task, {"result": result, "completed_by": person}, key)


def write_annotation(client: StudioClient, task: int, fields: dict[str, Any], key: str) -> bool:
    """Return whether it was made. Label Studio refuses a second one with this `key`, so it is safe to send again."""
    with ignoring(404, 409):
        client.post(f"api/tasks/{task}/annotations/", fields | {"unique_id": str(uuid.uuid5(uuid.NAMESPACE_OID, key))})
        return True
    return False


def remove_verdict(client: StudioClient, annotation: int) -> None:
    with ignoring(404):
        client.delete(f"api/annotations/{annotation}/")
