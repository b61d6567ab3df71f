"""Connect a project to the backend, and disconnect it. Each function returns what it changed, in words."""

from typing import Any

from rsel_backend.progress import tracked
from rsel_backend.studio import tabs
from rsel_backend.studio.backend import BackendRecord
from rsel_backend.studio.bulk import TASKS_PER_ACTION, act, batches
from rsel_backend.studio.client import StudioClient, StudioError, ignoring
from rsel_backend.studio.config_writing import HOW_TO_CLICK
from rsel_backend.studio.predictions import MOST_DELETED, delete_version, list_predictions
from rsel_backend.studio.project import (
    BACKEND_TITLE,
    OUR_VERSIONS,
    QUEUE_SAMPLING,
    Project,
    find_backend,
    parse_params,
    read_project,
)

DEFAULT_SETTINGS = {"sampling": "Sequential sampling", "model_version": ""}


def own_settings(project: Project) -> dict[str, str]:
    """Return the settings that we change, as the project's owner had them."""
    return {
        "sampling": project.sampling,
        "model_version": "" if is_ours(project.model_version) else project.model_version,
    }


def is_ours(version: str) -> bool:
    return version == BACKEND_TITLE or OUR_VERSIONS.fullmatch(version) is not None


def connect(
    client: StudioClient,
    project: Project,
    backend: dict[str, Any] | None,
    url: str,
    options: dict[str, Any],
    secret: str,
    *,
    interactive: bool = False,
    dry_run: bool = False,
) -> list[str]:
    """Add the backend and its webhook, or update our `backend` record. Doing it again changes nothing."""
    record, earlier = BackendRecord(client, project.id, url, secret), parse_params(backend and backend["extra_params"])
    changes = []
    if backend is None:
        changes.append(f"Added the ML backend at {url}.")
    elif backend["url"] != url:
        changes.append(f"Moved the ML backend from {backend['url']} to {url}.")
    if not record.has_secret():
        changes.append("Stored the backend's secret in Label Studio.")
    changes += [f"Set {name} to {value}." for name, value in options.items() if earlier.get(name) != value]
    changes += [f"Removed its {name}." for name in earlier if name not in options]
    if interactive and not (backend and backend.get("is_interactive")):
        changes.append(f"Turned on interactive preannotations. Reload any open page. {HOW_TO_CLICK}")
    if changes and not dry_run:
        if backend:
            record.update(backend["id"], options, interactive=interactive)
        else:
            record.add(options, interactive=interactive)
        if backend and backend["url"] != url:
            BackendRecord(client, project.id, backend["url"]).delete_webhooks()
    if not record.takes_webhook:
        changes.append(
            "Added no webhook: Label Studio wants a host name with a dot and no underscore. Rounds start up to 10 s "
            "late without one, so give --backend-url a fuller name or an IP address."
        )
    elif not record.webhook_is_set():
        changes.append(f"Added a webhook for task and annotation events: {record.webhook_url}.")
        if not dry_run:
            record.set_webhook()
    if project.sampling != QUEUE_SAMPLING:
        kept = dry_run or order_stream(client, project)
        changes.append(_changed("sampling", project.sampling, QUEUE_SAMPLING) if kept else tabs.FALLBACK_ADVICE)
    return changes


def disconnect(client: StudioClient, project: Project, url: str | None, settings: dict[str, str] | None) -> list[str]:
    """Remove the backend and its webhook, and restore `settings`. `url` finds a webhook that outlived its backend."""
    changes = []
    if backend := find_backend(client, project.id):
        client.delete(f"api/ml/{backend['id']}")
        changes.append(f"Removed the ML backend at {backend['url']}.")
        url = backend["url"]
    if url and (record := BackendRecord(client, project.id, url)).delete_webhooks():
        changes.append(f"Removed the webhook {record.webhook_url}.")
    if tabs.remove_batch_tab(client, project.id):
        changes.append(f"Removed the tab {tabs.BATCH_TAB!r}.")
    if settings is None:
        if backend is None:
            return changes
        settings = DEFAULT_SETTINGS
        changes.append("Found no record of the earlier settings under RSEL_DATA_DIR, so used Label Studio's defaults.")
    # A setting that the owner has changed since we connected is left as it is.
    project = read_project(client, project.id)
    if project.sampling == QUEUE_SAMPLING:
        changes += change_setting(client, project, "sampling", settings["sampling"])
    if is_ours(project.model_version) or not project.model_version:
        try:
            changes += change_setting(client, project, "model_version", settings["model_version"])
        except StudioError as error:
            if error.status != 400:
                raise
            changes.append(f"The model version {settings['model_version']!r} no longer exists.")
            changes += change_setting(client, project, "model_version", "")
    return changes


def remove_predictions(client: StudioClient, project_id: int) -> int:
    """Delete every version of ours, and return how many predictions that was."""
    shown = read_project(client, project_id).model_version
    found = list_predictions(client, project_id)
    ours = [each for each in found if is_ours(each["model_version"] or "")]
    if len(ours) > MOST_DELETED:
        # The action deletes every model's predictions of a task, so it is used only on tasks that have ours alone.
        shared = {each["task"] for each in found if not is_ours(each["model_version"] or "")}
        for tasks in batches("Deleting pre-labels", sorted({each["task"] for each in ours} - shared), TASKS_PER_ACTION):
            act(client, project_id, "delete_tasks_predictions", tasks)
        left = [each["id"] for each in ours if each["task"] in shared][MOST_DELETED:]
        for prediction in tracked("Deleting pre-labels one by one", left, shown=bool(left)):
            client.delete(f"api/predictions/{prediction}/")
    for version in sorted({each["model_version"] for each in ours}):
        delete_version(client, project_id, version)
    if ours and not is_ours(shown):
        # Deleting any version clears the setting if it names a backend.
        change_setting(client, read_project(client, project_id), "model_version", shown)
    return len(ours)


def order_stream(client: StudioClient, project: Project) -> bool:
    """Make the labelling stream follow prediction scores. Where Label Studio will not, add our tab instead."""
    with ignoring(400, 403):
        if client.patch(f"api/projects/{project.id}/", {"sampling": QUEUE_SAMPLING})["sampling"] == QUEUE_SAMPLING:
            return True
    tabs.add_batch_tab(client, project.id)
    return False


def change_setting(client: StudioClient, project: Project, name: str, value: str) -> list[str]:
    if getattr(project, name) == value:
        return []
    if (client.patch(f"api/projects/{project.id}/", {name: value})[name] or "") != value:
        raise StudioError(
            f"Label Studio did not keep {name}={value!r}. Check that the token's owner may edit the project."
        )
    return [_changed(name, getattr(project, name), value)]


def _changed(name: str, before: str, after: str) -> str:
    return f"Changed {name} from {before!r} to {after!r}."
