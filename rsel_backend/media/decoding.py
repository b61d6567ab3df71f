"""Turn an image file's bytes into the pixels that a person would see."""

import io

import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from rsel_backend.errors import UnreadableImage
from rsel_backend.media.deep import TIFF_STARTS, eight_bits, read_deep

# Raise this whenever some file comes to be decoded to other pixels, so that all that was cached of it is made again.
DECODER_VERSION = 2
MAX_BYTES = 256 * 2**20
# Naming the formats keeps Pillow from those that run other programs, such as EPS.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "JPEG2000", "PPM", "ICO", "TGA")
_SUFFIXES = {"JPEG": ".jpg", "MPO": ".jpg", "JPEG2000": ".jp2", "HEIF": ".heic"}

pi_heif.register_heif_opener()


def decode_image(data: bytes, least_side: int) -> Image.Image:
    """Return the first frame, upright, as RGB on white. A large JPEG may shrink towards `least_side`."""
    if not data:
        raise UnreadableImage("the file is empty")
    try:
        image = read_deep(data) or _open(data)
        image.draft(None, (least_side, least_side))
        if image.format != "WEBP":  # whose turn Chromium ignores, so that annotators see it as it is stored
            ImageOps.exif_transpose(image, in_place=True)
        return _to_rgb(image)
    except UnreadableImage:
        raise
    except UnidentifiedImageError as error:
        raise UnreadableImage(f"not an image in a known format (it starts with {data[:16]!r})") from error
    except Image.DecompressionBombError as error:
        raise UnreadableImage(f"too large: {error}") from error
    except Exception as error:  # decoders raise many kinds on damaged input
        raise UnreadableImage(f"damaged image: {error}") from error


def decode_with_size(data: bytes, least_side: int) -> tuple[Image.Image, tuple[int, int]]:
    """As `decode_image`, with the width and height that the image has if it does not shrink."""
    image = decode_image(data, least_side)
    may_have_shrunk = min(image.size) >= least_side and suffix_of(data) == ".jpg"
    return image, _jpeg_size(data)[:2] if may_have_shrunk else image.size


def upright_size(data: bytes) -> tuple[int, int, int]:
    """The width and height as annotators see them, and the EXIF orientation that a JPEG was turned by."""
    return _jpeg_size(data) if suffix_of(data) == ".jpg" else (*decode_image(data, 2**15).size, 1)


def _jpeg_size(data: bytes) -> tuple[int, int, int]:
    image = _open(data)
    turn = image.getexif().get(ExifTags.Base.Orientation)
    width, height = image.size[::-1] if turn in (5, 6, 7, 8) else image.size
    return width, height, int(turn) if turn and turn in range(1, 9) else 1


def suffix_of(data: bytes) -> str | None:
    """The usual suffix for the file's format, if it is one that we read."""
    if data.startswith(TIFF_STARTS):
        return ".tiff"
    try:
        kind = _open(data).format or ""
    except Exception:  # as above
        return None
    return _SUFFIXES.get(kind, f".{kind.lower()}")


def _open(data: bytes) -> Image.Image:
    Image.init()
    return Image.open(io.BytesIO(data), formats=[name for name in FORMATS if name in Image.OPEN])


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        image = Image.fromarray(eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        image = image.convert("RGBA")
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    return image.convert("RGB")
