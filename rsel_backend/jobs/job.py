"""What a study is asked about, and what it gives back. Images are known by their content."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from rsel_backend.core.campaign import Campaign
from rsel_backend.core.overlay import Embeddings, Overlay
from rsel_backend.jobs.encoding import Encoders, Fetch, Report
from rsel_backend.jobs.objective import ClassObjective, Objective


class JobInput(NamedTuple):
    scope: str  # names the project or the folder
    first_key: str  # of the first encoder, whose features are in the cache
    files: Mapping[bytes, Fetch]
    confidence: Mapping[bytes, float]  # of the pre-labels so far, where there are any
    labels: Mapping[bytes, str]
    words: Mapping[str, str | None]  # for each listed class, as `words_for` gives them
    listed: bool = True  # those are all the classes, and not only the ones that have labels
    teaching: Objective = ClassObjective()
    standard: Mapping[str, float] = {}  # the settings that say what is right
    suggested: Mapping[bytes, str] = {}  # another model's answers, as text
    front: Sequence[bytes] = ()  # of the queue
    n_picks: int | None = None  # if no pre-labels are wanted but those of so many picks
    is_outdated: Callable[[], bool] = lambda: False  # a new batch has been labelled meanwhile


class JobResult(Protocol):
    """What a study gives."""

    @property
    def key(self) -> str:
        """The same findings have the same key."""

    @property
    def used(self) -> list[str]:
        """What they are, in words."""

    @property
    def n_images(self) -> int: ...


class Job(Protocol):
    warnings: list[str]
    """What has failed. The rest goes on without it."""

    def run(self, *, staged: bool = False) -> Iterator[JobResult | None]:
        """Yields ever better findings, or None where there are none. `staged` starts with a few images."""


JobType = Callable[[Encoders, JobInput, Report], Job]


class EmbeddingResult(NamedTuple):
    """Views of whole images."""

    key: str
    places: Mapping[bytes, int]
    views: Embeddings
    image_text: np.ndarray | None  # of unit length, to search by
    used: list[str]

    @property
    def n_images(self) -> int:
        return len(self.places)

    def over(self, campaign: Campaign, contents: Mapping[int, bytes]) -> Overlay | None:
        return Overlay(campaign, *found) if (found := self.of_rows(contents)) else None

    def of_rows(self, contents: Mapping[int, bytes]) -> tuple[np.ndarray, Embeddings] | None:
        """`contents` are by row. Gives the rows that these views have, if any, and the views of those."""
        rows = sorted(row for row, content in contents.items() if content in self.places)
        places = np.array([self.places[contents[row]] for row in rows])
        # Copies of one file are one image here, and several rows there.
        n_pool = round(self.views.n_pool * len(contents) / max(1, len(set(contents.values()))))
        return (np.array(rows), self.views.of(places)._replace(n_pool=n_pool)) if rows else None
