"""Shapes on an image of 200 x 100, and files that hold them."""

import io

import numpy as np
from PIL import Image
from pycocotools import mask as coco

from rsel_backend.labels.masks import Mask, MaskedObjects, masked

_Y, _X = np.mgrid[:100, :200] + 0.5


def disc(x, y, radius):
    return np.hypot(_X - x, _Y - y) < radius


DISC, RING, EMPTY = disc(40, 40, 25), disc(130, 50, 30) & ~disc(130, 50, 12), disc(0, 0, 0)


def objects(**pixels):
    """Each class has an array, or a list of them."""
    lists = {name: own if isinstance(own, list) else [own] for name, own in pixels.items()}
    return MaskedObjects.of(masked(name, Mask.of(each)) for name, own in lists.items() for each in own)


def rle(pixels):
    found = coco.encode(np.asfortranarray(pixels, np.uint8))
    return found | {"counts": found["counts"].decode()}


def picture(values, form="PNG", palette=None, dtype=np.uint8, **options):
    image = values if isinstance(values, Image.Image) else Image.fromarray(np.asarray(values, dtype))
    if palette:
        image.putpalette(palette)
    image.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def overlaps(found, expected):
    """The IoU of each expected object with the nearest of its class. There must be as many of each class."""
    assert found.labels == expected.labels
    return (expected.ious(found.instances) * np.equal.outer(expected.labels, found.labels)).max(axis=1)
