"""A project's images, for a command that needs the files themselves."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from typing import NamedTuple

from rsel_backend.copies.related import Fetches
from rsel_backend.encoders.cache import FeatureCache
from rsel_backend.service.actions.served_files import long_path
from rsel_backend.service.actions.visit import Visit


class Pictures(NamedTuple):
    """By task."""

    paths: dict[int, str]
    fetches: Fetches
    known: dict[int, bytes | None]  # contents, where the backend has seen the file

    def reporting(self, note: Callable[[str], None]) -> Callable[[int, str], None]:
        return lambda task, reason: note(f"Task {task}, {self.paths[task][:200]}: {reason}.")


@contextmanager
def pictures_of(visit: Visit) -> Iterator[Pictures]:
    images: Mapping[int, str] = {task: found.image for task, found in visit.written_tasks.items() if found.image}
    with closing(FeatureCache(visit.settings.data_dir)) as cache:
        address = partial(visit.kind.learner_type.units.address, visit.project.key)
        known = {task: cache.content_at(address(image)) for task, image in images.items()}
    with closing(visit.settings.fetcher(visit.client)) as fetcher:
        fetches = {task: partial(fetcher.fetch, task, image) for task, image in images.items()}
        yield Pictures({task: long_path(image) for task, image in images.items()}, fetches, known)
