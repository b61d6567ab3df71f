"""What the commands on one project share."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import typer

from rsel_backend.errors import RselError
from rsel_backend.service.actions.visit import Visit
from rsel_backend.service.settings import load_settings


@contextmanager
def visiting(project_id: int, data_dir: Path | None, control: str | None = None) -> Iterator[Visit]:
    settings = load_settings(data_dir=data_dir).or_embedded()
    with closing(settings.client()) as client:
        yield Visit(settings, client, project_id, control)


def confirm(question: str, yes: bool) -> None:
    try:
        if yes or typer.confirm(question):
            return
    except typer.Abort:
        typer.echo()
        raise RselError("there was no answer, so nothing was changed. In a script, give --yes.") from None
    typer.echo("Nothing was changed.")
    raise typer.Exit(1)
