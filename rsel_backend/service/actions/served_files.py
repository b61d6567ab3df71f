"""The addresses at which the embedded Label Studio serves a folder's images."""

import re
from urllib.parse import quote, unquote

from rsel_backend.formats.file_names import path_in
from rsel_backend.service.state.prelabels import checksum

_SERVED = re.compile(
    r"(?P<home>/data/local-files/\?d=[0-9a-f]{12})(/id-[0-9a-f]{8}/\.\.)?"
    r"/(?P<within>images/(?P<file>.+)|previews/(?P<shown>.+)\.jpg)"
)
_UPLOADED = re.compile(r".*upload/\d+/([0-9a-f]{8}-)?")


def served_address(home: str, file: str) -> str:
    return f"/data/local-files/?d={quote(f'{home}/{file}')}"


def with_checksum(address: str, wanted: int) -> str:
    """Return an address of the same file whose `checksum` is `wanted`.

    The checksum is written as a folder name that `..` cancels. It cannot be a query parameter, because Label Studio
    would take that for part of the file's name when it exports images.
    """
    served = _SERVED.fullmatch(address)
    assert served, address
    return address if checksum(address) == wanted else f"{served['home']}/id-{wanted:08x}/../{served['within']}"


def served_file(address: str) -> str:
    """The inverse of `served_address`."""
    return unquote(served["within"]) if (served := _SERVED.fullmatch(address)) else ""


def is_uploaded(address: str) -> bool:
    return _UPLOADED.match(address[:2_000]) is not None


def original_address(image: str) -> str:
    """Return the address of the original file if `image` is one of our previews, and otherwise `image`."""
    served = _SERVED.fullmatch(image)
    return f"{served['home']}/images/{served['shown']}" if served and served["shown"] else image


def image_path(image: str) -> str:
    """An image's path within its folder, or failing that the name at the end of its address."""
    if served := _SERVED.fullmatch(image):
        return unquote(served["file"] or served["shown"])
    if "/data/local-files/?d=" in image:
        return unquote(image.partition("?d=")[2])
    return "" if image[:5].lower() == "data:" else unquote(image.partition("?")[0].rpartition("/")[2])


def shown_address(image: str) -> str:
    """Return the name to show users for an image: its path if it is in their folder, or else its address."""
    return image_path(image) if _SERVED.fullmatch(image) else image


def long_path(image: str) -> str:
    """Like `image_path`, but keep an address's folders, and drop the prefix that Label Studio gives an upload."""
    if "/data/local-files/?d=" in image or image[:5].lower() == "data:":
        return image_path(image)
    return _UPLOADED.sub("", path_in(image))
