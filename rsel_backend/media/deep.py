"""Images with more than eight bits a value, or more bands than a screen has."""

import io

import numpy as np
from PIL import Image

from rsel_backend.errors import UnreadableImage

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MOST_VALUES = 400_000_000
_ORIENTATION, _NO_DATA = 274, 42113
# A lone value that lies this many times the range of the others beyond them marks missing data.
OUTLYING = 3


def read_deep(data: bytes) -> Image.Image | None:
    """None for a file that Pillow reads well: it would drop the low byte of 16-bit colour."""
    if data.startswith(TIFF_STARTS):
        return _read_tiff(data)
    if data.startswith(b"\x89PNG") and data[24:26] in (b"\x10\x02", b"\x10\x04", b"\x10\x06"):
        import imagecodecs

        with Image.open(io.BytesIO(data)) as header:  # which refuses a bomb
            pixels = imagecodecs.png_decode(data)
            image = _picture(pixels, pixels.shape[2] in (2, 4))
            image.getexif().update(header.getexif())
        return image
    return None


def _read_tiff(data: bytes) -> Image.Image | None:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        n_bands, is_grey = page.samplesperpixel, page.photometric in (0, 1)
        if is_grey and n_bands > 4:
            raise UnreadableImage(
                f"it has {n_bands} bands, and does not say which are red, green and blue. Save one or three of them"
            )
        plain = page.bitspersample <= 8 and page.sampleformat == 1 and n_bands <= (1 if is_grey else 4)
        if plain or not (is_grey or page.photometric == 2):
            return None
        if page.size > MOST_VALUES:
            raise UnreadableImage(f"too large: it holds {page.size:,} values, and the limit is {MOST_VALUES:,}")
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
    """Stretched over its own range, since 12-bit scans and floats rarely fill their type's. Missing data is black."""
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
