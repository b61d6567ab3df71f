"""Find the Data Manager tab that limits a campaign, and add ours, which shows the batch if the stream cannot."""

from typing import Any

from rsel_backend.errors import InputError
from rsel_backend.hints import option_remedy
from rsel_backend.studio.client import StudioClient
from rsel_backend.studio.queue import RESERVE_SCORE
from rsel_backend.studio.tasks import task_filter

BATCH_TAB = "rsel batch"
_USE_TAB = (
    f"Open the tab '{BATCH_TAB}', and choose Label Tasks As Displayed from the arrow beside the button. "
    "It takes no locks, so have one annotator at a time use it."
)
FALLBACK_ADVICE = f"This Label Studio does not let us order its labelling stream. {_USE_TAB}"
SHUFFLED_ADVICE = (
    "The tasks that are being labelled are not our picks. If they come from Label All Tasks, Label Studio is shuffling "
    f"the stream, as it does in a project with two or more members. {_USE_TAB}"
)


def find_tab(client: StudioClient, project_id: int, name: str | int) -> dict[str, Any]:
    """Find a tab by its title, or by the number after tab= in its address."""
    tabs = _tabs(client, project_id)
    found = [tab for tab in tabs if _title(tab) == name] or [tab for tab in tabs if str(tab["id"]) == str(name)]
    if len(found) != 1:
        listed = ", ".join(f"{_title(tab)!r} ({tab['id']})" for tab in tabs) or "none"
        remedy = option_remedy("give `rsel connect` another --tab, or --no-tab", 'change or remove "tab"')
        raise InputError(
            f"the project has {'several tabs' if found else 'no tab'} {name!r}: {remedy}. Its tabs are: {listed}."
        )
    return found[0]


def has_batch_tab(client: StudioClient, project_id: int) -> bool:
    return any(_title(tab) == BATCH_TAB for tab in _tabs(client, project_id))


def add_batch_tab(client: StudioClient, project_id: int) -> None:
    if not has_batch_tab(client, project_id):
        # A task that is reopened for a second look has annotations, but no time of completion.
        filters = task_filter(
            ("predictions_score", "less", "Number", RESERVE_SCORE), ("completed_at", "empty", "Datetime", True)
        )
        data = {"title": BATCH_TAB, "ordering": ["tasks:predictions_score"], "filters": filters}
        client.post("api/dm/views/", {"project": project_id, "data": data})


def remove_batch_tab(client: StudioClient, project_id: int) -> bool:
    ours = [tab for tab in _tabs(client, project_id) if _title(tab) == BATCH_TAB]
    for tab in ours:
        client.delete(f"api/dm/views/{tab['id']}/")
    return bool(ours)


def _tabs(client: StudioClient, project_id: int) -> list[dict[str, Any]]:
    return client.get("api/dm/views/", project=project_id)


def _title(tab: dict[str, Any]) -> str:
    return (tab.get("data") or {}).get("title") or ""
