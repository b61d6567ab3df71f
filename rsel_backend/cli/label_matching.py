"""What becomes of a label whose image is missing, or has another label too."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple, Protocol

from rsel_backend.cli.text import note
from rsel_backend.errors import InputError
from rsel_backend.formats.layout import ImageIndex, KnownClasses
from rsel_backend.formats.path_finder import NoSuchImage
from rsel_backend.kinds.kind import Kind
from rsel_backend.labels.answer import Answer
from rsel_backend.text import count


class Images(ImageIndex, Protocol):
    folder: Path | None  # that the paths are within, if they are files of this machine

    def contents(self) -> dict[int, bytes]: ...


class MatchingRules(NamedTuple):
    strays: list[str] | None = None  # gets the paths that name none of the images. With none, they are an error.
    guesses_too: bool = False  # pre-labels count as labels
    project: Kind | None = None  # whose own exports may use several controls
    classes: KnownClasses | None = None  # what names the classes of a file that only numbers them


def position_of(found: int | InputError, path: str, terms: MatchingRules, where: str) -> list[int]:
    """It is empty for an image that is not ours, where the terms allow that."""
    if isinstance(found, NoSuchImage) and terms.strays is not None:
        terms.strays.append(path)
        return []
    if isinstance(found, InputError):
        raise InputError(f"{where}{found}")
    return [found]


def joined(
    found: Iterable[tuple[int, Answer]], images: Images, join: Callable[[Answer, Answer], Answer | None]
) -> dict[int, Answer]:
    labels: dict[int, Answer | None] = {}
    for position, label in found:
        earlier = labels.get(position, label)
        labels[position] = earlier and join(earlier, label)
    if split := [position for position, label in labels.items() if not label]:
        note(f"Passed over {count(len(split), 'image')} with labels that disagree, such as {images.paths[split[0]]!r}.")
    return {position: label for position, label in labels.items() if label}
