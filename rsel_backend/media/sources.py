"""The images that Python callers give: files, PIL images and arrays. Each becomes a function that returns its bytes."""

import io
from collections.abc import Callable, Iterable
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from rsel_backend.errors import InputError, UnreadableImage
from rsel_backend.media.decoding import MAX_BYTES

ImageSource = str | PathLike[str] | Image.Image | np.ndarray
"""A path, a PIL image, or a uint8 array of shape (height, width), (height, width, 3) in RGB or (height, width, 4)."""
ImageKey = str | PathLike[str] | int


def as_sources(images: Iterable[ImageSource], caller: str) -> list[ImageSource]:
    """Check a caller's list of images, before any slow work is done on it."""
    if isinstance(images, str | PathLike):
        raise InputError(f"{caller} takes a list of images, not the single path {str(images)!r}")
    # Iterating over one array of pixels would give its lines, which would pass for images.
    is_one_array = isinstance(images, np.ndarray) and images.dtype.kind not in "OU" and _is_image_shape(images.shape)
    if is_one_array or not isinstance(images, Iterable):
        raise InputError(f"{caller} takes a list of images, not a single {type(images).__name__}: put it in a list")
    sources = list(images)
    for place, each in enumerate(sources):
        if not isinstance(each, str | PathLike | Image.Image | np.ndarray):
            raise InputError(f"image {place} is a {type(each).__name__}: give a path, a PIL image or a NumPy array")
        if isinstance(each, np.ndarray) and not (each.dtype == np.uint8 and _is_image_shape(each.shape) and each.size):
            raise InputError(
                f"image {place} is an array of {each.dtype} with the shape {each.shape}: give uint8 from 0 to 255, "
                "with the shape (height, width), (height, width, 3) in RGB order, or (height, width, 4)"
            )
    return sources


def key_of(source: ImageSource, place: int) -> ImageKey:
    """What results call an image: its path as it was given, or its place in the list if it is in memory."""
    return source if isinstance(source, str | PathLike) else place


def reader(source: ImageSource) -> Callable[[], bytes]:
    return (
        partial(read_file, Path(source).absolute()) if isinstance(source, str | PathLike) else partial(_encode, source)
    )


def read_file(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise UnreadableImage("not a file" if path.exists() else "no such file")
        if path.stat().st_size > MAX_BYTES:
            raise UnreadableImage(f"larger than the limit of {MAX_BYTES // 2**20} MB")
        return path.read_bytes()
    except OSError as error:
        raise UnreadableImage(error.strerror or str(error)) from error


def _is_image_shape(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 or (len(shape) == 3 and shape[2] in (3, 4))


def _encode(source: Image.Image | np.ndarray) -> bytes:
    """TIFF holds every mode of image without loss, so the image then takes the same path as a file."""
    buffer = io.BytesIO()
    try:
        image = Image.fromarray(source) if isinstance(source, np.ndarray) else ImageOps.exif_transpose(source)
        image.save(buffer, "TIFF")
    except (OSError, ValueError) as error:
        raise UnreadableImage(f"its pixels cannot be read: {error}") from error
    return buffer.getvalue()
