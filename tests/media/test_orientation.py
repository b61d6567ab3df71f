"""Annotators draw on what their browser shows, so we must turn each image exactly as it does."""

import base64
import io
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from rsel_backend.media.decoding import decode_image, decode_with_size, upright_size
from rsel_backend.service.actions.folder_home import Home
from tests.support.browser import needs_chromium
from tests.support.data import encoded
from tests.support.oriented import PICTURE, SHOWN_BY_BROWSERS, exif, xmp

ORIENTATIONS, CELL = range(1, 9), 64


def looks(image):
    """Its size, and the colour of each quarter."""
    return image.size, (np.asarray(image.convert("RGB").resize((2, 2), Image.Resampling.BOX)) > 127).tobytes()


TURNS = {
    looks(ImageOps.exif_transpose(Image.open(io.BytesIO(encoded(PICTURE, exif=exif(n)))))): n for n in ORIENTATIONS
}


def turns_on_screen(page, files):
    """The orientation that each is shown in, read from one screenshot of them all."""
    corners = [(CELL * (number % 16), CELL * (number // 16)) for number in range(len(files))]
    page.set_viewport_size({"width": 16 * CELL, "height": corners[-1][1] + CELL})
    page.set_content(
        "".join(
            f'<img style="position:absolute;left:{x}px;top:{y}px" src="data:image/png;base64,{encoding.decode()}">'
            for (x, y), encoding in zip(corners, map(base64.b64encode, files), strict=True)
        )
    )
    sizes = page.evaluate("[...document.images].map((image) => [image.naturalWidth, image.naturalHeight])")
    screen = Image.open(io.BytesIO(page.screenshot()))
    return [TURNS[looks(screen.crop((x, y, x + w, y + h)))] for (x, y), (w, h) in zip(corners, sizes, strict=True)]


@needs_chromium
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_we_turn_every_image_as_the_browser_does(page):
    files = {(name, n): make(n) for name, make in SHOWN_BY_BROWSERS.items() for n in ORIENTATIONS}
    shown = dict(zip(files, turns_on_screen(page, files.values()), strict=True))
    assert [shown["jpeg, exif", n] for n in ORIENTATIONS] == list(ORIENTATIONS)
    assert {case: TURNS[looks(decode_image(data, 99))] for case, data in files.items()} == shown
    for case, data in files.items():
        size = PICTURE.size[::-1] if shown[case] >= 5 else PICTURE.size
        assert (upright_size(data), decode_with_size(data, 8)[1]) == ((*size, shown[case]), size), case


def deep_tiff(orientation):
    pixels = np.asarray(PICTURE).astype(np.uint16)
    tifffile.imwrite(file := io.BytesIO(), pixels, photometric="rgb", extratags=[(274, "H", 1, orientation)])
    return file.getvalue()


CONVERTED = {
    "tagged.tif": lambda n: encoded(PICTURE, "TIFF", exif=exif(n)),
    "packed.tif": lambda n: encoded(PICTURE, "TIFF", exif=exif(n), compression="tiff_lzw"),
    "deep.tif": deep_tiff,
    "xmp.tif": lambda n: encoded(PICTURE, "TIFF", tiffinfo={700: xmp(n)}),
    "really a jpeg.heic": SHOWN_BY_BROWSERS["jpeg, exif"],
    "really a png.tif": SHOWN_BY_BROWSERS["png, xmp"],
}


@needs_chromium
def test_the_preview_of_a_converted_image_is_turned_as_we_turn_the_image(page, tmp_path):
    files = {f"{n} {name}": make(n) for name, make in CONVERTED.items() for n in ORIENTATIONS}
    (tmp_path / "images").mkdir()
    for name, data in files.items():
        (tmp_path / "images" / name).write_bytes(data)
        Home(tmp_path).address(name)
    previews = [Path(tmp_path, "previews", f"{name}.jpg").read_bytes() for name in files]
    assert turns_on_screen(page, previews) == [TURNS[looks(decode_image(data, 99))] for data in files.values()]


@pytest.mark.parametrize("name", ["tagged.tif", "packed.tif", "deep.tif"])
def test_a_tiff_is_turned_once_by_its_tag(name):
    for n in ORIENTATIONS:
        image = decode_image(data := CONVERTED[name](n), 99)
        assert (TURNS[looks(image)], upright_size(data)[:2]) == (n, image.size)
