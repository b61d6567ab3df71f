"""Fetch a project's images and embed them with the first encoder, a few seconds at a time."""

import random
import re
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from itertools import takewhile

import numpy as np

from rsel_backend.copies.thumbnails import appearances
from rsel_backend.encoders.embedding import ImageRequest
from rsel_backend.encoders.units import WHOLE_IMAGE, Features, Units
from rsel_backend.errors import RselError
from rsel_backend.progress import Bar
from rsel_backend.service.loop.resources import Resources
from rsel_backend.service.state.records import Failure
from rsel_backend.studio.project import Project
from rsel_backend.studio.tasks import Task

# The wait before failed images are tried again starts at a minute, and doubles up to an hour.
LEAST_RETRY_SECONDS, MOST_RETRY_SECONDS = 60, 3_600


class TaskPool:
    def __init__(self, resources: Resources, project: Project) -> None:
        self._project, self._embedder, self._fetcher = project, resources.embedder, resources.fetcher
        self._clock = resources.clock
        self.images: dict[int, str] = {}
        """The tasks that have features, each with the image that those were made from."""
        self._units = WHOLE_IMAGE
        self._contents: dict[str, bytes] = {}  # The digest of each image address.
        self._failures: dict[int, Failure] = {}
        self._waiting: dict[int, str] = {}  # The last entry is embedded first.
        self._retried_at, self._retry_seconds = self._clock(), LEAST_RETRY_SECONDS
        self._bar = Bar(f"Project {project.id}: fetching images and embedding new ones")

    @property
    def n_waiting(self) -> int:
        """How many images have not been tried yet."""
        return len(self._waiting.keys() - self._failures.keys())

    @property
    def has_still_images(self) -> bool:
        return self._units == WHOLE_IMAGE

    @property
    def busy(self) -> bool:
        return bool(self._waiting)

    @property
    def failures(self) -> list[Failure]:
        failures = [self._failures[task] for task in sorted(self._failures)]
        return [each.model_copy(update={"image": _shown(each.image)}) for each in failures]

    def follow(self, tasks: Mapping[int, Task], units: Units, *, retry: bool = False) -> None:
        """Take in new and changed tasks and forget deleted ones. Failures are tried again in time, or on `retry`."""
        if units != self._units:
            self._units, self.images, self._failures = units, {}, {}
        if retry := retry or self._clock() - self._retried_at > self._retry_seconds:
            self._retried_at, self._retry_seconds = self._clock(), min(2 * self._retry_seconds, MOST_RETRY_SECONDS)
        current = {task: found.image for task, found in tasks.items()}
        self.images = {task: image for task, image in self.images.items() if current.get(task) == image}
        self._failures = {task: each for task, each in self._failures.items() if current.get(task) == each.image}
        waiting = []
        for task in sorted(tasks.keys() - self.images.keys()):
            if task in self._waiting or (task in self._failures and retry):
                waiting.append(task)
            elif task not in self._failures:
                if self._embedder.cache.by_address(self._address(tasks[task].image)) is None:
                    waiting.append(task)
                else:
                    self.images[task] = tasks[task].image
        # Labelled tasks first, then a random order, so that an early batch is drawn from a fair sample.
        random.Random(0).shuffle(waiting)
        waiting.sort(key=lambda task: (task not in self._failures, tasks[task].label is not None))
        self._waiting = {task: tasks[task].image for task in waiting}

    def embed_some(self, seconds: float) -> None:
        deadline = self._clock() + seconds
        waiting = list(reversed(self._waiting.items()))[: self._units.most_at_once]
        # No request starts after the deadline, and those already under way are finished.
        requests = (
            ImageRequest(partial(self._fetcher.fetch, task, image), self._address(image), self._units)
            for task, image in takewhile(lambda _: self._clock() < deadline, waiting)
        )
        with closing(self._embedder.embed(requests)) as outcomes:
            for outcome, (task, image) in zip(outcomes, waiting, strict=False):
                del self._waiting[task]
                if isinstance(outcome, str):
                    if task not in self._failures:
                        self._retry_seconds = LEAST_RETRY_SECONDS
                    self._failures[task] = Failure(task=task, image=image, reason=outcome)
                else:
                    self.images[task] = image
                    self._failures.pop(task, None)
                self._bar.update(len(self.images), len(self.images) + len(self._waiting))
        if not self._waiting:
            self.close()

    def features(self, tasks: list[int]) -> list[Features]:
        vectors = [self._embedder.cache.by_address(self._address(self.images[task])) for task in tasks]
        if lost := [task for task, vector in zip(tasks, vectors, strict=True) if vector is None]:
            for task in lost:
                del self.images[task]
            raise RselError(
                f"the feature cache has lost {len(lost):,} images. They will be embedded again in a moment."
            )
        return [self._units.unpack(vector) for vector in vectors if vector is not None]

    def appearances(self, tasks: list[int]) -> np.ndarray:
        cache, images = self._embedder.cache, self.images
        contents = {task: content for task in tasks if (content := cache.content_at(self._address(images[task])))}
        return appearances(cache, contents, lambda task: self._fetcher.fetch(task, images[task]), tasks)

    def contents(self, images: Mapping[int, str]) -> dict[int, bytes]:
        """Return the digest of each task's image. Any thread may call this."""
        known, cache = self._contents, self._embedder.cache
        found = {image: known.get(image) or cache.content_at(self._address(image)) for image in images.values()}
        self._contents = known = {image: content for image, content in found.items() if content}
        return {task: known[image] for task, image in images.items() if image in known}

    def close(self) -> None:
        self._bar.close()

    def _address(self, image: str) -> str:
        return self._units.address(self._project.key, image)


def _shown(image: str) -> str:
    """Shorten an address for a list, and remove its password and its query, where a signed URL has its secret."""
    image = re.sub(r"^(\w+://)[^/]*@", r"\1", image[:2_000])
    return (image if image.startswith("/") else image.partition("?")[0])[:200]
