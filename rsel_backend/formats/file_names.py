"""Normalises the spellings of an image's name: as a path, in a URL, and as Label Studio or Roboflow rewrites it."""

import posixpath
import re
import unicodedata
from base64 import urlsafe_b64decode
from contextlib import suppress
from urllib.parse import unquote

from rsel_backend.media.folders import SUFFIXES

Parts = tuple[str, ...]

_URL = re.compile(r"\w{2,}://|/data/(upload/|local-files/?\?)|/tasks/\d+/(resolve|presign)/")
_LOCAL_FILE = re.compile(r"/data/local-files/?\?d=(.*)")
_CLOUD_FILE = re.compile(r"/(?:resolve|presign)/?\?fileuri=([\w=%-]+)")
# Label Studio puts one prefix before the name of an upload, and another before that of a download.
_PREFIX = re.compile(r"[0-9a-f]{8}(__|-)")
_SUFFIX = "|".join(suffix[1:] for suffix in sorted(SUFFIXES))
# Roboflow writes a.png as a_png.rf.HASH.jpg, and adds to that each time that the file is uploaded again.
_ROBOFLOW = re.compile(rf"(.*?)(?:_({_SUFFIX}))?(?:_jpg)*\.rf\.[0-9a-f]{{16,}}")
_MAX_NAME_LENGTH = 1_000


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def path_in(address: str) -> str:
    """Returns a URL's decoded host and path, or the original path of a file that Label Studio serves."""
    if local := _LOCAL_FILE.search(address):
        return unquote(local[1])
    if cloud := _CLOUD_FILE.search(address):
        with suppress(ValueError):
            return urlsafe_b64decode(unquote(cloud[1]) + "==").decode().rpartition("://")[2]
    return unquote(re.sub(r"^\w+://([^/]*@)?", "", address.partition("?")[0]))


def parts_of(path: str) -> Parts:
    """Splits a path into its folders and name, ignoring letter case, Unicode normal form and the kind of slash."""
    return tuple(posixpath.normpath(unicodedata.normalize("NFC", path).replace("\\", "/").casefold()).split("/"))


def split_suffix(name: str) -> tuple[str, str]:
    """Splits off an image's suffix but no other, since an id can hold a dot. `name` must be in lower case."""
    stem, suffix = posixpath.splitext(name)
    return (stem, suffix) if suffix in SUFFIXES else (name, "")


def original_suffix(name: str) -> str:
    """Returns the suffix that the file had before a tool renamed it, or nothing if the name does not say."""
    stem, suffix = split_suffix(name)
    if exported := _ROBOFLOW.fullmatch(stem[-_MAX_NAME_LENGTH:]):
        return f".{exported[2]}" if exported[2] else ""
    return suffix


def after_cleaning(stem: str) -> set[str]:
    """Returns what a tool may have made of this stem by replacing or dropping characters."""
    # Django's rule for uploads drops accents where they are characters of their own, as on a Mac.
    forms = (stem, unicodedata.normalize("NFD", stem))
    uploaded = {re.sub(r"[^-\w.]", "", form.strip().replace(" ", "_")) for form in forms}
    return {stem, stem.replace(" ", "+"), _as_roboflow(stem), *uploaded}


def without_additions(stem: str) -> set[str]:
    """Returns this stem, and what is left of it without each prefix, hash or percent-encoding that a tool added."""
    stems = [stem, parts_of(unquote(stem))[-1]]
    for _ in range(2):
        if prefix := _PREFIX.match(stems[-1]):
            stems.append(stems[-1][prefix.end() :])
    exported = filter(None, (_ROBOFLOW.fullmatch(each[-_MAX_NAME_LENGTH:]) for each in stems))
    return {*stems, *(_as_roboflow(each[1]) for each in exported)}


def _as_roboflow(stem: str) -> str:
    """Roboflow turns punctuation into dashes. The slash, which no name holds, keeps these apart from other stems."""
    return "/" + re.sub(r"[\W_]+", "-", stem).strip("-")
