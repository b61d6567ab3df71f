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
    """An address of the same file whose `checksum` is `wanted`.

    It is stated in a folder that `..` cancels. Label Studio would take a second parameter for part of the file's name
    when it exports images.
    """
    served = _SERVED.fullmatch(address)
    assert served, address
    return address if checksum(address) == wanted else f"{served['home']}/id-{wanted:08x}/../{served['within']}"


def served_file(address: str) -> str:
    """The inverse of `served_address`."""
    return unquote(served["within"]) if (served := _SERVED.fullmatch(address)) else ""


def original_address(image: str) -> str:
    """The file's own address, where a task of ours shows a preview of it."""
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
    """People know a file of their folder by its path there."""
    return image_path(image) if _SERVED.fullmatch(image) else image


def long_path(image: str) -> str:
    """As `image_path`, but with the folders of an address. An upload loses the mark that it was given."""
    if "/data/local-files/?d=" in image or image[:5].lower() == "data:":
        return image_path(image)
    return _UPLOADED.sub("", path_in(image))
