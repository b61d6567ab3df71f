"""Decodes an image file that is a mask into a number for each pixel, without what compression or smoothing added."""

from typing import Literal, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from rsel_backend.errors import InputError
from rsel_backend.labels.masks import MAX_PIXELS
from rsel_backend.media.pixels import open_image

WHITE = 255
NOISE = 32  # JPEG moves black and white by less than this, except at edges
# An image with a larger share of greys is a photo or a map of probabilities.
MAX_GREY_SHARE = 0.25
# The pixels of a numbered region mostly equal their neighbours. Those of a smoothed edge, or of noise, seldom do.
MIN_FLAT_SHARE = 0.3
GREY = 0x010101  # the colour of the grey level 1


class MaskPixels(NamedTuple):
    values: np.ndarray  # of shape (height, width), with 0 for the background
    type: Literal["grey", "16-bit", "palette", "colour"] = "grey"  # A colour is the number 0xRRGGBB.
    palette: np.ndarray | None = None  # the colour of each value

    def colour_of(self, value: int) -> int:
        if self.palette is not None:
            return int(self.palette[value])
        return value if self.type == "colour" else value * GREY


def read_pixels(data: bytes, max_pixels: int = MAX_PIXELS) -> MaskPixels:
    try:
        image = open_image(data)
        if image.width * image.height > max_pixels:
            raise ValueError(f"it is {image.width} x {image.height}, and the limit is {max_pixels:,} pixels")
        is_lossy = image.format in ("JPEG", "MPO") or data[8:16] == b"WEBPVP8 "
        image.load()
        image = ImageOps.exif_transpose(image)
    except Exception as error:  # Decoders raise many kinds on damaged input.
        raise InputError(f"it cannot be read as an image: {error}.") from error
    pixels = _stored_values(image, is_lossy)
    if pixels.type == "grey" and (is_lossy or _is_smoothed(pixels.values)):
        return MaskPixels(_thresholded(pixels.values))
    return pixels


def _stored_values(image: Image.Image, is_lossy: bool) -> MaskPixels:
    if image.mode == "P":
        return _of_palette(image)
    if image.mode in ("1", "L"):
        return MaskPixels(np.asarray(image.convert("L")))
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        if not ((values >= 0) & (values < 2**31)).all() or (image.mode == "F" and (values % 1).any()):
            raise InputError("its pixels are not all whole numbers from 0. Save it with 0 for the background.")
        return MaskPixels(values.astype(np.int32), "16-bit")
    rgba = np.asarray(image.convert("RGBA"))
    rgb, alpha = rgba[..., :3], rgba[..., 3]
    if alpha.min() < alpha.max():
        if not np.ptp(rgb[alpha > alpha.max() // 2], axis=0).any():  # painted in one colour on a clear layer
            return MaskPixels(np.where(alpha > alpha.max() // 2, WHITE, 0).astype(np.uint8))
        rgb = rgb * (alpha > 0)[..., None]
    red, green, blue = (rgb[..., channel].astype(np.int32) for channel in range(3))
    if max(np.abs(red - green).max(), np.abs(green - blue).max()) <= (NOISE if is_lossy else 0):
        return MaskPixels(rgb[..., 1])
    if is_lossy:
        raise InputError("it is a JPEG in colour, so it is a photo or its classes are blurred. Save masks as PNG.")
    return MaskPixels(red << 16 | green << 8 | blue, "colour")


def _of_palette(image: Image.Image) -> MaskPixels:
    """The indices are class numbers, unless an optimiser chose the palette to store grey levels or colours."""
    indices, rgb = np.asarray(image), np.reshape(image.getpalette() or [], (-1, 3)).astype(np.int32)
    palette = np.pad(rgb[:, 0] << 16 | rgb[:, 1] << 8 | rgb[:, 2], (0, 256 - len(rgb)))
    used = palette[np.flatnonzero(image.histogram())]
    if len(set(used)) == len(used):
        if not (used % GREY).any():
            return MaskPixels((palette // GREY).astype(np.uint8)[indices])
        if palette[0] and not used.all():
            return MaskPixels(palette[indices], "colour")
    return MaskPixels(indices, "palette", palette)


def _is_smoothed(values: np.ndarray) -> bool:
    if values.max() <= WHITE // 2 or not ((values >= NOISE) & (values < values.max())).any():
        return False
    inner = values[:-1, :-1]
    between = (inner > 0) & (inner < values.max())
    flat = between & (inner == values[1:, :-1]) & (inner == values[:-1, 1:])
    return np.count_nonzero(flat) < MIN_FLAT_SHARE * np.count_nonzero(between)


def _thresholded(values: np.ndarray) -> np.ndarray:
    if 0 < values.max() <= WHITE // 2:
        raise InputError("it is a JPEG with no white, and JPEG does not keep class numbers. Save masks as PNG.")
    if np.count_nonzero((values >= NOISE) & (values <= WHITE - NOISE)) > MAX_GREY_SHARE * values.size:
        raise InputError("much of it is grey, as in a photo or a map of probabilities. Give black and white masks.")
    return (values > WHITE // 2).astype(np.uint8) * WHITE
