"""Label configs for masks, and masks that are hard to keep."""

from dataclasses import replace
from html import escape

import numpy as np

from rsel_backend.kinds.registry import read_kind
from rsel_backend.labels.masks import Mask, MaskedObjects, masked

TOOLS = ("Polygon", "Brush", "Bitmask")
PROMPTS = '<KeyPoint name="click" toName="shot" smartOnly="true"/><Rectangle name="box" toName="shot" smart="true"/>'


def masks_config(classes, tool="Brush", *, pair=False, more=""):
    labels = "".join(f'<Label value="{escape(name)}"/>' for name in classes)
    tag, shape = ("Labels", f'<{tool} name="shape" toName="shot"/>') if pair else (f"{tool}Labels", "")
    control = f'<{tag} name="scene" toName="shot">{labels}</{tag}>'
    return f'<View>{control}{shape}{more}<Image name="shot" value="$photo"/></View>'


def middle_result(name):
    """The mask of `one_square`."""
    answer = MaskedObjects.of([masked(name, Mask.of(np.ones((32, 32), bool), (64, 64), (16, 16)))])
    return read_kind(masks_config([name])).form.write(answer)


def disc(size, x, y, radius):
    rows, columns = np.ogrid[: size[1], : size[0]]
    return (columns + 0.5 - x) ** 2 + (rows + 0.5 - y) ** 2 < radius**2


def awkward(size=(200, 150)):
    """A ring, two parts, a thin line, one pixel in the last corner, and a band from edge to edge."""
    line, corner, band = np.zeros((3, size[1], size[0]), bool)
    line[np.arange(90, 130), np.arange(10, 130, 3)[:, None].T + np.arange(3)[:, None]] = True
    corner[-1, -1], band[:6] = True, True
    ring, parts = disc(size, 50, 50, 30) & ~disc(size, 55, 50, 12), disc(size, 130, 40, 15) | disc(size, 170, 90, 9)
    shapes = zip(["red", "green"] * 3, (ring, parts, line, corner, band), strict=False)
    return replace(MaskedObjects.of(masked(name, Mask.of(pixels)) for name, pixels in shapes), size=size)
