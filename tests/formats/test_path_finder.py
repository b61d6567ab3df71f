"""Names as tools rewrite them, for tables, exports and box files alike."""

from base64 import urlsafe_b64encode
from pathlib import Path

import pytest

from rsel_backend.errors import InputError
from rsel_backend.formats.path_finder import Name, NoSuchImage, PathFinder

HASH = "0123456789abcdef" * 2
OURS = ["plain.jpg", "cats/two words (1).png", "café.jpg", "00042.jpg", "1.2.840.jpg"]
CLOUD = urlsafe_b64encode(b"s3://bucket/cats/two words (1).png").decode()


def match(ours, *written, folder=None, addresses=(), **options):
    finder = PathFinder(ours, folder, Path("nowhere"), addresses)
    found = finder.match([[Name(each)] for each in written], **options).found
    return [each if isinstance(each, int) else type(each) for each in found]


@pytest.mark.parametrize("any_folder", [False, True])
@pytest.mark.parametrize(
    ("written", "position"),
    [
        ("D:\\Set\\Cats\\Two Words (1).PNG", 1),
        ("two words (1)", 1),
        ("d8816c3f-two_words_1.png", 1),
        ("0123abcd__d8816c3f-two_words_1.png", 1),
        ("/data/upload/3/d8816c3f-two_words_1.png", 1),
        ("http://localhost:8080/studio/data/upload/3/d8816c3f-two_words_1.png", 1),
        ("/data/local-files/?d=set/cats/two%20words%20%281%29.png", 1),
        ("/data/local-files/?d=set%5Ccats%5Ctwo%20words%20(1).png", 1),
        ("https://example.com/o/cats%2Ftwo%20words%20(1).png?alt=media&name=plain.jpg", 1),
        ("https://example.com/cats/two+words+(1).png", 1),
        ("cats/two%20words%20(1).png", 1),
        (f"/tasks/7/resolve/?fileuri={CLOUD}", 1),
        (f"two-words-1-_png.rf.{HASH}.jpg", 1),
        (f"two-words-1-_png_jpg.rf.{HASH}.jpg", 1),
        (f"two-words-1-_png.rf.{HASH}", 1),
        ("cafe\u0301.jpg", 2),
        ("0a1b2c3d-cafe.jpg", 2),
        ("00042", 3),
        ("42", 3),
        ("42.0", 3),
        ("1.2.840", 4),
    ],
)
def test_a_rewritten_name_is_found_beside_a_plain_one(written, position, any_folder):
    assert match(OURS, "plain.jpg", written, any_folder=any_folder) == [0, position]


@pytest.mark.parametrize("ours", ["d8816c3f-two_words_1.png", "two_words_1.png", f"two-words-1-_png.rf.{HASH}.jpg"])
def test_the_images_may_be_the_ones_that_were_renamed(ours):
    assert match(["plain.jpg", ours], "plain.jpg", "two words (1).png") == [0, 1]


@pytest.mark.parametrize(
    ("ours", "written"),
    [
        (["a.jpg", "a.png"], "a"),
        (["x/a.jpg", "y/a.jpg"], "a"),
        (["01.jpg", "001.jpg"], "1"),
        (["a b.jpg", "a_b.jpg"], "0a1b2c3d-a_b.jpg"),
        (["x/a.jpg", "y/a.jpg"], "/data/upload/1/0a1b2c3d-a.jpg"),
        ([f"a_jpg.rf.{HASH}.jpg", f"a_jpg.rf.{HASH[::-1]}.jpg"], "a.jpg"),
    ],
)
def test_a_name_that_fits_two_images_is_refused(ours, written):
    assert match(ours, written) == [InputError]


@pytest.mark.parametrize(
    ("ours", "written"),
    [
        ("20240101-a.jpg", "20240102-a.jpg"),
        ("a-1.jpg", "a_1.jpg"),
        ("test/a.jpg", "train/a.jpg"),
        (f"a_jpg.rf.{HASH}.jpg", f"a_jpg.rf.{HASH[::-1]}.jpg"),
    ],
)
def test_a_name_that_is_only_alike_is_of_another_image(ours, written):
    assert match([ours], written, any_folder=True) == [NoSuchImage]


def test_suffixes_and_folders_are_dropped_only_where_none_fits():
    assert match(["a.jpg", "b.jpg"], "a.tif", "b.tif") == [0, 1]
    assert match(["a.jpg", "b.jpg"], "a.jpg", "b.tif") == [0, NoSuchImage]
    assert match(["x/a.jpg", "x/b.jpg"], "y/a.jpg", "y/b.jpg", any_folder=True) == [0, 1]
    assert match(["x/a.jpg", "x/b.jpg"], "x/a.jpg", "y/b.jpg", any_folder=True) == [0, NoSuchImage]
    assert match(["x/a.jpg"], "y/a.jpg") == [NoSuchImage]


def test_the_other_names_of_a_file_rule_some_out(tmp_path):
    assert match(["a.jpg"], "0a1b2c3d-a.jpg", "a.jpg") == [NoSuchImage, 0]
    found = match(["1.jpg", "2.jpg"], "val/1.jpg", "train/1.jpg", "val/2.jpg", folder=tmp_path / "train/images")
    assert found == [NoSuchImage, 0, NoSuchImage]


def test_two_uploads_of_one_name_are_told_apart_by_their_addresses():
    addresses = ["/data/upload/1/0a1b2c3d-a.jpg", "/data/upload/1/ffffffff-a.jpg"]
    assert match(["a.jpg", "a.jpg"], addresses[1], "a.jpg", addresses=addresses) == [1, InputError]


def test_the_user_is_told_of_names_that_were_respelt():
    said = PathFinder(OURS, None, Path()).match([[Name("plain")], [Name("0a1b2c3d-café.jpg")]]).warning
    assert said.startswith("1 image had") and "'0a1b2c3d-café.jpg' for 'café.jpg'" in said
