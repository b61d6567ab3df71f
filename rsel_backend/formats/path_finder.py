"""Finds the image that a label file means by a name. Tables, exports and box files all go through this."""

import filecmp
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rsel_backend.errors import InputError
from rsel_backend.formats import file_names
from rsel_backend.formats.file_names import Parts, is_url, original_suffix, parts_of, path_in, split_suffix
from rsel_backend.formats.folder_classes import split_named
from rsel_backend.media.folders import SUFFIXES
from rsel_backend.text import count

# These folders say what type of file they hold, not which images the files are about.
_ROLES = {"images", "jpegimages", "labels", "annotations", "obj_train_data", "obj_valid_data", "obj_test_data"}
_MAX_FOLDERS = 100
_SUFFIXES = sorted(SUFFIXES)

Keys = Callable[[str], Iterable[str]]  # gives the keys under which a file's name is indexed or looked up


class Name(NamedTuple):
    """What a file calls an image."""

    path: str
    bare: bool = False  # whether the format leaves out the suffix
    homes: tuple[Path, ...] = ()  # where the data set would keep that image


class NoSuchImage(InputError):
    """The name refers to an image that is not among ours."""


class Matches(NamedTuple):
    found: list[int | InputError]  # each entry's image position, or `NoSuchImage`, or an error about an ambiguous name
    warning: str  # tells the user if some names matched only after undoing a tool's changes


class _Match(NamedTuple):
    position: int
    written: str
    respelt: bool = False


