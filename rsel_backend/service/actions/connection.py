"""Connect and disconnect a project, keeping a record of what to put back."""

import time
from typing import Any

from rsel_backend.errors import InputError
from rsel_backend.service.actions.looks import withdraw_looks
from rsel_backend.service.actions.serving import kind_of
from rsel_backend.service.settings import Settings
from rsel_backend.service.state.store import Store
from rsel_backend.studio import project_setup
from rsel_backend.studio.client import StudioClient
from rsel_backend.studio.project import ProjectNotFound, find_backend, parse_params, read_project
from rsel_backend.studio.tabs import find_tab
from rsel_backend.text import count

LAST_WRITE_SECONDS = 2


def connect(
    client: StudioClient,
    store: Store,
    settings: Settings,
    project_id: int,
    url: str,
    options: dict[str, Any],
    *,
    dry_run: bool = False,
) -> list[str]:
    """Connect a project to the backend at `url`, adding `options` to those that it has. Return what changed."""
    if not url.startswith(("http://", "https://")):
        raise InputError(f"--backend-url must look like http://localhost:9090, not {url!r}")
    url = url.rstrip("/")
    project = read_project(client, project_id)
    backend = find_backend(client, project_id)
    options = parse_params(backend and backend["extra_params"]) | options
    options = {name: value for name, value in options.items() if value is not None}
    checked = settings.options(options)
    interactive = bool(kind_of(project, checked, store).form.prompt_tools) and settings.takes_prompts
    if checked.tab is not None:  # The tab is stored by its id, because its title can change.
        options["tab"] = find_tab(client, project_id, checked.tab)["id"]
    arguments = client, project, backend, url, options, settings.read_secret()
    if dry_run:
        return project_setup.connect(*arguments, interactive=interactive, dry_run=True)
    # This is recorded first, because the worker starts to change the project as soon as the backend is added.
    earlier = store.connection(project)
    store.save_connection(project, url)
    try:
        return project_setup.connect(*arguments, interactive=interactive)
    except Exception:
        if earlier:
            store.save_connection(project, earlier.backend_url)
        else:
            store.forget_connection(project.id, project.key)
        raise


def disconnect(client: StudioClient, store: Store, project_id: int, *, remove_predictions: bool = False) -> list[str]:
    """Undo `connect`. Returns what changed."""
    try:
        project = read_project(client, project_id)
    except ProjectNotFound:
        if project_id not in store.connected():
            raise
        store.forget_connection(project_id)
        return [f"Forgot it, since Label Studio at {client.address} no longer has it."]
    url, own_settings = store.connection(project) or (None, None)
    changes = project_setup.disconnect(client, project, url, own_settings)
    if store.has_replaced_another(project):
        changes.append(
            f"Forgot the earlier project {project_id}, which Label Studio at {client.address} no longer has."
        )
    store.forget_connection(project_id)
    changes += withdraw_looks(client, store, project)
    if remove_predictions:
        n_removed = 0
        while True:  # A running backend may still finish the write that it has begun.
            time.sleep(LAST_WRITE_SECONDS if store.locks.is_claimed() else 0)
            if not (n_found := project_setup.remove_predictions(client, project_id)):
                break
            n_removed += n_found
        if n_removed:
            changes.append(f"Removed our {count(n_removed, 'prediction')}.")
    return changes
