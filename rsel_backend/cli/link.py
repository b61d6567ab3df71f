"""`rsel link`."""

from contextlib import closing
from typing import Annotated

import typer

from rsel_backend.cli.options import DataDir
from rsel_backend.cli.text import note
from rsel_backend.errors import InputError


def link(
    email: Annotated[
        str | None, typer.Argument(help="A Label Studio user's email address. Leave it out for your own link.")
    ] = None,
    url: Annotated[
        str | None, typer.Option(help="The backend's address as browsers see it, such as that of a proxy.")
    ] = None,
    revoke_all: Annotated[
        bool, typer.Option("--revoke-all", help="First end every earlier link, and log everyone out.")
    ] = False,
    data_dir: DataDir = None,
) -> None:
    """Print a link that logs in to the dashboard.

    Sheets are saved in the name of the link's holder.
    """
    from rsel_backend.service.links import OWNER, Links
    from rsel_backend.service.settings import load_settings
    from rsel_backend.service.state.store import Store
    from rsel_backend.studio.verdicts import find_person

    settings, holder = load_settings(data_dir=data_dir).or_embedded(), OWNER
    address, links = Store(settings.data_dir).address(), Links(settings.data_dir)
    if not (url := url or (address.url if address else None)):
        raise InputError(f"no backend has run on {settings.data_dir}: start `rsel up` or `rsel serve` first")
    if not url.startswith(("http://", "https://")):
        raise InputError(f"--url must look like https://rsel.example.com, not {url!r}")
    if email is not None:
        with closing(settings.client()) as client:
            holder = find_person(client, email).email
    if revoke_all:
        links.revoke_all()
        note("Every earlier link has stopped working.")
    typer.echo(links.link(f"{url.rstrip('/')}/", holder))
