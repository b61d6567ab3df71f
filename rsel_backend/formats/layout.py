"""The files of other tools, for a kind whose labels fit no table."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from rsel_backend.formats.path_finder import PathFinder
from rsel_backend.labels.answer import Answer

Origin = Literal["person", "sheet", "imported", "accepted", "pre-label"]
# Of an image and a class, in a file that judges only some classes in each image. Each other is written down as unknown.
MOST_PAIRS = 20_000_000


class Album(Protocol):
    """The images that a file is about. Each is known by its position in `paths`."""

    @property
    def paths(self) -> Sequence[str]:
        """Within their folder, with forward slashes."""

    @property
    def finder(self) -> PathFinder:
        """Finds them by their paths as a person or a tool wrote those."""

    def size(self, position: int) -> "Size":
        """Raises an `UnreadableImage`."""


class Size(NamedTuple):
    """In pixels, upright, as annotators see it."""

    width: int
    height: int
    orientation: int = 1  # the EXIF tag that made it upright. From 5 to 8, the stored sides are the other way round.


class Given(NamedTuple):
    """What a file holds."""

    labels: dict[int, Answer]  # by position
    classes: list[str]  # all that it lists, in its order
    accepted: dict[int, tuple[Answer, float | None]]  # those that our export marked so, each with its confidence
    notes: list[str]  # for the user: what was passed over, cut or assumed
    named: Collection[str] = ()  # the tags that a table speaks of, which may apply to no image


class KnownClasses(NamedTuple):
    """What the command knows of the classes, for a file that only numbers them."""

    ordered: Sequence[str] = ()
    source: str = "--classes"  # of those, for messages
    labels: Path | None = None  # a file of labels that was read before
    labelled: Sequence[str] = ()  # its classes


class Item(NamedTuple):
    """One image of a data set that is to be written."""

    number: int  # its task, or its place from 1
    file: str  # its path, within the folder of images
    size: Size
    answer: Answer
    origin: Origin
    confidence: float | None
    side: str = ""  # of a split


class Layout(NamedTuple):
    title: str
    # From the items and the listed classes to files, by their path in a folder whose images are under `images/`,
    # and there under their side.
    files: Callable[[Sequence[Item], Sequence[str]], dict[str, bytes]]
    keeps_origins: bool
    # A sentence on how it marks the classes whose objects may lack boxes. None if it cannot, so that a trainer would
    # take those objects for background.
    marks_unboxed: str | None
    plain_images: bool = False  # its trainers read only some images as annotators saw them, so the rest are converted
