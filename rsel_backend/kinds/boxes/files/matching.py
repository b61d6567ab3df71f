"""Find the image that each entry is about."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from rsel_backend.errors import InputError
from rsel_backend.kinds.boxes.files.entries import Entry, Name
from rsel_backend.kinds.boxes.files.notes import Notes
from rsel_backend.kinds.boxes.files.parsing import at
from rsel_backend.kinds.layout import Album
from rsel_backend.media.folders import SUFFIXES

Parts = tuple[str, ...]
# Folders that say what their files are, not which images those are about.
_ROLES = {"images", "jpegimages", "labels", "annotations", "obj_train_data", "obj_valid_data", "obj_test_data"}
# Label Studio puts one before the name of an upload, and another before that of a download.
_PREFIX = re.compile(r"[0-9a-f]{8}(__|-)")


class _AnotherImage(Exception):
    """The data set has an image of its own by that name, and it is not ours."""


class Matcher:
    def __init__(self, album: Album) -> None:
        self._album = album
        stems = [posixpath.splitext(path)[0] for path in album.paths]
        self._indexes = {False: _Index(album.paths), True: _Index(stems)}  # by whether a name is bare
        self._wholes = {_parts(path) for path in album.paths}
        self._listings: dict[Path, dict[str, str]] = {}

    def is_image(self, stem: str) -> bool:
        return any(self._indexes[True].ending_in(each) for each in _loose(Name(stem, True)))

    def match(self, entries: list[Entry], notes: Notes) -> list[tuple[int, Entry]]:
        found: list[int | None] = []
        foreign: dict[int, str] = {}
        for place, entry in enumerate(entries):
            try:
                with at(entry.where):
                    found.append(self._by_path(entry))
            except _AnotherImage as error:
                found.append(None)
                foreign[place] = str(error)
        # Only when nothing else works, or val/1.jpg would be taken for train/1.jpg.
        if all(each is None for each in found):
            found = [None if place in foreign else self._by_name(entry) for place, entry in enumerate(entries)]
            if all(each is None for each in found):
                raise InputError(self._why_none(entries[0], foreign.get(0)))
            notes.say("No path fits an image, so they were matched by name, without folders, prefixes or suffixes.")
        for position, entry in zip(found, entries, strict=True):
            if position is None:
                notes.tally("image", "Passed over the boxes of {} that the folder lacks", entry.where)
        return [(position, entry) for position, entry in zip(found, entries, strict=True) if position is not None]

    def _why_none(self, first: Entry, reason: str | None) -> str:
        ours = "".join(f" Their paths look like {path!r}." for path in self._album.paths[:1])
        return f"{first.where}: neither this nor any other entry is about one of the images. {reason or ours.strip()}"

    def _by_path(self, entry: Entry) -> int | None:
        for name in entry.names:
            index = self._indexes[name.bare]
            if found := index.exact.get(name.path) or self._by_home(name) or index.near(name):
                return self._one(name, found)
        return None

    def _by_home(self, name: Name) -> list[int]:
        """Where the data set has the image itself, the album can tell whether that is one of ours."""
        for home in name.homes:
            if file := self._listing(home.parent).get(home.name):
                path = os.path.abspath(home.parent / file)  # noqa: PTH100  # `resolve` would follow links
                if not self._wholes.isdisjoint(_endings(_parts(path))):
                    try:
                        return [self._album.find(path)]
                    except InputError as error:
                        raise _AnotherImage(error) from None
        return []

    def _listing(self, folder: Path) -> dict[str, str]:
        """Its images by name, and by stem where only one has it."""
        if folder not in self._listings:
            names: defaultdict[str, list[str]] = defaultdict(list)
            with suppress(OSError, ValueError):
                for file in (each for each in folder.iterdir() if each.suffix.lower() in SUFFIXES):
                    names[file.name].append(file.name)
                    names[file.stem].append(file.name)
            self._listings[folder] = {key: files[0] for key, files in names.items() if len(files) == 1}
        return self._listings[folder]

    def _by_name(self, entry: Entry) -> int | None:
        for name in entry.names:
            # Our export to a folder puts the task first. Another tool's number may be part of the name.
            own = name._replace(path=re.sub(r"^\d+-", "", name.path)) if entry.origin else name
            for spelling in _loose(own):
                if found := self._indexes[False].ending_in(spelling) or self._indexes[True].ending_in(spelling):
                    with at(entry.where):
                        return self._one(name, found)
        return None

    def _one(self, name: Name, found: list[int]) -> int:
        if len(found) > 1:
            first, second = (self._album.paths[position] for position in found[:2])
            raise InputError(
                f"{name.path!r} could be {first!r} or {second!r}. "
                + ("Rename one, or lay the labels out in the images' folders." if name.bare else "Give the whole path.")
            )
        return found[0]


class _Index:
    def __init__(self, paths: Iterable[str]) -> None:
        self.exact: defaultdict[str, list[int]] = defaultdict(list)
        self._whole: defaultdict[Parts, list[int]] = defaultdict(list)
        self._endings: defaultdict[Parts, list[int]] = defaultdict(list)
        for position, path in enumerate(paths):
            self.exact[path].append(position)
            self._whole[key := _key(path)].append(position)
            for ending in _endings(key):
                self._endings[ending].append(position)

    def ending_in(self, name: str) -> list[int]:
        return self._endings.get((name,), [])

    def near(self, name: Name) -> list[int]:
        """Those whose path is the end of this one, or ends with it."""
        key = _key(name.path)
        found = self._whole.get(key) or self._endings.get(key) or self._longest(key)
        if len(found) > 1 and name.homes:  # as from labels/train, whose own name tells train/1 from val/1
            return self._longest(_key(str(name.homes[0].absolute()))) or found
        return found

    def _longest(self, key: Parts) -> list[int]:
        return next((self._whole[ending] for ending in _endings(key) if ending in self._whole), [])


def _parts(path: str) -> Parts:
    return tuple(posixpath.normpath(unicodedata.normalize("NFC", path).replace("\\", "/").casefold()).split("/"))


def _key(path: str) -> Parts:
    *folders, name = _parts(path)
    return *(folder for folder in folders if folder not in _ROLES), name


def _endings(parts: Parts) -> list[Parts]:
    """The longest first, from no more folders than any real path has."""
    return [parts[-length:] for length in range(min(len(parts), 100), 0, -1)]


def _loose(name: Name) -> Iterator[str]:
    """The last part of a path or of an address, with less and less on it."""
    for last in dict.fromkeys(_parts(path)[-1] for path in (name.path, unquote(name.path).replace("?d=", "/"))):
        for _ in range(3):
            yield last
            if (split := posixpath.splitext(last))[1] in SUFFIXES:
                yield split[0]
            if not (prefix := _PREFIX.match(last)):
                break
            last = last[prefix.end() :]
