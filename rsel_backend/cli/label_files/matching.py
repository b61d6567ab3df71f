"""Match labels to images, and handle a label whose image is missing or has another label too."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rsel_backend.cli.text import note
from rsel_backend.copies.related import contents_of
from rsel_backend.errors import InputError
from rsel_backend.formats.layout import KnownClasses, Size
from rsel_backend.formats.path_finder import NoSuchImage, PathFinder
from rsel_backend.kinds.kind import Kind
from rsel_backend.labels.answer import Answer
from rsel_backend.media.decoding import upright_size
from rsel_backend.media.sources import read_file
from rsel_backend.text import count


class FileIndex:
    """The images of a folder or a project, which files of labels refer to by path or by content."""

    def __init__(
        self,
        paths: list[str],
        fetch: Callable[[int], bytes],
        beside: Path,
        folder: Path | None = None,
        known: Sequence[bytes | None] = (),
        addresses: Sequence[str] = (),
    ) -> None:
        """`beside` is the folder of the file of labels. `known` has the images' digests, where they are known."""
        self.paths, self.folder, self.finder = paths, folder, PathFinder(paths, folder, beside, addresses)
        self._fetch, self._known = fetch, known or [None] * len(paths)

    @classmethod
    def of_folder(cls, folder: Path, paths: list[str], beside: Path) -> "FileIndex":
        root = folder if folder.is_dir() else None
        return cls(paths, lambda position: read_file(folder / paths[position]), beside, root)

    def size(self, position: int) -> Size:
        return Size(*upright_size(self._fetch(position)))

    def contents(self) -> dict[int, bytes]:
        """Return the digest of each image that can be read."""
        fetches = {position: partial(self._fetch, position) for position in range(len(self.paths))}
        return contents_of(dict(enumerate(self._known)), fetches, lambda *_: None)


class MatchingRules(NamedTuple):
    unmatched: list[str] | None = None  # This collects the paths that match no image. If it is None, they are errors.
    with_prelabels: bool = False  # Whether pre-labels count as labels.
    project: Kind | None = None  # The project to import into. Its own exports may use several controls.
    classes: KnownClasses | None = None  # The class names for a file that only numbers its classes.


def position_of(found: int | InputError, path: str, rules: MatchingRules, where: str) -> int | None:
    """Return a match's position, or raise its error. An unmatched path gives None if the rules allow it."""
    if isinstance(found, NoSuchImage) and rules.unmatched is not None:
        rules.unmatched.append(path)
        return None
    if isinstance(found, InputError):
        raise InputError(f"{where}{found}")
    return found


def joined(
    found: Iterable[tuple[int, Answer]], images: FileIndex, join: Callable[[Answer, Answer], Answer | None]
) -> dict[int, Answer]:
    """Join the labels of each image into one. An image whose labels cannot be joined is reported and left out."""
    labels: dict[int, Answer | None] = {}
    for position, label in found:
        earlier = labels.get(position, label)
        labels[position] = earlier and join(earlier, label)
    if split := [position for position, label in labels.items() if not label]:
        note(f"Passed over {count(len(split), 'image')} with labels that disagree, such as {images.paths[split[0]]!r}.")
    return {position: label for position, label in labels.items() if label}
