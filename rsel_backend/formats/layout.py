"""The values that go into and come out of the readers and writers of label files."""

from collections.abc import Callable, Collection, Mapping, Sequence, Set
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from rsel_backend.formats.path_finder import PathFinder
from rsel_backend.labels.answer import Answer
from rsel_backend.labels.consensus import Consensus
from rsel_backend.labels.votes import EQUALS, Team

Origin = Literal["person", "sheet", "imported", "accepted", "pre-label"]
# A file may judge only some classes in each image. The others are stored as unknown, so images x classes is limited.
MAX_PAIRS = 20_000_000


class ImageIndex(Protocol):
    """The images that a label file is about. Each is known by its position in `paths`."""

    @property
    def paths(self) -> Sequence[str]:
        """Their paths within their folder, with forward slashes."""

    @property
    def finder(self) -> PathFinder:
        """Finds them by the names that a person or a tool wrote."""

    def size(self, position: int) -> "Size":
        """Returns an image's size, or raises `UnreadableImage`."""


class Size(NamedTuple):
    """The size in pixels of an upright image, as annotators see it."""

    width: int
    height: int
    orientation: int = 1  # the EXIF tag that made it upright. From 5 to 8, it swapped the width and height.


class LabelFile(NamedTuple):
    """What was read from a file or folder of labels."""

    labels: dict[int, Answer]  # by the image's position
    classes: list[str]  # all the classes that the file lists, in its order
    accepted: dict[int, tuple[Answer, float | None]]  # the accepted pre-labels in our own export, with confidences
    warnings: list[str]  # what the reader skipped, cut or assumed
    named: Collection[str] = ()  # the tags that a table mentions, which may apply to no image
    cases: Mapping[int, Consensus] = {}  # the votes behind `labels`, and those that tie, if the file says who gave them
    team: Team = EQUALS
    settled: Set[int] = frozenset()  # the positions whose labels are known to be settled answers


class KnownClasses(NamedTuple):
    """What the command knows of the classes, for a file that only numbers them."""

    ordered: Sequence[str] = ()
    source: str = "--classes"  # where `ordered` comes from, for messages
    labels: Path | None = None  # a file of labels that was read before
    labelled: Sequence[str] = ()  # the classes of that file


class Item(NamedTuple):
    """One image of a data set that is to be written."""

    number: int  # its task's id, or its position counted from 1
    file: str  # its path, within the folder of images
    size: Size
    answer: Answer
    origin: Origin
    confidence: float | None
    split: str = ""  # such as "train"
    is_settled: bool = False


class Layout(NamedTuple):
    """A format that a data set can be exported in."""

    title: str
    # Takes the items and the classes, and returns files by their path in a folder with images under `images/SPLIT`.
    files: Callable[[Sequence[Item], Sequence[str]], dict[str, bytes]]
    keeps_origins: bool
    # This sentence tells users how the format marks classes whose objects may not be drawn. It is None if the format
    # cannot, in which case a trainer would take those objects for background.
    marks_unboxed: str | None
    plain_images: bool = False  # whether images are converted if its trainers would not see them as annotators did
    shape: str = "box"  # what messages call one object's shape
