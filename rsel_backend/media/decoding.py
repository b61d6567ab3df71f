"""Decode image files, with a reason for each that cannot be read. `pixels.py` has the rules."""

import re

from PIL import Image, UnidentifiedImageError

from rsel_backend.errors import UnreadableImage
from rsel_backend.media.pixels import TIFF_STARTS, UnsupportedImage, open_image, orientation, read_oriented

# Raise this whenever any file starts to decode to other pixels, so that everything cached is computed again.
DECODER_VERSION = 2
MAX_BYTES = 256 * 2**20
FULL_SIZE = 2**16  # No JPEG has a longer side, so with this `least_side` none shrinks as it is decoded.
_SUFFIXES = {"JPEG": ".jpg", "MPO": ".jpg", "JPEG2000": ".jp2", "HEIF": ".heic"}
HEAD_BYTES = 32
# This matches the start of a JPEG, PNG, GIF, BMP, WebP, ICO or AVIF. An AVIF may list a more general brand first.
_FOR_BROWSERS = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8|BM|RIFF....WEBP|\0\0\x01\0(?!\0\0)|....ftyp(....)*avi[fs]", re.DOTALL
)


def decode_image(data: bytes, least_side: int) -> Image.Image:
    """Return the first frame, upright, as RGB on white. A large JPEG may shrink towards `least_side`."""
    return _decode(data, least_side)[0]


def _decode(data: bytes, least_side: int | None) -> tuple[Image.Image, int]:
    if not data:
        raise UnreadableImage("the file is empty")
    try:
        return read_oriented(data, least_side)
    except UnsupportedImage as error:
        raise UnreadableImage(str(error)) from error
    except UnidentifiedImageError as error:
        raise UnreadableImage(f"not an image in a known format (it starts with {data[:16]!r})") from error
    except Image.DecompressionBombError as error:
        raise UnreadableImage(f"too large: {error}") from error
    except Exception as error:  # Decoders raise many kinds on damaged input.
        raise UnreadableImage(f"damaged image: {error}") from error


def decode_with_size(data: bytes, least_side: int) -> tuple[Image.Image, tuple[int, int]]:
    """Return the result of `decode_image`, and the width and height that it had before any shrinking."""
    image = decode_image(data, least_side)
    may_have_shrunk = min(image.size) >= least_side and suffix_of(data) == ".jpg"
    return image, _jpeg_size(data)[:2] if may_have_shrunk else image.size


def upright_size(data: bytes) -> tuple[int, int, int]:
    """Return the width and height as annotators see them, and the EXIF orientation that their browser turns it by."""
    if suffix_of(data) == ".jpg":
        return _jpeg_size(data)
    image, turn = _decode(data, None)
    return *image.size, turn


def _jpeg_size(data: bytes) -> tuple[int, int, int]:
    turn = orientation(data, image := open_image(data))
    width, height = image.size[::-1] if turn >= 5 else image.size
    return width, height, turn


def suffix_of(data: bytes) -> str | None:
    """Return the usual suffix for the file's format, if it is one that we read."""
    if data.startswith(TIFF_STARTS):
        return ".tiff"
    try:
        kind = open_image(data).format or ""
    except Exception:
        return None
    return _SUFFIXES.get(kind, f".{kind.lower()}")


def is_for_browsers(head: bytes) -> bool:
    """Whether browsers show a file whose first `HEAD_BYTES` are these."""
    return bool(_FOR_BROWSERS.match(head))
