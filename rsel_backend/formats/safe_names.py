"""Chooses safe folder and file names for an export with a folder for each class."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from rsel_backend.errors import InputError
from rsel_backend.media.decoding import suffix_of

MAX_NAME_BYTES = 100
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)\s*(\..*)?", re.IGNORECASE)
_SPLIT_WORD = re.compile(r"(?<![^-._ 0-9])(train(ing)?|val(id|idation)?|dev|test(ing)?|eval(uation)?)(?![^-._ 0-9])")


def check_file_name(file: Path) -> None:
    if file.is_dir() or not file.absolute().parent.is_dir():
        raise InputError(f"cannot write {file}: give a file name in a folder that exists")


def check_new_file(file: Path, force: bool) -> None:
    check_file_name(file)
    if file.exists() and not force:
        raise InputError(f"will not write over {file}: give --force or another name")


def check_new_folder(folder: Path) -> None:
    if not folder.absolute().parent.is_dir():
        raise InputError(f"cannot write {folder}: the folder {folder.parent} does not exist")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is in the way: give a new or empty folder, so that no stale image stays in it")


def folder_names(classes: Iterable[str], *, in_splits: bool = False) -> dict[str, str]:
    """Returns a folder name for each class that is safe on any system, and distinct even if case is ignored."""
    names: dict[str, str] = {}
    taken = {"labels.csv", "certificate.json"}
    # Classes whose names need no change have first claim to them.
    for label in sorted(classes, key=lambda label: (_safe(label) != label, label)):
        name, number = _safe(label), 1
        while name.casefold() in taken:
            number += 1
            name = f"{_safe(label)} ({number})"
        names[label] = unlike_a_split(name) if in_splits else name
        taken.add(name.casefold())
    return names


def unlike_a_split(name: str) -> str:
    """Capitalises words like `train`, so that Hugging Face's loader does not take a class's folder for a split."""
    return _SPLIT_WORD.sub(lambda found: found[0].capitalize(), name)


def file_name(path: str, data: bytes) -> str:
    """Returns a safe form of the image's name, with the suffix of its real format, since loaders rely on that."""
    name = PurePosixPath(path)
    return _safe(name.stem or "image", "image") + (suffix_of(data) or f".{_safe(name.suffix[1:] or 'bin')}")


def _safe(name: str, prefix: str = "class") -> str:
    """Keeps letters, digits and harmless punctuation. Loaders skip hidden names, so it never starts with a dot."""
    name = "".join(each if _is_harmless(each) else "_" for each in unicodedata.normalize("NFC", name))
    name = name.encode()[:MAX_NAME_BYTES].decode(errors="ignore").rstrip(" .")
    return name if name[:1].isalnum() and not _DEVICE.fullmatch(name) else f"{prefix} {name}".rstrip()


def _is_harmless(character: str) -> bool:
    """Allows combining marks, which are vowels in many scripts, and the joiners of Persian and Indic spelling."""
    return unicodedata.category(character)[0] in "LMN" or character in "_ .,()+&'#-\u200c\u200d"
