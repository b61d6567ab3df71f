import logging

import pytest

from rsel_backend.formats.folder_classes import read_layout
from rsel_backend.formats.safe_names import folder_names
from rsel_backend.media.folders import find_images


def test_what_a_nas_or_a_system_adds_is_passed_over_and_counted(tmp_path, caplog):
    clutter = ["@eaDir/a.jpg/THUMB.jpg", "b/#recycle/1.jpg", "$Recycle.Bin/S-1/2.png", "b/.@__thumb/3.jpg", "._a.jpg"]
    for path in [*clutter, "a.jpg", "b/#1/@home.jpg", ".DS_Store"]:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).touch()
    with caplog.at_level(logging.INFO):
        assert find_images(tmp_path) == ["a.jpg", "b/#1/@home.jpg"]
    assert "Passed over 5 images" in caplog.text


@pytest.mark.parametrize(
    ("folders", "classes", "ambiguous"),
    [
        ("a b .", "a b -", False),
        ("set/a set/b/images", "a b", False),
        ("train bus car", "train bus car", False),
        ("a b unlabeled", "a b -", False),
        ("a/train a/test b/train b/test", "a a b b", False),
        ("train/a train/b val/a unlabeled extra", "a b a - -", True),
        ("train/a/images train/b/images val/images", "a b -", True),
        ("seg_train/seg_train/a seg_train/seg_train/b seg_test/seg_test/a seg_pred/seg_pred", "a b a -", True),
        ("train/images/a train/images/b test/images/b", "a b b", True),
        ("train/bus train/train test/bus test/train", "bus train bus train", True),
        ("lernen/a lernen/b lernen/c pruefen/a pruefen/b", "a b c a b", True),
        ("lernen/a lernen/b lernen/c pruefen", "a b c -", True),
        ("a/day1 a/day2 b", "a a b", True),
        ("a/2023 a/2024 a/2025 b/2023 b/2024", "a a a b b", False),
        ("day1/a day1/b day2/a day2/b day3/a", "a b a b a", True),
        ("train/images val/images", "- -", True),
        ("Train2017 Val2017", "- -", True),
        ("a/day a/night b/day b/night c/day", "a a b b c", True),
        ("fruit/apple fruit/pear roots/beet", "fruit fruit roots", True),
    ],
)
def test_which_folders_are_classes(folders, classes, ambiguous):
    layout = read_layout([f"{folder}/1.jpg" for folder in folders.split()])
    assert " ".join(layout.labels.get(row, "-") for row in range(len(folders.split()))) == classes
    assert layout.ambiguous == ambiguous


@pytest.mark.parametrize("name", ["बिल्ली", "สุนัขตัวใหญ่", "பூனை", "\u0645\u06cc\u200c\u0631\u0648\u0645", "猫"])
def test_a_class_keeps_its_spelling_as_a_folder(name):
    assert folder_names([name, "a/b"]) == {name: name, "a/b": "a_b"}
