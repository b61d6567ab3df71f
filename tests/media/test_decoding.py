import io
import tracemalloc
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from sklearn.datasets import load_sample_image

from rsel_backend.errors import UnreadableImage
from rsel_backend.media.decoding import decode_image, suffix_of
from tests.support.data import encoded
from tests.support.oriented import PICTURE, chunk, deep_png, png

GREY = Image.fromarray(load_sample_image("flower.jpg")).convert("L").resize((96, 64))
LEVELS = np.asarray(GREY) / np.asarray(GREY).max()
GREY = Image.fromarray(np.rint(255 * LEVELS).astype(np.uint8))
COLOUR = np.dstack([LEVELS] * 3)


def turned(orientation, transpose, image_format):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(GREY.transpose(transpose) if transpose else GREY, image_format, exif=exif)


def tiff(pixels, **options):
    tifffile.imwrite(file := io.BytesIO(), pixels, **options)
    return file.getvalue()


def holed(levels, value):
    levels = levels.copy()
    levels[0, :9] = value
    return levels


FORMS = {
    "jpeg on its side": lambda: turned(6, Image.Transpose.ROTATE_90, "JPEG"),
    "png upside down": lambda: turned(3, Image.Transpose.ROTATE_180, "PNG"),
    "16 bits": lambda: encoded(Image.fromarray((65_535 * LEVELS).astype(np.uint16))),
    "12 bits in 16": lambda: encoded(Image.fromarray((4_095 * LEVELS).astype(np.uint16)), "TIFF"),
    "floats": lambda: encoded(Image.fromarray(LEVELS.astype(np.float32)), "TIFF"),
    "cmyk": lambda: encoded(GREY.convert("CMYK"), "JPEG"),
    "palette": lambda: encoded(GREY.convert("P")),
    "animated": lambda: encoded(GREY, "GIF", save_all=True, append_images=[GREY.rotate(180)]),
    "two-frame jpeg": lambda: encoded(GREY, "MPO", save_all=True, append_images=[GREY.rotate(180)]),
    "heic": lambda: (Path(__file__).parent / "flower.heic").read_bytes(),
    "10 bits in 16-bit colour": lambda: tiff((1_023 * COLOUR).astype(np.uint16), photometric="rgb", compression="lzw"),
    "12 bits in a colour png": lambda: bytes(imagecodecs.png_encode((4_095 * COLOUR).astype(np.uint16))),
    "float planes": lambda: tiff(COLOUR.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"),
    "three bands": lambda: tiff((255 * COLOUR).astype(np.uint8), photometric="minisblack", planarconfig="contig"),
    "deep with alpha": lambda: tiff((4_095 * np.dstack([COLOUR, LEVELS >= 0])).astype(np.uint16), photometric="rgb"),
    "deep and turned": lambda: tiff(np.rot90(LEVELS), extratags=[(274, "H", 1, 6)]),
    "no data, as tagged": lambda: tiff(holed(LEVELS, 1.7), extratags=[(42113, "s", 0, "1.7")]),
    "no data, untagged": lambda: tiff(holed(LEVELS, -3.4e38).astype(np.float32)),
    "no data, at the top": lambda: tiff(holed(4_095 * LEVELS, 65_535).astype(np.uint16)),
    "not a number": lambda: tiff(holed(LEVELS, np.nan)),
    "heights": lambda: tiff(
        holed(np.where(LEVELS.min() < LEVELS, 2_000 + 900 * LEVELS, 2_000), -9_999).astype(np.int16)
    ),
    "webp, whose turn a browser ignores": lambda: turned(6, None, "WEBP"),
    "webp": lambda: encoded(GREY, "WEBP"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_pixels(form):
    pixels = np.asarray(decode_image(FORMS[form](), 64), float)
    assert np.abs(pixels - np.asarray(GREY)[..., None]).mean() < 5


def test_hidden_pixels_become_white():
    cut_out = Image.fromarray(np.array([[[9, 99, 9, 0], [200, 0, 0, 255]]], np.uint8))
    assert np.asarray(decode_image(encoded(cut_out), 1)).tolist() == [[[255, 255, 255], [200, 0, 0]]]


def test_a_large_jpeg_is_decoded_small():
    assert decode_image(encoded(GREY.resize((2_400, 1_600)), "JPEG"), 200).size == (300, 200)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (lambda: b"", "empty"),
        (lambda: b"<html>Sign in</html>", "not an image.*<html>"),
        (lambda: encoded(GREY, "JPEG")[:600], "damaged"),
        (lambda: tiff(np.zeros((9, 9, 8), np.uint8), photometric="minisblack", planarconfig="contig"), "has 8 bands"),
        (lambda: encoded(GREY, "PNG")[:600], "damaged"),
        (lambda: tiff(LEVELS)[:900], "damaged"),
        (lambda: b"P4 30000 30000 ", "too large"),
    ],
)
def test_a_broken_file_has_a_reason(data, reason):
    with pytest.raises(UnreadableImage, match=reason):
        decode_image(data(), 64)


@pytest.mark.parametrize("where", ["before", "after"])
@pytest.mark.parametrize(
    ("kind", "head"), [(b"zTXt", b"Notes\0\0"), (b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0"), (b"iCCP", b"Profile\0\0")]
)
def test_a_pngs_large_metadata_is_neither_refused_nor_unpacked(kind, head, where):
    large = chunk(kind, head + zlib.compress(bytes(20 * 2**20), 1))
    for plain in (png(), deep_png()):
        wanted, data = decode_image(plain, 64), png(data=plain, **{where: 4 * large})
        tracemalloc.start()
        found, suffix, (_, peak) = decode_image(data, 64), suffix_of(data), tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert found.tobytes() == wanted.tobytes() == PICTURE.tobytes() and suffix == ".png" and peak < 2**20
