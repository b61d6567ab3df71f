"""Read an image file as the pixels that annotators saw, which are those that a model learnt from.

Every model's folder gets a copy of this file, so it imports nothing from rsel-backend. It needs `numpy` and `pillow`.
TIFFs and 16-bit colour PNGs also need `tifffile` and `imagecodecs`, and HEIC needs `pi-heif`.
"""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from PIL import Image, ImageOps

with suppress(ImportError):
    import pi_heif

    pi_heif.register_heif_opener()

# Naming the formats keeps Pillow from those that run other programs, such as EPS.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "JPEG2000", "PPM", "ICO", "TGA")
PNG_START = b"\x89PNG\r\n\x1a\n"
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MOST_VALUES = 400_000_000
_ORIENTATION, _NO_DATA = 274, 42113
# A lone value that lies this many times the range of the others beyond them marks missing data.
OUTLYING = 3
_SHORT = 3  # EXIF's code for a 16-bit integer
# The optional chunks of a PNG that change its pixels: transparency and animation.
_PIXEL_CHUNKS = (b"tRNS", b"acTL", b"fcTL", b"fdAT")
_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class UnsupportedImage(ValueError):
    """The file is sound, but cannot be shown as one picture."""


def read_image(data: bytes, least_side: int | None = None) -> Image.Image:
    """Return the first frame, upright, as RGB on white. A large JPEG may shrink towards `least_side`."""
    return read_oriented(data, least_side)[0]


def read_oriented(data: bytes, least_side: int | None = None) -> tuple[Image.Image, int]:
    """Return the result of `read_image`, and the EXIF orientation that a browser turns the file by."""
    if data.startswith(TIFF_STARTS) and (image := _read_tiff(data)):
        return _to_rgb(ImageOps.exif_transpose(image)), 1
    image = open_image(data)
    turn = orientation(data, image)
    if image.format in ("TIFF", "HEIF", "JPEG2000"):  # Browsers cannot show these, so annotators see our rendering.
        ImageOps.exif_transpose(image, in_place=True)
    elif data.startswith(PNG_START) and data[24:26] in (b"\x10\x02", b"\x10\x04", b"\x10\x06"):
        import imagecodecs  # Pillow would drop the low byte of 16-bit colour.

        pixels = imagecodecs.png_decode(_without_metadata(data))
        image = _picture(pixels, pixels.shape[2] in (2, 4))
    elif least_side:
        image.draft(None, (least_side, least_side))
    image = _to_rgb(image)
    return image.transpose(_TRANSPOSES[turn]) if turn in _TRANSPOSES else image, turn


def open_image(data: bytes) -> Image.Image:
    """Read the header alone. Pillow refuses an image with too many pixels here."""
    Image.init()
    file = io.BytesIO(_without_metadata(data) if data.startswith(PNG_START) else data)
    return Image.open(file, formats=[name for name in FORMATS if name in Image.OPEN])


def orientation(data: bytes, image: Image.Image) -> int:
    """Return the EXIF orientation that Chromium applies, given the file and its header.

    Pillow heeds more: XMP, a PNG's text chunks, EXIF after a PNG's pixels, and EXIF in a WebP. Annotators see those
    images as they are stored, and draw their boxes so.
    """
    if image.format in ("JPEG", "MPO", "AVIF"):  # Pillow presents an AVIF's own rotation and mirroring as EXIF.
        return _exif_orientation(image.info.get("exif", b"").removeprefix(b"Exif\0\0"))
    if image.format == "PNG":
        for kind, chunk in _png_chunks(data):
            if kind == b"IDAT":
                break
            if kind == b"eXIf" and zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:], "big"):
                return _exif_orientation(bytes(chunk[8:-4]))
    return 1


def _exif_orientation(exif: bytes) -> int:
    """Chromium takes the tag only as the single 16-bit integer that the standard asks for."""
    if order := {b"II*\0": "<", b"MM\0*": ">"}.get(exif[:4]):
        with suppress(struct.error):  # It is cut short.
            [start] = struct.unpack_from(f"{order}I", exif, 4)
            for number in range(*struct.unpack_from(f"{order}H", exif, start)):
                tag, kind, count, value = struct.unpack_from(f"{order}HHIH2x", exif, start + 2 + 12 * number)
                if (tag, kind, count) == (_ORIENTATION, _SHORT, 1) and 1 <= value <= 8:
                    return value
    return 1