class PathFinder:
    """A name is tried as a path, then as a tool may have rewritten it, and last without its suffix or folders.

    The first of those steps that gives any image decides, and it must give exactly one.
    """

    def __init__(self, paths: Sequence[str], folder: Path | None, beside: Path, addresses: Sequence[str] = ()) -> None:
        """`beside` is the label file's folder. `addresses` are the images' URLs, if they are a project's."""
        self._paths, self._folder, self._beside = paths, folder, beside
        self._exact: defaultdict[str, list[int]] = defaultdict(list)
        for position, path in enumerate(paths):
            self._exact[path].append(position)
        n_using = Counter(addresses)
        self._addresses = {address: position for position, address in enumerate(addresses) if n_using[address] == 1}
        self._parts = [parts_of(path) for path in paths]
        self._indexes: dict[tuple[Keys, bool], _Index] = {}
        self._listings: dict[Path, dict[str, str]] = {}

    def has(self, path: str) -> bool:
        return path in self._exact

    def is_ours(self, file: Path) -> bool:
        """Whether the file is itself one of the images."""
        return self._folder is not None and self.has(Path(os.path.relpath(file, self._folder)).as_posix())

    def has_stem(self, stem: str) -> bool:
        name = parts_of(stem)[-1]
        return any(self._index(ours, True).near((key,)) for theirs, ours in _RESPELLINGS for key in theirs(name))

    def match(self, entries: Sequence[Sequence[Name]], *, any_folder: bool = False) -> Matches:
        """Each entry has one or more names, the most trusted first. Give all the entries of a file at once.

        With `any_folder`, the names' folders may be those of the label files, or of a server, and not the images'.
        """
        fits = {names: self._fit(names, any_folder, False) for names in dict.fromkeys(map(tuple, entries))}
        written = [each.written for each in fits.values() if isinstance(each, _Match)]
        # Suffixes or folders are ignored only if none of them fits. Otherwise old/1.jpg would match new/1.jpg.
        if not written or (any_folder and not any(len(_written_parts(each)) > 1 for each in written)):
            fits = {names: fit or self._fit(names, any_folder, True, not written) for names, fit in fits.items()}
        fits.update(self._outranked({names: fit for names, fit in fits.items() if isinstance(fit, _Match)}))
        respelt = [each for each in fits.values() if isinstance(each, _Match) and each.respelt]
        warning = ""
        if respelt:
            warning = (
                f"{count(len(respelt), 'image')} had to be matched by name, without what a tool added or changed, "
                f"such as {respelt[0].written[:200]!r} for {self._paths[respelt[0].position]!r}."
            )
        found = (fits[tuple(names)] or self._missing(names[0]) for names in entries)
        return Matches([each.position if isinstance(each, _Match) else each for each in found], warning)

    def _fit(
        self, names: Sequence[Name], any_folder: bool, loosely: bool, any_suffix: bool = False
    ) -> _Match | InputError | None:
        try:
            for name in () if loosely else names:
                if found := self._by_path(name, any_folder):
                    return _Match(self._one(name, found), name.path)
            for name in names:
                if found := self._by_respelling(name, any_folder, loosely, any_suffix):
                    return _Match(self._one(name, found), name.path, respelt=True)
        except InputError as error:
            return error
        return None

    def _by_path(self, name: Name, any_folder: bool) -> list[int]:
        if name.path in self._addresses:
            return [self._addresses[name.path]]
        if found := self._exactly(name) or self._by_home(name):
            return found
        decoded = _written_parts(name.path)
        for parts in dict.fromkeys([decoded] if is_url(name.path) else [parts_of(name.path), decoded]):
            for keys in (_stem,) if name.bare else (_whole, _stem):
                index = self._index(keys, any_folder)
                if found := index.near(parts):
                    if len(found) > 1 and name.homes:  # a label file in labels/train means train/1, not val/1
                        found = index.ends_of(parts_of(str(name.homes[0].absolute()))) or found
                    if len(found) == 1:
                        self._check_same(name.path, found[0])
                    return found
        return []

    def _exactly(self, name: Name) -> list[int]:
        if not name.bare and name.path in self._exact:
            return self._exact[name.path]
        if not name.bare and split_suffix(name.path.casefold())[1]:
            return []
        spellings = (name.path + each for suffix in _SUFFIXES for each in (suffix, suffix.upper()))
        return [position for path in spellings for position in self._exact.get(path, ())]

    def _by_home(self, name: Name) -> list[int]:
        """If the data set holds the image itself, its content tells whether it is one of ours."""
        for home in name.homes:
            if file := self._listing(home.parent).get(home.name):
                path = os.path.abspath(home.parent / file)  # noqa: PTH100  # `resolve` would follow links
                if len(found := self._index(_whole, False).ends_of(parts_of(path))) == 1:
                    self._check_same(path, found[0])
                    return found
        return []

    def _by_respelling(self, name: Name, any_folder: bool, loosely: bool, any_suffix: bool) -> list[int]:
        *folders, last = _written_parts(name.path)
        stem, suffix = split_suffix(last)[0], original_suffix(last)
        within = () if loosely and (any_folder or is_url(name.path)) else folders
        ways = _RESPELLINGS if name.bare or stem != last else [*_RESPELLINGS, (_id_as_number, _stem_as_number)]
        found = {
            position
            for theirs, ours in ways
            for key in theirs(stem)
            for position in self._index(ours, any_folder).near((*within, key))
        }
        return [
            position
            for position in sorted(found)
            if (any_suffix or not suffix or original_suffix(self._parts[position][-1]) in ("", suffix))
            and len({split_named(folders), split_named(self._parts[position][:-1])} - {None}) < 2
        ]

    def _outranked(self, fits: dict[tuple[Name, ...], _Match]) -> Iterator[tuple[tuple[Name, ...], NoSuchImage]]:
        """Yields the names that fit one of our images, but which the file's other names show to mean another."""
        plain = {fit.position: fit.written for fit in fits.values() if not fit.respelt}
        above = {names: self._folder_above(fit) for names, fit in fits.items()}
        own = _without_roles((*parts_of(str(self._folder.absolute())), ""))[-2] if self._folder else None
        names_ours = own and own in above.values()
        for names, fit in fits.items():
            missing = f"no image has the path {fit.written!r}"
            if names_ours and above[names] not in (own, None):  # such as val/1.jpg, if our folder is train
                yield names, NoSuchImage(f"{missing}: the file also has paths in {own}, which is the images' folder.")
            elif fit.respelt and fit.position in plain:
                yield names, NoSuchImage(f"{missing}: the one like it is listed as {plain[fit.position]!r}.")

    def _folder_above(self, fit: _Match) -> str | None:
        """Returns the nearest folder that the written path has beyond the image's own."""
        more = _without_roles(_written_parts(fit.written))[: -len(_without_roles(self._parts[fit.position]))]
        return more[-1] if more and more[-1] != ".." else None

    def _one(self, name: Name, found: list[int]) -> int:
        if len(found) == 1:
            return found[0]
        first, second = (self._paths[position] for position in found[:2])
        if first == second:
            raise InputError(f"two tasks have an image called {first!r}. Give class folders, which go by content.")
        advice = "Rename one, or lay the labels out in the images' folders." if name.bare else "Give the whole path."
        raise InputError(f"{name.path!r} could be {first!r} or {second!r}. {advice}")

    def _missing(self, name: Name) -> NoSuchImage:
        like = "".join(f" Paths look like {path!r}." for path in self._paths[:1])
        return NoSuchImage(f"no image has the path {name.path[:500]!r}.{like}")

    def _check_same(self, path: str, position: int) -> None:
        """A path that leads nowhere may be from another machine. One that leads to another image is not ours."""
        if self._folder is None:
            return
        own, written = self._folder / self._paths[position], path.replace("\\", "/")
        files = (base / written for base in (self._folder, self._beside, Path()))
        named = [file for file in files if os.path.isfile(file)]  # noqa: PTH113  # `is_file` raises on a long name
        if named and not any(each.samefile(own) or filecmp.cmp(each, own, shallow=False) for each in named):
            raise NoSuchImage(
                f"{path!r} is another file than {self._paths[position]!r} in {self._folder}. "
                "Remove its label, or correct its path."
            )

    def _index(self, keys: Keys, any_folder: bool) -> "_Index":
        if (keys, any_folder) not in self._indexes:
            self._indexes[keys, any_folder] = _Index(self._parts, keys, any_folder)
        return self._indexes[keys, any_folder]

    def _listing(self, folder: Path) -> dict[str, str]:
        """Returns a folder's images by name, and also by stem where only one has that stem."""
        if folder not in self._listings:
            names: defaultdict[str, list[str]] = defaultdict(list)
            with suppress(OSError, ValueError):
                for file in (each for each in folder.iterdir() if each.suffix.lower() in SUFFIXES):
                    names[file.name].append(file.name)
                    names[file.stem].append(file.name)
            self._listings[folder] = {key: files[0] for key, files in names.items() if len(files) == 1}
        return self._listings[folder]


