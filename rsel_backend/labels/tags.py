"""What is said of one image's tags, and how that is written in a cell."""

import re
from collections.abc import Iterable
from typing import NamedTuple

NONE = "(none)"
UNKNOWN = "?"
_PART = re.compile(r"(?:\\[\\;]|[^;])+")
_ESCAPED = re.compile(r"\\([\\;?(\s])")


class Tagging(NamedTuple):
    """A tag that is in neither does not apply."""

    ticked: frozenset[str] = frozenset()
    unknown: frozenset[str] = frozenset()

    @property
    def text(self) -> str:
        """As in `cat;dog;?fox`. Equal ones have the same."""
        return ";".join([joined(self.ticked) or NONE, *(UNKNOWN + _escaped(name) for name in sorted(self.unknown))])

    @classmethod
    def of(cls, text: str) -> "Tagging":
        parts = [_trimmed(part) for part in _PART.findall(text)]
        ticked = {part for part in parts if part and part.casefold() != NONE and not part.startswith(UNKNOWN)}
        unknown = {part[1:] for part in parts if part.startswith(UNKNOWN) and part[1:]} - ticked
        return cls(*(frozenset(_ESCAPED.sub(r"\1", part) for part in each) for each in (ticked, unknown)))


def joined(names: Iterable[str]) -> str:
    return ";".join(map(_escaped, sorted(names)))


def _escaped(name: str) -> str:
    text = re.sub(r"[\\;]|^\s|\s\Z", r"\\\g<0>", name)
    return "\\" + text if name.startswith(UNKNOWN) or name.casefold() == NONE else text


def _trimmed(part: str) -> str:
    """Of the spaces at its ends, but for one that is escaped."""
    text = part.strip()
    n_slashes = len(text) - len(text.rstrip("\\"))
    return part.lstrip()[: len(text) + n_slashes % 2]
