"""Remove the cached features that no connected project needs."""

from collections.abc import Callable, Iterator
from contextlib import closing

from rsel_backend.encoders.cache import FeatureCache, Usage
from rsel_backend.encoders.pretrained.patch_store import PatchStore
from rsel_backend.jobs.tuning_record import prune_tuning_folders
from rsel_backend.progress import tracked
from rsel_backend.service.actions.visit import Visit
from rsel_backend.service.settings import Settings
from rsel_backend.service.state.store import Store
from rsel_backend.studio.project import ProjectNotFound


def prune(settings: Settings, confirm: Callable[[int, Usage], None]) -> tuple[Usage, Usage]:
    """Keep only the features of connected projects' tasks, and return the cache's size before and after.

    `confirm` is told how many files' features would go, and can stop the pruning by raising an error.
    """
    live = dict(_live_addresses(settings))
    addresses = [address for own in live.values() for address in own]
    with closing(FeatureCache(settings.data_dir)) as cache:
        before = cache.usage()
        cache.prune(addresses, lambda n_unused: confirm(n_unused, before))
        PatchStore(settings.data_dir, 0).clear()
        prune_tuning_folders(settings.data_dir, live.keys())
        return before, cache.usage()


def _live_addresses(settings: Settings) -> Iterator[tuple[str, list[str]]]:
    """Yield each connected project's key, with the cache addresses of its tasks."""
    if not (project_ids := Store(settings.data_dir).connected()):
        return
    with closing(settings.client()) as client:
        for project_id in tracked("Reading the connected projects", project_ids):
            try:
                visit = Visit(settings, client, project_id)
            except ProjectNotFound:
                continue
            key = visit.project.key
            yield key, [visit.kind.learner_type.units.address(key, task.image) for task in visit.written_tasks.values()]
