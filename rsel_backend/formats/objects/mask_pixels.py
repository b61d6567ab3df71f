"""Decodes an image file that is a mask into a number for each pixel, without what compression or smoothing added."""

from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from rsel_backend.errors import InputError
from rsel_backend.formats.objects.parsing import at, read_bytes
from rsel_backend.labels.masks import MAX_PIXELS, Mask, Size, numbered_masks
from rsel_backend.labels.objects import MAX_OBJECTS
from rsel_backend.media.decoding import MAX_BYTES
from rsel_backend.media.pixels import open_image, orientation

WHITE = 255
NOISE = 32  # JPEG moves black and white by less than this, except at edges
# An image with a larger share of greys is a photo or a map of probabilities.
MAX_GREY_SHARE = 0.25
# The pixels of a numbered region mostly equal their neighbours. Those of a smoothed edge, or of noise, seldom do.
MIN_FLAT_SHARE = 0.3
GREY = 0x010101  # the colour of the grey level 1
# The rectangles around a mask's values cover it at most this many times over. In a photo, each covers nearly all.
MAX_SCATTER = 50
# An image with at most this many values is a mask. So is one in black and white with at most this share of greys.
FEW_VALUES, FEW_GREYS = 16, 0.1
GLANCE_SIDE = 512  # Only so many rows and columns are looked at to tell a photo from a mask.

ValueType = Literal["grey", "16-bit", "palette", "colour"]  # A colour is the number 0xRRGGBB.


class MaskPixels(NamedTuple):
    values: np.ndarray  # of shape (height, width), with 0 for the background
    type: ValueType = "grey"
    palette: np.ndarray | None = None  # the colour of each value

    def colour_of(self, value: int) -> int:
        if self.palette is not None:
            return int(self.palette[value])
        return value if self.type == "colour" else value * GREY


class MaskFile(NamedTuple):
    file: Path
    size: Size
    type: ValueType
    regions: dict[int, Mask]  # the pixels of each value but 0
    colours: dict[int, int]

    def spelt(self, value: int) -> str:
        return ",".join(map(str, value.to_bytes(3))) if self.type == "colour" else str(value)


def read_mask_file(file: Path) -> MaskFile:
    from scipy.ndimage import find_objects

    with at(file):
        pixels = read_pixels(read_bytes(file, MAX_BYTES))
        numbers, (height, width) = pixels.values, pixels.values.shape
        values = np.arange(WHITE + 1)
        if numbers.max() > WHITE:
            values = np.unique(np.append(numbers[numbers > 0], 0))
            if len(values) > MAX_OBJECTS + 1:
                raise InputError(
                    f"it has {len(values) - 1:,} values, and the limit is {MAX_OBJECTS:,} objects for an image. "
                    "If it is a mask and not a photo, cut the image into tiles."
                )
            numbers = values.searchsorted(numbers)
        if sum(numbers[each].size for each in find_objects(numbers) if each) > MAX_SCATTER * numbers.size:
            raise InputError("its values are scattered as in a photo, or in a mask that was scaled with smoothing.")
    regions = {int(values[number]): mask for number, mask in numbered_masks(numbers, (width, height))}
    return MaskFile(file, (width, height), pixels.type, regions, {value: pixels.colour_of(value) for value in regions})


def is_photo(file: Path) -> bool:
    """Whether its pixels are unlike those of any mask. A file that cannot be read is not known to be a photo."""
    try:
        status = file.stat()
        return _is_photo(file, status.st_size, status.st_mtime_ns)
    except Exception:  # Decoders raise many kinds on damaged input.
        return False


@lru_cache(maxsize=1_024)  # A served folder is scanned every few seconds.
def _is_photo(file: Path, *_stamp: int) -> bool:
    image = open_image(read_bytes(file, MAX_BYTES))
    if image.width * image.height > MAX_PIXELS:
        return False
    is_deep = image.mode.startswith(("I", "F"))
    whole = np.atleast_3d(np.asarray(image if is_deep else image.convert("RGB")))
    step = max(image.size) // GLANCE_SIDE + 1
    pixels, beside = whole[::step, :-1:step], whole[::step, 1::step]
    values = pixels[..., 0] if is_deep else pixels @ np.array([1 << 16, 1 << 8, 1])
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) <= FEW_VALUES:
        return False
    # Numbered objects have many values, but each is flat. The background is left out, since a photo's may be flat too.
    if (pixels == beside).all(axis=2)[values != levels[counts.argmax()]].mean() > 0.75:
        return False
    is_grey = not is_deep and np.ptp(pixels, axis=2).max() <= NOISE
    greys = (pixels >= NOISE) & (pixels <= WHITE - NOISE)
    return not (is_grey and pixels.max() > WHITE - NOISE and greys.mean() <= FEW_GREYS)


def read_pixels(data: bytes, max_pixels: int = MAX_PIXELS) -> MaskPixels:
    try:
        image = open_image(data)
        if image.width * image.height > max_pixels:
            raise ValueError(f"it is {image.width} x {image.height}, and the limit is {max_pixels:,} pixels")
        is_lossy = image.format in ("JPEG", "MPO") or data[8:16] == b"WEBPVP8 "
        image.load()
        if image.format != "TIFF":
            image.getexif()[ExifTags.Base.Orientation] = orientation(data, image)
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
    if alpha.min() <= alpha.max() // 2:  # It was painted on a clear layer, perhaps in black.
        painted = alpha > alpha.max() // 2
        rgb = (rgb if rgb[painted].any() else np.full_like(rgb, WHITE)) * painted[..., None]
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
