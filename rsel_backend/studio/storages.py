"""A project's source storages, such as buckets. Label Studio looks into one only when it is asked to sync it."""

from typing import NamedTuple

from rsel_backend.studio.client import StudioClient


class Storage(NamedTuple):
    type: str
    id: int
    title: str
    status: str  # "initialized" until its first sync
    n_tasks: int  # how many tasks it had when its last sync ended
    seconds: float  # how long that took

    @property
    def is_synced(self) -> bool:
        return self.status in ("completed", "completed_with_errors")

    @property
    def has_failed(self) -> bool:
        return self.status == "failed"


def source_storages(client: StudioClient, project_id: int) -> list[Storage]:
    return [
        Storage(
            each["type"],
            each["id"],
            each.get("title") or f"{each['type']} {each['id']}",
            each["status"],
            (each.get("last_sync_count") or 0) + (each.get("meta") or {}).get("tasks_existed", 0),
            (each.get("meta") or {}).get("duration", 0),
        )
        for each in client.get("api/storages/", project=project_id)
        if each.get("synchronizable", True)
    ]


def sync_storage(client: StudioClient, storage: Storage) -> None:
    """Make a task of each file that has none. Without Redis, Label Studio answers only once that is done."""
    client.post(f"api/storages/{storage.type}/{storage.id}/sync", {})
