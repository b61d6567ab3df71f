"""Works out which folder on each image's path names its class, and which names its split."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

_SPLIT = re.compile(
    r"([a-z0-9]+[ _-])?(train(ing|val)?|val(id|idation)?|dev|test(ing)?|eval(uation)?|hold-?out|fold|split)"
    r"[ _-]?(set|data|images|\d+)?",
    re.IGNORECASE,
)
_UNLABELLED = re.compile(r"_?(un|not[ _-]?)(label+ed|sorted|annotated)", re.IGNORECASE)
_WRAPPER = re.compile(r"im(ages?|gs?)|jpe?g(images)?|png|photos|pictures|data|files", re.IGNORECASE)
_DATE = re.compile(r"(19|20)\d\d([ ._-]?\d\d){0,2}")


class FolderClasses(NamedTuple):
    labels: dict[int, str]  # by the image's position
    splits: list[str]  # the folders above the classes, if there were several
    ambiguous: bool  # whether other folders could have been meant as the classes


def read_layout(paths: list[str]) -> FolderClasses:
    """Descends past splits and past folders that only wrap others, and takes the first level left for the classes."""
    folders = {row: PurePosixPath(path.replace("\\", "/")).parent.parts for row, path in enumerate(paths)}
    splits: list[str] = []
    while True:
        folders = {row: parts for row, parts in folders.items() if parts and not _UNLABELLED.fullmatch(parts[0])}
        inside: defaultdict[str, set[str]] = defaultdict(set)
        for first, *rest in folders.values():
            inside[first].update(rest[:1])
        if len(inside) > 1 and _are_splits(inside):
            splits += sorted(inside)
            # A split whose images lie in one plain folder has no classes, unless they are inside that.
            only = {name: min(own) for name, own in inside.items() if len(own) == 1}
            bare = {name for name, child in only.items() if child == name or _WRAPPER.fullmatch(child)}
            folders = {row: parts for row, parts in folders.items() if parts[0] not in bare or len(parts) > 2}
            folders = {row: parts[1 + (parts[0] in bare) :] for row, parts in folders.items()}
        elif len(inside) == 1 and any(inside.values()):
            folders = {row: parts[1:] for row, parts in folders.items()}
        else:
            ambiguous = bool(splits) or any(map(_class_like, inside.values()))
            return FolderClasses({row: parts[0] for row, parts in folders.items()}, splits, ambiguous)


def split_of(paths: Sequence[str]) -> dict[int, str]:
    """Returns each image's first folder that is named like a split, or nothing unless there are several splits."""
    found = (next(filter(_SPLIT.fullmatch, PurePosixPath(path).parent.parts), None) for path in paths)
    splits = {row: name for row, name in enumerate(found) if name}
    return splits if len(set(splits.values())) > 1 else {}


def split_named(folders: Sequence[str]) -> str | None:
    """Returns a key for the first folder that is named like a split. `val` and `valid` have the same key."""
    return next((found[2][:3].casefold() for found in map(_SPLIT.fullmatch, folders) if found), None)


def tested_on(paths: Sequence[str]) -> set[int]:
    """Returns the positions of the images in the splits that are not for training, if there is a training split."""
    splits = split_of(paths)
    trained = {row for row, name in splits.items() if "train" in name.casefold()}
    return splits.keys() - trained if trained else set()


def _class_like(names: set[str]) -> set[str]:
    """Returns the names that could be classes. Beside other such names, even `train` could be one."""
    plain = {name for name in names if not any(each.fullmatch(name) for each in (_WRAPPER, _UNLABELLED, _DATE))}
    return plain if not all(map(_SPLIT.fullmatch, plain)) else set()


def _are_splits(inside: dict[str, set[str]]) -> bool:
    """Whether these folders are splits, judging by their names or by their holding the same subfolders."""
    named = [name for name in inside if _SPLIT.fullmatch(name)]
    filled = [name for name in named if inside[name]]
    if len(named) == len(inside) or len(filled) > 1 or any(len(_class_like(inside[name])) > 1 for name in named):
        return True
    holders = [name for name in inside if _class_like(inside[name])]
    if len(holders) == 1:  # it is a split beside unlabelled ones, unless it is one class in numbered parts
        own = _class_like(inside[holders[0]])
        return len(own) >= len(inside) and len({re.sub(r"\d+", "", name) for name in own}) > 1
    held = Counter(each for name in holders for each in _class_like(inside[name]))
    n_shared = sum(n > 1 for n in held.values())
    numbered = len(stems := {re.sub(r"\d+", "", name) for name in holders}) == 1 and min(stems) != ""
    return n_shared >= max(2, len(held) / 2) and (n_shared >= len(holders) or numbered)
