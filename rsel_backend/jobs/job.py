"""The input and the result of a background job. An image is identified by its content, which is its file's digest."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from rsel_backend.core.embeddings import EmbeddedRows, Embeddings, StudentRows
from rsel_backend.encoders.cache import digest
from rsel_backend.jobs.encoding import Encoders, Fetch, Report
from rsel_backend.jobs.objective import ClassObjective, Objective
from rsel_backend.labels.answer import Answer


class JobInput(NamedTuple):
    scope: str  # It names the project or the folder.
    first_key: str  # the cache key of the first encoder, whose features are already there
    files: Mapping[bytes, Fetch]
    doubts: Mapping[bytes, float]  # how much the slow encoders should gain on each image's pre-label
    labels: Mapping[bytes, Answer]
    words: Mapping[str, str | None]  # the phrase that `words_for` gives for each class
    listed: bool = True  # whether `words` has all the classes, and not only those that have labels
    objective: Objective = ClassObjective()
    standard: Mapping[str, float] = {}  # the settings that define a right answer, such as the IoU
    suggested: Mapping[bytes, Answer] = {}  # another model's answers
    verdicts: Mapping[bytes, Answer] = {}  # what sheets have said about parts of images that have no label
    paths: Mapping[str, bytes] = {}  # the image at each path, by which a team's own files name them
    copies: Collection[bytes] = ()  # the images that take their pre-label from a near-copy
    embedded: Collection[bytes] = ()  # those in the last result. They stay, or the results could go round in circles.
    is_strict: bool = False  # whether tuned weights must go as soon as one of their labels does
    front: Sequence[bytes] = ()  # the images at the head of the queue
    n_picks: int | None = None  # If this is set, only enough images are processed to make this many picks.
    is_outdated: Callable[[], bool] = lambda: False  # whether a new batch has been labelled since the job began


def copied_contents(contents: Mapping[int, bytes], copies: Collection[int]) -> set[bytes]:
    """Return the images that only `copies` show. An exact copy has its original's content."""
    return set(contents.values()) - {content for item, content in contents.items() if item not in copies}


class JobResult(Protocol):
    @property
    def key(self) -> str:
        """Equal results have equal keys."""

    @property
    def used(self) -> list[str]:
        """The names of the models and features behind the result, for people to read."""

    @property
    def n_images(self) -> int: ...

    def by_row(self, contents: Mapping[int, bytes]) -> object:
        """Return the result for a campaign's rows, in the form that the kind's estimator reads."""


class Job(Protocol):
    warnings: list[str]  # These name the parts that failed. The job goes on without them.

    def __init__(self, encoders: Encoders, job_input: JobInput, report: Report) -> None: ...

    def run(self, *, staged: bool = False) -> Iterator[JobResult | None]:
        """Yield ever better results, or None where there is none. `staged` starts with a few images."""


class StudentFeatures(NamedTuple):
    """The tuned encoder's features of a whole pool."""

    version: str
    vectors: Mapping[bytes, np.ndarray]
    trained: Collection[bytes]  # the images whose label or pre-label it learnt

    @property
    def key(self) -> str:
        return f" {self.version} {digest(b''.join(self.vectors)).hex()[:16]}"

    def by_row(self, contents: Mapping[int, bytes]) -> StudentRows | None:
        own = {row: contents[row] for row in sorted(contents) if contents[row] in self.vectors}
        features, trained = (
            [self.vectors[each] for each in own.values()],
            [each in self.trained for each in own.values()],
        )
        return StudentRows(self.key, np.array(list(own)), np.stack(features), np.array(trained)) if own else None


class EmbeddingResult(NamedTuple):
    """The embeddings of whole images. `places` has each image's row in them."""

    key: str
    places: Mapping[bytes, int]
    embeddings: Embeddings
    image_text: np.ndarray | None  # unit vectors for searching by text
    used: list[str]
    first_key: str  # as in `JobInput`
    student: StudentFeatures | None = None

    @property
    def n_images(self) -> int:
        return len(self.places)

    def by_row(self, contents: Mapping[int, bytes]) -> EmbeddedRows | None:
        rows = sorted(row for row, content in contents.items() if content in self.places)
        places = np.array([self.places[contents[row]] for row in rows])
        # Copies of one file are one image here, and several rows there.
        n_pool = round(self.embeddings.n_pool * len(contents) / max(1, len(set(contents.values()))))
        if not rows:
            return None
        student = self.student.by_row(contents) if self.student else None
        return EmbeddedRows(np.array(rows), self.embeddings.of(places)._replace(n_pool=n_pool), student)
