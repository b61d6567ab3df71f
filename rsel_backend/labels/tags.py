"""The answer for tags, and its form as text."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from rsel_backend.core.checks import as_labels
from rsel_backend.errors import InputError
from rsel_backend.labels.answer import Answer, renamed_unknown

NONE = "(none)"
UNKNOWN = "?"
_PART = re.compile(r"(?:\\[\\;]|[^;])+")
_ESCAPED = re.compile(r"\\([\\;?(\s])")


@dataclass(frozen=True, slots=True)
class TagSet(Answer):
    """A tag that is neither ticked nor unknown does not apply."""

    per_class: ClassVar[bool] = True

    ticked: frozenset[str] = frozenset()
    unknown: frozenset[str] = frozenset()

    @property
    def text(self) -> str:
        """For example `cat;dog;?fox`, where fox is unknown. Equal answers have the same text."""
        return ";".join([joined(self.ticked) or NONE, *(UNKNOWN + _escaped(name) for name in sorted(self.unknown))])

    @classmethod
    def from_text(cls, text: str) -> Self:
        parts = [_trimmed(part) for part in _PART.findall(text)]
        ticked = {part for part in parts if part and part.casefold() != NONE and not part.startswith(UNKNOWN)}
        unknown = {part[1:] for part in parts if part.startswith(UNKNOWN) and part[1:]} - ticked
        return cls(*(frozenset(_ESCAPED.sub(r"\1", part) for part in each) for each in (ticked, unknown)))

    @classmethod
    def from_classes(cls, names: Sequence[str]) -> Self:
        return cls(frozenset(names))

    @classmethod
    def from_python(cls, value: Any, name: str, image_size: Callable[[], tuple[int, int]]) -> Self:
        return cls.from_classes(as_tags(value, name))

    def to_python(self) -> frozenset[str]:
        return self.ticked

    @property
    def classes(self) -> Set[str]:
        return self.ticked

    @property
    def caption(self) -> str:
        return ", ".join(sorted(self.ticked)) or NONE

    def renamed(self, names: Mapping[str, str]) -> Self:
        ticked = frozenset(names.get(name, name) for name in self.ticked)
        return type(self)(ticked, renamed_unknown(self.unknown, names) - ticked)

    @classmethod
    def merge(cls, answers: Sequence[Self]) -> Self:
        """Take the majority for each tag, among those who were asked about it. A tie leaves the tag unknown."""
        n_for = Counter(name for each in answers for name in each.ticked)
        n_silent = Counter(name for each in answers for name in each.unknown)
        leads = {name: 2 * n_for[name] + n_silent[name] - len(answers) for name in {*n_for, *n_silent}}
        ticked = frozenset(name for name, lead in leads.items() if lead > 0)
        return cls(ticked, frozenset(name for name, lead in leads.items() if lead == 0))


def as_tags(tags: Iterable[str], name: str) -> list[str]:
    """Check a caller's list of tags. An `InputError` calls it `name`."""
    if isinstance(tags, str) or not isinstance(tags, Iterable):
        raise InputError(f"{name} must be a list of tags, such as ['cat'] or [], not {tags!r}")
    listed = list(tags)
    if any(isinstance(each, bool | np.bool_) for each in listed):
        raise InputError(f"{name} holds True or False: give the names of the tags that apply")
    return list(dict.fromkeys(as_labels(listed, len(listed), name)))


def joined(names: Iterable[str]) -> str:
    return ";".join(map(_escaped, sorted(names)))


def _escaped(name: str) -> str:
    text = re.sub(r"[\\;]|^\s|\s\Z", r"\\\g<0>", name)
    return "\\" + text if name.startswith(UNKNOWN) or name.casefold() == NONE else text


def _trimmed(part: str) -> str:
    """Strip the spaces at both ends, except a last one that a backslash escapes."""
    text = part.strip()
    n_slashes = len(text) - len(text.rstrip("\\"))
    return part.lstrip()[: len(text) + n_slashes % 2]
