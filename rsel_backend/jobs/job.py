"""What a study is asked about, and what it gives back. Images are known by their content."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from rsel_backend.core.embeddings import EmbeddedRows, Embeddings
from rsel_backend.jobs.encoding import Encoders, Fetch, Report
from rsel_backend.jobs.objective import ClassObjective, Objective
from rsel_backend.labels.answer import Answer


class JobInput(NamedTuple):
    scope: str  # names the project or the folder
    first_key: str  # of the first encoder, whose features are in the cache
    files: Mapping[bytes, Fetch]
    confidence: Mapping[bytes, float]  # of the pre-labels so far, where there are any
    labels: Mapping[bytes, Answer]
    words: Mapping[str, str | None]  # for each listed class, as `words_for` gives them
    listed: bool = True  # those are all the classes, and not only the ones that have labels
    teaching: Objective = ClassObjective()
    standard: Mapping[str, float] = {}  # the settings that say what is right
    suggested: Mapping[bytes, Answer] = {}  # another model's answers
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

    def by_row(self, contents: Mapping[int, bytes]) -> object:
        """What it holds about a campaign's rows, given each row's content. The kind's estimator reads that."""


class Job(Protocol):
    warnings: list[str]
    """What has failed. The rest goes on without it."""

    def __init__(self, encoders: Encoders, subject: JobInput, report: Report) -> None: ...

    def run(self, *, staged: bool = False) -> Iterator[JobResult | None]:
        """Yields ever better findings, or None where there are none. `staged` starts with a few images."""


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

    def by_row(self, contents: Mapping[int, bytes]) -> EmbeddedRows | None:
        rows = sorted(row for row, content in contents.items() if content in self.places)
        places = np.array([self.places[contents[row]] for row in rows])
        # Copies of one file are one image here, and several rows there.
        n_pool = round(self.views.n_pool * len(contents) / max(1, len(set(contents.values()))))
        return EmbeddedRows(np.array(rows), self.views.of(places)._replace(n_pool=n_pool)) if rows else None
