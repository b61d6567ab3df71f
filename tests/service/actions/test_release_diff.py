"""How the images of two releases are paired."""

import random
from collections import Counter

import pytest

from rsel_backend.labels.answer import OneClass
from rsel_backend.service.actions.release_diff import diff
from rsel_backend.service.state.snapshot import Entry


def entry(task, path, content, label="cat", split="train"):
    return Entry(task, f"s3://bucket/{path}", OneClass(label), "person", 1.0, path, split=split, content=content)


def sizes(found):
    return {name: len(changes) for name, changes in found._asdict().items() if changes}


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (entry(1, "a", "x"), {}),
        (entry(2, "a", "x"), {}),  # The task was made again.
        (entry(2, "b", "x", "dog", "test"), {"relabelled": 1, "moved": 1, "renamed": 1}),
        (entry(1, "a", "y"), {"modified": 1}),
        (entry(1, "a", ""), {}),  # Its file could not be read this time.
        (entry(1, "b", "y"), {"added": 1, "removed": 1}),
        (entry(2, "a", "y"), {"added": 1, "removed": 1}),
    ],
)
def test_one_image(after, expected):
    assert sizes(diff([entry(1, "a", "x")], [after])) == expected


def test_images_with_no_hash_are_not_taken_for_each_other():
    assert sizes(diff([entry(1, "a", "")], [entry(2, "b", "")])) == {"added": 1, "removed": 1}


def test_identical_files_keep_their_own_labels():
    before = [entry(1, "a", "x", "cat"), entry(2, "b", "x", "dog")]
    assert sizes(diff(before, [entry(3, "b", "x", "dog"), entry(4, "a", "x", "cat")])) == {}
    assert diff(before, before[1:]).removed == [(before[0], None)]


@pytest.mark.parametrize("seed", range(20))
def test_what_is_added_and_removed_is_the_difference_of_the_contents(seed):
    rng = random.Random(seed)
    before = [entry(task, f"old {task}", rng.choice("abcdefgh")) for task in range(12)]
    after = rng.sample(before, 6) + [entry(task, f"new {task}", rng.choice("efghijk")) for task in range(20, 28)]
    old, new = (Counter(each.content for each in side) for side in (before, after))
    found = diff(before, after)
    assert Counter(each.entry.content for each in found.added) == new - old
    assert Counter(each.entry.content for each in found.removed) == old - new
