"""`rsel connect` and `rsel disconnect`."""

from contextlib import closing
from typing import Annotated

import typer

from rsel_backend.cli.options import (
    BatchSize,
    Budget,
    ControlName,
    DataDir,
    MergeCopies,
    ProjectId,
    SelectorName,
    given,
)
from rsel_backend.cli.text import printable, say
from rsel_backend.service.listener import DEFAULT_BACKEND_URL


def connect(
    project_id: ProjectId,
    backend_url: Annotated[
        str, typer.Option(help="The address of `rsel serve`, as Label Studio sees it.")
    ] = DEFAULT_BACKEND_URL,
    batch_size: BatchSize = None,
    selector: SelectorName = None,
    budget: Budget = None,
    no_budget: Annotated[bool, typer.Option("--no-budget", help="Remove the project's budget.")] = False,
    control: ControlName = None,
    none_class: Annotated[
        str | None, typer.Option(help="The choice that means no class fits, if not None of these. '' removes it.")
    ] = None,
    tab: Annotated[
        str | None, typer.Option(help="Limit the campaign to this Data Manager tab, by title or id.")
    ] = None,
    no_tab: Annotated[bool, typer.Option("--no-tab", help="Go back to all the tasks.")] = False,
    merge_copies: MergeCopies = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would change, and change nothing.")] = False,
    data_dir: DataDir = None,
    kind: Annotated[
        str | None, typer.Option(help="classes, tags or boxes, where the config allows several. '' leaves it to us.")
    ] = None,
    iou: Annotated[
        float | None, typer.Option(help="How far a box must overlap its match to be right. [default: RSEL_IOU, or 0.5]")
    ] = None,
) -> None:
    """Wire a project to the backend, and say what changed.

    Run it again to change the project's options.
    """
    from rsel_backend.service.actions import connection
    from rsel_backend.service.links import Links
    from rsel_backend.service.settings import load_settings
    from rsel_backend.service.state.store import Store
    from rsel_backend.studio.project import read_project
    from rsel_backend.studio.wiring import is_ours

    settings = load_settings(data_dir=data_dir).or_embedded()
    options = given(
        batch_size=batch_size,
        selector=selector,
        budget=budget,
        control=control,
        none_class=none_class,
        tab=tab,
        merge_copies=merge_copies,
        kind=kind,
        iou=iou,
    )
    options |= {
        name: None
        for name, off in (
            ("budget", no_budget),
            ("tab", no_tab),
            ("none_class", none_class == ""),
            ("kind", kind == ""),
        )
        if off
    }
    with closing(settings.client()) as client:
        shown = read_project(client, project_id).model_version
        store = Store(settings.data_dir)
        changes = connection.connect(client, store, settings, project_id, backend_url, options, dry_run=dry_run)
    _list(
        "Nothing was changed. Without --dry-run, this would have:"
        if dry_run
        else f"Project {project_id} is connected.",
        changes,
    )
    if not is_ours(shown):
        replaced = f"those of {printable(shown)!r}, the current model" if shown else "any other model's"
        say(
            "With the first batch, the backend sets model_version to its own pre-labels,\n"
            f"which annotators then see in place of {replaced}. No annotation or other prediction is touched."
        )
        if not dry_run:
            say("Start labelling once `rsel status` shows round 1: until then, tasks come in no useful order.")
    if not dry_run and (address := store.address()):
        say(f"The dashboard is at {Links(settings.data_dir).link(address.dashboard(project_id))}")
    say(f"`rsel disconnect {project_id}` puts the settings back.")


def disconnect(
    project_id: ProjectId,
    remove_predictions: Annotated[
        bool, typer.Option("--remove-predictions", help="Delete our pre-labels too. Nobody should be labelling.")
    ] = False,
    data_dir: DataDir = None,
) -> None:
    """Remove the backend from a project, and restore its settings.

    Annotations, and other models' predictions, stay.
    """
    from rsel_backend.service.actions import connection
    from rsel_backend.service.settings import load_settings
    from rsel_backend.service.state.store import Store

    settings = load_settings(data_dir=data_dir).or_embedded()
    with closing(settings.client()) as client:
        _list(
            f"Project {project_id} is disconnected.",
            connection.disconnect(client, Store(settings.data_dir), project_id, remove_predictions=remove_predictions),
        )


def _list(headline: str, changes: list[str]) -> None:
    say("\n  - ".join([headline, *map(printable, changes or ["Nothing needed changing."])]))
