"""Look for copies among a project's images, a slice at a time."""

from collections.abc import Generator

from rsel_backend.copies.search import CopySearch, Groups
from rsel_backend.service.loop.resources import Resources
from rsel_backend.service.loop.task_pool import TaskPool

# A first batch waits no longer than this for the search.
MOST_WAIT_SECONDS = 8


class CopyFinder:
    def __init__(self, resources: Resources, pool: TaskPool, earlier: Groups | None) -> None:
        """`earlier` has the groups of the last round before a restart. They are used until a search has ended."""
        self._pool, self._clock, self._fetcher = pool, resources.clock, resources.fetcher
        self._search = CopySearch(resources.embedder.cache)
        self._groups, self._images = earlier or [], dict[int, str]()
        self._searched: dict[int, str] = {}
        self._steps: Generator[object, None, Groups] | None = None
        self._waited = 0.0 if earlier is None else float("inf")

    @property
    def groups(self) -> Groups:
        """The groups of copies, among the tasks that still show the image that was compared."""
        now, compared = self._pool.images, self._images
        same = {task for task, image in now.items() if compared.get(task, image) == image}
        kept = ([task for task in own if task in same] for own in self._groups)
        return [own for own in kept if len(own) > 1]

    @property
    def busy(self) -> bool:
        if self._steps:
            return True
        return self._searched != self._pool.images and not (self._searched and self._pool.n_waiting)

    @property
    def is_awaited(self) -> bool:
        return self.busy and self._waited < MOST_WAIT_SECONDS

    def search_some(self, seconds: float) -> None:
        started = self._clock()
        if self._steps is None:
            self._searched = images = dict(self._pool.images)
            contents = self._pool.contents(images) if self._pool.has_still_images else {}
            self._steps = self._search.steps(contents, lambda task: self._fetcher.fetch(task, images[task]))
        try:
            while self._clock() < started + seconds:
                next(self._steps)
            self._waited += self._clock() - started
        except StopIteration as end:
            self._groups, self._images, self._steps, self._waited = end.value, self._searched, None, float("inf")
        except Exception:
            self._searched, self._steps = {}, None
            raise
