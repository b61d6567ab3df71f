"""A mask keeps only the rectangle around its pixels, and must behave as the whole array does."""

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco
from scipy import ndimage

from rsel_backend.core.polygons import as_one_ring
from rsel_backend.errors import InputError
from rsel_backend.labels.masks import Mask, MaskedObjects, masked


def blobs(seed, shape=(60, 80)):
    """Several parts, some with holes, and some cut by the image's edge."""
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1 + seed % 5)
    return field > np.quantile(field, 0.3 + 0.1 * (seed % 7))


def disc(x, y, radius, shape=(60, 80)):
    down, across = np.indices(shape)
    return np.hypot(across - x, down - y) <= radius


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


@pytest.mark.parametrize("seed", range(20))
def test_a_mask_is_its_pixels(seed):
    pixels, other = blobs(seed), disc(4 * seed, 30, 9)
    mask = Mask.of(pixels)
    assert np.array_equal(mask.pixels, pixels) and mask.area == pytest.approx(pixels.mean())
    assert Mask.intersections([mask], [Mask.of(other), mask])[0] == pytest.approx([(pixels & other).mean(), mask.area])
    assert np.array_equal(mask.moved(-0.1, 0.25).pixels, ndimage.shift(pixels, (15, -8), order=0))
    larger = Image.fromarray(pixels).resize((240, 300), Image.Resampling.NEAREST)
    assert np.array_equal(mask.resized((240, 300)).pixels, larger)
    assert mask.resized((240, 300)).resized((80, 60)) == mask


@pytest.mark.parametrize("seed", range(20))
def test_polygons_are_filled_as_pycocotools_fills_them(seed):
    polygons = list(np.random.default_rng(seed).uniform(0, 90, (2, 5, 2)))
    expected = coco.decode(coco.merge(coco.frPyObjects([each.ravel().tolist() for each in polygons], 60, 80)))
    assert np.array_equal(Mask.of_polygons(polygons, (80, 60)).pixels, expected)


@pytest.mark.parametrize("seed", range(20))
def test_one_ring_keeps_holes_and_parts(seed):
    pixels = blobs(seed)
    assert iou(Mask.of_polygons([as_one_ring(Mask.of(pixels).rings)], (80, 60)).pixels, pixels) > 0.88


@pytest.mark.parametrize(("radius", "most_points"), [(4, 16), (10, 20), (100, 24)])
def test_a_round_outline_has_few_points(radius, most_points):
    pixels = disc(120, 120, radius, (240, 240))
    [ring] = Mask.of(pixels).rings
    assert len(ring) <= most_points and iou(Mask.of_polygons([ring], (240, 240)).pixels, pixels) > 0.93


def test_a_line_of_one_pixel_outlasts_its_outline():
    pixels = np.eye(60, 80, dtype=bool)
    pixels[5, 20:70] = True
    assert np.array_equal(Mask.of_polygons(Mask.of(pixels).rings, (80, 60)).pixels, pixels)


def test_two_outlines_merge_into_one_between_them():
    inner, outer = disc(40, 30, 10), disc(40, 30, 20)
    assert iou(Mask.merge([Mask.of(inner), Mask.of(outer)]).pixels, disc(40, 30, 15)) > 0.93
    assert Mask.merge([Mask.of(inner), Mask.of(outer), Mask.of(outer)]) == Mask.of(outer)
    assert Mask.merge([Mask.of(disc(10, 10, 3)), Mask.of(disc(50, 50, 3))]) is None


def test_large_outlines_merge_as_small_ones_do():
    inner, middle, outer = (disc(500, 450, radius, (900, 1000)) for radius in (300, 350, 400))
    assert iou(Mask.merge([Mask.of(inner), Mask.of(outer)]).pixels, middle) > 0.99


def test_an_answer_is_stored_as_text_and_given_back_to_python():
    answer = MaskedObjects.from_python([("a", blobs(1), 0.5), ("b", blobs(2).astype(np.uint8))], "x", lambda: (80, 60))
    [(label, pixels, score), second] = MaskedObjects.parse(answer.text).to_python()
    assert (label, score, second.label, second.area) == ("a", 0.5, "b", blobs(2).sum())
    assert np.array_equal(pixels, blobs(1))
    assert MaskedObjects.from_text("nonsense") == MaskedObjects.of([masked("", Mask.of(np.ones((1, 1))))])


@pytest.mark.parametrize(
    "stored", ['0, 0, 2, 2, 4, 4, "05"', '0, 0, 2, 2, 4, 4, "4"', '0, 0, 5, 1, 4, 4, "05"', "0, 0"]
)
def test_damaged_text_is_no_mask(stored):
    with pytest.raises(ValueError, match=r"no mask|values to unpack"):
        MaskedObjects.parse(f'[["a", {stored}]]')


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (("a", np.ones((80, 60), bool)), r"has the shape \(80, 60\)"),
        (("a", np.full((60, 80), 0.3)), "values other than true and false"),
        (("a", np.zeros((60, 80), bool)), "no pixel set"),
        (("a", 1, 2, 30, 40), "in place of such a pair"),
    ],
)
def test_a_wrong_mask_from_python_is_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        MaskedObjects.from_python([given], "row 3", lambda: (80, 60))


def test_many_holes_are_joined_into_one_ring_with_two_more_points_each():
    cell = np.ones((10, 10), bool)
    cell[3:7, 3:7] = False
    rings = Mask.of(pixels := np.tile(cell, (15, 15))).rings
    ring = as_one_ring(rings)
    assert len(ring) == sum(map(len, rings)) + 2 * 225
    assert Mask.of_polygons([ring], (150, 150)).pixels[5::10, 5::10].sum() == 0
    assert iou(Mask.of_polygons([ring], (150, 150)).pixels, pixels) > 0.9
