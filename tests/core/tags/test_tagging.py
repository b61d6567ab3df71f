import random

import pytest

from rsel_backend.labels.tags import TagSet


def test_any_names_come_back_from_text():
    rng, pieces = random.Random(0), ["a", "b", ";", "\\", "?", " ", "(none)", "(None)", "(", "\t", "猫"]
    for _ in range(3_000):
        names = sorted({"".join(rng.choices(pieces, k=rng.randint(1, 4))) for _ in range(rng.randint(0, 5))})
        n_ticked = rng.randint(0, len(names))
        tagging = TagSet(frozenset(names[:n_ticked]), frozenset(names[n_ticked:]))
        assert TagSet.from_text(tagging.text) == tagging


@pytest.mark.parametrize(
    ("text", "ticked"),
    [(" dog ;cat;;dog; ", {"cat", "dog"}), ("(NONE)", set()), (r"a\;b", {"a;b"}), (r"C:\data;x", {r"C:\data", "x"})],
)
def test_text_as_people_type_it(text, ticked):
    assert TagSet.from_text(text) == TagSet(frozenset(ticked))