def _png_chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Yield each chunk's type, and the whole chunk: its length, type, body and checksum."""
    view, start, kind = memoryview(data), len(PNG_START), b""
    while start < len(data) and kind != b"IEND":
        kind, end = data[start + 4 : start + 8], start + 12 + int.from_bytes(data[start : start + 4], "big")
        yield kind, view[start:end]
        if not kind.isalpha():  # The file is damaged from here on, which the decoder will report if it matters.
            return
        start = end


def _without_metadata(png: bytes) -> bytes:
    """Pillow refuses text or a colour profile that unpacks to over 1 MB. We need neither, so neither is unpacked."""
    kept = io.BytesIO()
    kept.write(PNG_START)
    for kind, chunk in _png_chunks(png):
        if not kind[:1].islower() or kind in _PIXEL_CHUNKS:
            kept.write(chunk)
    return kept.getvalue()


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        image = Image.fromarray(eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    image.info = {}  # A copy that is saved from it must not carry an orientation.
    return image


def _read_tiff(data: bytes) -> Image.Image | None:
    """Read a TIFF with over eight bits a value, or with extra bands. Returns None if Pillow can read it well."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        n_bands, is_grey = page.samplesperpixel, page.photometric in (0, 1)
        if is_grey and n_bands > 4:
            raise UnsupportedImage(
                f"it has {n_bands} bands, and does not say which are red, green and blue. Save one or three of them"
            )
        plain = page.bitspersample <= 8 and page.sampleformat == 1 and n_bands <= (1 if is_grey else 4)
        if plain or not (is_grey or page.photometric == 2):
            return None
        if page.size > MOST_VALUES:
            raise UnsupportedImage(f"too large: it holds {page.size:,} values, and the limit is {MOST_VALUES:,}")
        planes = page.asarray(squeeze=False)[:, 0]  # (separate bands, height, width, interleaved bands)
        pixels = np.moveaxis(planes, 0, 2).reshape(*planes.shape[1:3], -1)
        has_alpha = bool(page.extrasamples) and page.extrasamples[-1] in (1, 2)
        no_data = page.nodata if _NO_DATA in page.tags else None
        image = _picture(pixels, has_alpha, no_data, inverted=page.photometric == 0)
        image.getexif()[_ORIENTATION] = int(page.tags.valueof(_ORIENTATION, 1))
        return image


def _picture(pixels: np.ndarray, has_alpha: bool, no_data: float | None = None, inverted: bool = False) -> Image.Image:
    colours = pixels[..., :3] if pixels.shape[2] - has_alpha >= 3 else pixels[..., 0]
    levels = eight_bits(colours, no_data)
    image = Image.fromarray(255 - levels if inverted else levels)
    if has_alpha and (alpha := pixels[..., -1]).max() > 0:
        image.putalpha(Image.fromarray(np.rint(alpha * (255 / float(alpha.max()))).astype(np.uint8)))
    return image


def eight_bits(pixels: np.ndarray, no_data: float | None = None) -> np.ndarray:
    """Stretch the values over their own range, as scans and floats rarely fill their type's. Missing data is black."""
    known = np.isfinite(pixels) if no_data is None else np.isfinite(pixels) & (pixels != no_data)
    if not known.any():
        return np.zeros(pixels.shape, np.uint8)
    values = pixels[known]
    low, high = float(values.min()), float(values.max())
    if len(inner := values[(values > low) & (values < high)]) and (span := float(inner.max()) - float(inner.min())):
        low = float(inner.min()) if float(inner.min()) - low > OUTLYING * span else low
        high = float(inner.max()) if high - float(inner.max()) > OUTLYING * span else high
    # Zero stays black, unless the values lie far from it, as heights do.
    low = 0 if 0 < low < high / 2 else low
    shifted = np.where(known, pixels, pixels.dtype.type(low)).astype(np.float32).clip(low, high) - np.float32(low)
    return np.rint(shifted * (255 / (high - low or 1))).astype(np.uint8)
