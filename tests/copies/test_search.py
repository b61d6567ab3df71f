import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from sklearn.datasets import load_sample_image

from rsel_backend.copies.search import CopySearch
from rsel_backend.copies.sharing import sharing_of
from rsel_backend.encoders.cache import FeatureCache, digest
from rsel_backend.errors import UnreadableImage
from tests.support.data import encoded, near_copy, scenery

PHOTO = Image.fromarray(load_sample_image("china.jpg"))


def groups(files):
    return CopySearch(FeatureCache(None)).find(dict(enumerate(map(digest, files))), files.__getitem__)


def board(*specks):
    image = Image.new("L", (640, 640), "white")
    draw = ImageDraw.Draw(image)
    for x in range(40, 640, 90):
        draw.line([(x, 0), (x, x), (640, x)], "black", 24)
    for x, y in specks:
        draw.ellipse((x, y, x + 11, y + 11), "black")
    return encoded(image, "JPEG")


def test_a_group_larger_than_its_neighbour_lists_is_found_whole():
    files = [near_copy(PHOTO, seed) for seed in range(30)] + [encoded(scenery(seed)) for seed in range(12)]
    assert groups([*files, files[-1], near_copy(scenery(3), 0)]) == [list(range(30)), [33, 43], [41, 42]]


def test_a_burst_is_one_picture():
    later = ImageEnhance.Brightness(PHOTO.rotate(1.5, Image.Resampling.BICUBIC)).enhance(0.9).crop((15, 12, 630, 415))
    assert groups([encoded(PHOTO), encoded(later, "JPEG")]) == [[0, 1]]


@pytest.mark.parametrize(
    "other",
    [ImageOps.mirror(PHOTO), PHOTO.convert("L"), PHOTO.crop((0, 0, 400, 300)), ImageOps.invert(PHOTO)],
    ids=["mirrored", "grey", "a part", "negative"],
)
def test_another_picture_is_no_copy(other):
    assert groups([encoded(PHOTO), encoded(other)]) == []


def test_boards_that_differ_by_a_speck_are_no_copies():
    assert groups([board(), board((80, 80)), board((170, 170)), near_copy(board(), 1)]) == [[0, 3]]


def test_blank_tiny_and_unreadable_images_harm_nothing():
    blanks = [encoded(Image.new("RGB", size, shade)) for size in [(1, 1), (3, 900), (200, 200)] for shade in (0, 9)]
    assert groups([*blanks, b"junk"]) == []

    def gone(_):
        raise UnreadableImage("gone")

    assert CopySearch(FeatureCache(None)).find({1: b"a", 2: b"b", 3: b"a"}, gone) == [[1, 3]]


@pytest.mark.parametrize(
    ("answers", "expected"),
    [({}, {2: 1, 3: 1}), ({2: "a"}, {1: 2, 3: 2}), ({2: "a", 3: "a"}, {1: 2, 3: 2}), ({1: "a", 3: "b"}, {})],
)
def test_a_labelled_image_stands_for_its_group_unless_people_disagree(answers, expected):
    assert sharing_of([[1, 2, 3]], dict.fromkeys([1, 2, 3], b"one file"), answers).originals == expected
