import os

import numpy as np
import pytest
from PIL import Image

from rsel_backend.detection.examples import AUGMENTATIONS, Example
from rsel_backend.detection.graph import mean_within
from rsel_backend.detection.network import targets_of
from rsel_backend.detection.training import box_means, discriminant, turned
from rsel_backend.encoders.graphs.graph_check import session_for
from rsel_backend.encoders.graphs.onnx_graph import graph_input, op
from rsel_backend.encoders.pretrained import patches
from rsel_backend.encoders.pretrained.patch_store import PatchStore
from rsel_backend.encoders.pretrained.patches import PatchEncoder, PatchMap, grid_for
from rsel_backend.media.close_up import close_up
from rsel_backend.media.decoding import decode_image, decode_with_size, upright_size
from tests.support.boxed import painted, see_colours
from tests.support.data import encoded
from tests.support.models import tiny_dinov2

RECT = (0.125, 0.25, 0.375, 0.625)


def test_the_graph_and_torch_give_the_same_patches(tmp_path, monkeypatch):
    tiny_dinov2(tmp_path)
    encoder, image = PatchEncoder(str(tmp_path)), painted([("red", *RECT)], 0, (700, 400))
    fast = encoder.encode(image, 1_024).features
    monkeypatch.setattr(PatchEncoder, "_on_cpu", False)
    assert fast.shape == (16, 31, 96)
    assert np.abs(fast - encoder.encode(image, 1_024).features).mean() < 0.03


def test_tiles_join_into_the_whole_image(monkeypatch):
    see_colours(monkeypatch)
    monkeypatch.setattr(patches, "TILES_PER_BATCH", 5)
    pixels = np.random.default_rng(0).integers(0, 255, (2 * 40, 2 * 53, 3), np.uint8)
    found = PatchEncoder("any").encode(Image.fromarray(pixels), 4_096).features
    assert np.allclose(found[..., :3], pixels.reshape(40, 2, 53, 2, 3).mean(axis=(1, 3)) / 64, atol=0.01)


@pytest.mark.parametrize(
    ("size", "grid"),
    [((640, 640), (46, 46)), ((9, 9), (16, 16)), ((50_000, 10), (256, 16)), ((4_000, 3_000), (74, 55))],
)
def test_an_image_gets_no_more_patches_than_it_has_detail_for(size, grid):
    assert grid_for(size, 4_096, 14) == grid


@pytest.mark.parametrize("turn", AUGMENTATIONS[1:])
def test_a_box_turns_with_its_image(turn):
    turned = painted([("red", *RECT)], 0, (80, 40)).transpose(turn.transpose)
    edges = turned.getchannel("R").point(lambda value: value > 100).getbbox()
    assert np.allclose(turn.apply(np.array([RECT])), np.divide(edges, turned.size * 2))


def test_each_object_has_one_weight_however_small_and_crowds_have_none():
    rects, crowd = np.array([(0.1, 0.1, 0.6, 0.9), (0.999, 0.999, 1, 1)]), np.array([(0.7, 0, 1, 0.5)])
    table = targets_of(Example(rects, np.array([0, 1]), crowd, np.zeros(2), None), 20, 30)
    assert [table[table[..., 3] == code, 1].sum() for code in (0, 1)] == pytest.approx([1, 1])
    y, x = np.unravel_index(table[..., 0].argmax(), table.shape[:2])
    assert np.allclose(np.tile([x / 2 + 0.25, y / 2 + 0.25], 2) + table[y, x, 4:] * (-1, -1, 1, 1), (3, 2, 18, 18))
    assert (table[:20, 42:, 2].max(), table[20:30, 42:, 2].min()) == (0, 1)


@pytest.mark.parametrize("augmentation", AUGMENTATIONS)
def test_a_turned_window_has_the_targets_of_the_turned_boxes(augmentation):
    def targets(rects):
        return targets_of(Example(rects, np.array([0, 1]), np.empty((0, 4)), np.zeros(2), None), 8, 8)

    rects, image = np.array([(0.11, 0.07, 0.52, 0.33), (0.63, 0.41, 0.77, 0.96)]), painted([], 0)
    mirrors = augmentation.mirrors[:: -1 if augmentation.swaps_axes else 1]
    _, pixels, found = turned(
        np.zeros((8, 8, 1)), np.asarray(image), targets(rects), [*mirrors, augmentation.swaps_axes]
    )
    assert np.array_equal(pixels, image if augmentation.transpose is None else image.transpose(augmentation.transpose))
    np.testing.assert_allclose(found, targets(augmentation.apply(rects)), atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_the_mean_within_a_box_is_that_of_fine_samples(seed):
    rng = np.random.default_rng(seed)
    planes, rects = rng.random((5, 7, 2)), np.sort(rng.random((9, 2, 2)), axis=1).reshape(-1, 4)
    in_graph = session_for(mean_within(graph_input("planes")[0], op("Identity", rects)))([planes.astype(np.float32)])
    np.testing.assert_allclose(in_graph, box_means(planes, rects), atol=1e-5)
    fine, (y, x) = planes.repeat(100, axis=0).repeat(100, axis=1), np.ogrid[0.5:500, 0.5:700]
    for rect, found in zip(rects * (700, 500, 700, 500), box_means(planes, rects), strict=True):
        middle, half = (rect[:2] + rect[2:]) / 2, np.maximum(0.4 * (rect[2:] - rect[:2]), 50)
        inside = (abs(x - middle[0]) < half[0]) & (abs(y - middle[1]) < half[1])
        assert np.allclose(found, fine[inside].mean(axis=0), atol=0.01)


@pytest.mark.parametrize("n", [1, 40])
def test_the_discriminant_names_a_rare_class_and_bears_one_with_no_box(n):
    classes = np.array([0] * n + [2])
    points = np.random.default_rng(0).normal(4 * np.eye(5)[classes], 0.3)
    directions, offsets = discriminant(points, classes, np.ones(n + 1), 3)
    logits = points @ directions + offsets
    assert np.array_equal(logits.argmax(axis=1), classes) and np.abs(logits).max() < 100


def test_the_store_keeps_what_was_used_last_and_drops_what_is_damaged(tmp_path):
    store, kept = PatchStore(tmp_path, 35_000), PatchMap.of(np.random.default_rng(0).random((10, 10, 80), "f"), (5, 5))
    for age, key in enumerate("abcde"):
        store.put(key, kept)
        os.utime(store._file(key), (age, age))
    assert np.array_equal(store.get("a").codes, kept.codes)
    store.trim()
    assert "".join(filter(store.has, "abcde")) == "ade"
    store._file("d").write_bytes(store._file("d").read_bytes()[:4_000])
    assert (store.get("d"), store.has("d")) == (None, False)


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("turn", [1, 3, 6, 8, 99])
def test_the_size_is_that_of_the_upright_image(form, turn):
    (exif := Image.Exif())[274] = turn
    data = encoded(Image.new("RGB", (30, 20)), form, exif=exif)
    assert upright_size(data)[:2] == decode_image(data, 999).size == decode_with_size(data, 5)[1]


@pytest.mark.parametrize("spot", [RECT, (0, 0, 1, 1), (1, 1, 1, 1), (0.9, 0.9, 0.1, 0.1)])
def test_a_close_up_of_any_spot(spot):
    shown = close_up(painted([("green", *RECT)], 0, (800, 400)), spot, 100)
    assert max(shown.size) == 100 and (spot != RECT or shown.getpixel((50, 50)) == (30, 200, 30))