class _Index:
    """Looks images up by their whole path, or by its last parts."""

    def __init__(self, paths: Sequence[Parts], keys: Keys, ignore_roles: bool) -> None:
        self._plain = _without_roles if ignore_roles else tuple
        self._whole: defaultdict[Parts, list[int]] = defaultdict(list)
        self._endings: defaultdict[Parts, list[int]] = defaultdict(list)
        for position, (*folders, name) in enumerate(paths):
            for parts in (self._plain((*folders, key)) for key in keys(name)):
                self._whole[parts].append(position)
                for ending in _endings(parts):
                    self._endings[ending].append(position)

    def near(self, parts: Parts) -> list[int]:
        """Returns the images whose path is this one, or else ends with it, or else is its ending."""
        parts = self._plain(parts)
        return self._whole.get(parts) or self._endings.get(parts) or self.ends_of(parts)

    def ends_of(self, parts: Parts) -> list[int]:
        return next((self._whole[ending] for ending in _endings(self._plain(parts)) if ending in self._whole), [])


def _written_parts(path: str) -> Parts:
    """Decodes a URL, and drops the folders that Label Studio keeps uploads in."""
    if not (is_url(path) or "?" in path or "%" in path):
        return parts_of(path)
    return parts_of(re.sub(r"(.*/)?upload/\d+/(?=[^/]*$)", "", path_in(path), count=1))


def _without_roles(parts: Parts) -> Parts:
    return *(folder for folder in parts[:-1] if folder not in _ROLES), parts[-1]


def _endings(parts: Parts) -> list[Parts]:
    """Returns the path itself, and then with its leading folders dropped one by one."""
    return [parts[-length:] for length in range(min(len(parts), _MAX_FOLDERS), 0, -1)]


def _whole(name: str) -> list[str]:
    return [name]


def _stem(name: str) -> list[str]:
    return [split_suffix(name)[0]]


def _cleaned_stem(name: str) -> set[str]:
    return file_names.after_cleaning(split_suffix(name)[0])


def _original_stem(name: str) -> set[str]:
    return file_names.without_additions(split_suffix(name)[0])


def _id_as_number(written: str) -> list[str]:
    """A spreadsheet drops the zeros before an id, and pandas may write 7 as 7.0."""
    return [number[1]] if (number := re.fullmatch(r"(\d+)([.,]0+)?", written)) else []


def _stem_as_number(name: str) -> list[str]:
    return [stem.lstrip("0") or "0"] if (stem := split_suffix(name)[0]).isdecimal() else []


# Each pair gives the keys of a written stem, and those of our names. A tool's additions are removed from only one
# side at a time, because a date looks like a prefix, and 20240101-a.jpg is not 20240102-a.jpg.
_RESPELLINGS: list[tuple[Keys, Keys]] = [
    (file_names.without_additions, _cleaned_stem),
    (file_names.after_cleaning, _original_stem),
]
