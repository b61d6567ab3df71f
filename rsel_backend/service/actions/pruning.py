"""Let the feature cache follow the tasks that are still there."""

from collections.abc import Callable, Iterator
from contextlib import closing

from rsel_backend.media.cache import FeatureCache, Usage
from rsel_backend.progress import tracked
from rsel_backend.service.actions.visit import Visit
from rsel_backend.service.settings import Settings
from rsel_backend.service.state.store import Store
from rsel_backend.studio.project import ProjectNotFound


def prune(settings: Settings, confirm: Callable[[int, Usage], None]) -> tuple[Usage, Usage]:
    """Keep the features of connected projects' tasks alone. Returns the cache's size before and after.

    `confirm` is told how many vectors would go, and stops it by raising.
    """
    addresses = list(_live_addresses(settings))
    with closing(FeatureCache(settings.data_dir)) as cache:
        before = cache.usage()
        cache.prune(addresses, lambda n_unused: confirm(n_unused, before))
        return before, cache.usage()


def _live_addresses(settings: Settings) -> Iterator[str]:
    if not (project_ids := Store(settings.data_dir).connected()):
        return
    with closing(settings.client()) as client:
        for project_id in tracked("Reading the connected projects", project_ids):
            try:
                visit = Visit(settings, client, project_id)
            except ProjectNotFound:
                continue
            yield from (
                visit.kind.units.address(visit.project.key, task.image) for task in visit.written_tasks.values()
            )
