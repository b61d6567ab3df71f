from collections import Counter

import numpy as np
import pytest

from rsel_backend.copies.related import video_of
from rsel_backend.core.splitting import SplitGroup, deal


def singles(names, start=0, **fields):
    return [SplitGroup(bytes(str(start + at), "ascii"), [{name}], [{name}], **fields) for at, name in enumerate(names)]


@pytest.mark.parametrize("seed", range(15))
def test_each_class_has_its_shares_whatever_the_order(seed):
    rng = np.random.default_rng(seed)
    names = np.repeat(list("abcdefgh"), rng.integers(3, 80, 8)).tolist()
    splits = deal(groups := singles(names), (80, 10, 10), seed)
    held = Counter(zip(names, splits, strict=True))
    for name, n in Counter(names).items():
        assert all(1 <= held[name, split] <= max(1, 0.1 * n + 1) > 0.1 * n - 1 < held[name, split] for split in (1, 2))
        assert held[name, 0]
    order = rng.permutation(len(groups))
    assert deal([groups[at] for at in order], (80, 10, 10), seed) == [splits[at] for at in order]
    assert deal(groups, (80, 10, 10), seed + 1) != splits


@pytest.mark.parametrize("seed", range(10))
def test_splits_stay_and_shares_hold_as_items_come(seed):
    rng, groups = np.random.default_rng(seed), []
    for step in range(12):
        groups += singles(rng.choice(list("abc"), 25).tolist(), 25 * step)
        splits = deal(groups, (70, 30, 0), seed)
        assert all(each.splits in ((), {split}) for each, split in zip(groups, splits, strict=True))
        groups = [each._replace(splits={split}) for each, split in zip(groups, splits, strict=True)]
    assert 2 not in splits and abs(splits.count(1) - 90) <= 3


def test_what_must_train_and_what_is_best_to_test_on():
    guessed = [each._replace(testable=[]) for each in singles("a" * 50)]
    bridged = [SplitGroup(b"both", [{"a"}] * 2, [{"a"}] * 2, {1, 2})]
    splits = deal([*guessed, *bridged, *singles("a" * 28, 100), *singles("a" * 20, 200, is_sampled=True)], (8, 1, 1), 0)
    assert set(splits[:79]) == {0} and Counter(splits[79:]) == {1: 10, 2: 10}


@pytest.mark.parametrize(
    ("first", "same", "other"),
    [
        ("a/walk_frame_0001.jpg", "a/walk_frame_0950.jpg", "a/run_frame_0001.jpg"),
        ("walk/Frame12.png", "walk/frame13.png", "run/frame12.png"),
        ("walk.MP4/1.jpg", "walk.MP4/2.jpg", "run.mp4/1.jpg"),
        ("walk_mp4-1_jpg.rf.0123456789abcdef.jpg", "walk_mp4-20_jpg.rf.f123456789abcdef.jpg", "run_mp4-1_jpg.jpg"),
        ("a_jpg.rf.0123456789abcdef.jpg", "a_jpg.rf.f123456789abcdef.jpg", "b_jpg.rf.0123456789abcdef.jpg"),
        ("walk_frames/1.jpg", "walk_frames/2.jpg", "run_frames/1.jpg"),
        ("walk/001-2.5s.jpg", "walk/002-14.0s.jpg", "run/001-2.5s.jpg"),
    ],
)
def test_frames_are_known_by_their_names(first, same, other):
    assert None is not video_of(first) == video_of(same) != video_of(other)


@pytest.mark.parametrize("path", ["cat/IMG_0001.jpg", "the_movie_1.jpg", "mainframe12.jpg", "picture frame/7.jpg"])
def test_other_numbered_files_are_no_frames(path):
    assert video_of(path) is None
