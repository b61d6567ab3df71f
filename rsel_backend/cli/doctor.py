"""`rsel doctor`."""

from typing import Annotated

import typer

from rsel_backend.cli.options import DataDir, EncoderName
from rsel_backend.cli.text import printable, say


def doctor(
    project_ids: Annotated[
        list[int] | None, typer.Argument(metavar="[PROJECT_ID]...", min=1, help="[default: those connected]")
    ] = None,
    backend_url: Annotated[
        str | None, typer.Option(help="The address of `rsel serve`, as Label Studio sees it. [default: the project's]")
    ] = None,
    data_dir: DataDir = None,
    encoder: EncoderName = None,
) -> None:
    """Check the set-up, and name the fix for each fault."""
    from rsel_backend.service.actions.checkup import check_up
    from rsel_backend.service.settings import load_settings

    failed = False
    for finding in check_up(
        load_settings(data_dir=data_dir, encoder=encoder).or_embedded(), project_ids or [], backend_url
    ):
        say(f"{finding.state:<9}{finding.subject:<11} {printable(finding.text)}")
        failed |= finding.state == "FAILED"
    raise typer.Exit(int(failed))
