"""Write what a person said on a sheet as an annotation of theirs, and take it back."""

import uuid
from typing import NamedTuple

from rsel_backend.studio.client import StudioClient, StudioError
from rsel_backend.studio.form import Result


class Person(NamedTuple):
    id: int
    name: str


def list_people(client: StudioClient) -> list[Person]:
    """The members of the token's organisation."""
    names = ((each, f"{each['first_name']} {each['last_name']}".strip()) for each in client.get("api/users/"))
    return [Person(each["id"], f"{name} ({each['email']})" if name else each["email"]) for each, name in names]


def write_verdict(client: StudioClient, task: int, result: Result, person: int, key: str) -> None:
    """Label Studio refuses a second annotation with the same `key`, so one whose answer was lost is not doubled."""
    body = {"result": result, "completed_by": person, "unique_id": str(uuid.uuid5(uuid.NAMESPACE_OID, key))}
    try:
        client.post(f"api/tasks/{task}/annotations/", body)
    except StudioError as error:
        if error.status not in (404, 409):
            raise


def remove_verdict(client: StudioClient, annotation: int) -> None:
    try:
        client.delete(f"api/annotations/{annotation}/")
    except StudioError as error:
        if error.status != 404:
            raise
