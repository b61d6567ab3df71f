import pytest

from rsel_backend.jobs.prompts import words_for
from rsel_backend.kinds.registry import read_kind


@pytest.mark.parametrize("name", ["00014", "type B", "Class_3", "C", "label-07", "x > 2", "A1", "", "{}"])
def test_a_name_that_says_nothing_needs_a_description(name):
    assert (words_for(name), words_for(name, " a stop sign ")) == (None, "a stop sign")


def test_names_are_read_as_people_write_them():
    names = ["LivingRoom", "Red-Bell_Pepper", "bird > gull", "猫", "cat", "type B screw"]
    assert list(map(words_for, names)) == ["Living Room", "Red Bell Pepper", "gull, bird", "猫", "cat", "type B screw"]


@pytest.mark.parametrize(
    ("tag", "words"),
    [("Choices", {"1": "bird", "g": "gull, on a pier"}), ("Taxonomy", {"1": "bird", "1 > g": "gull, bird, on a pier"})],
)
def test_a_config_gives_what_annotators_read_and_its_hints(tag, words):
    choices = '<Choice value="bird" alias="1"><Choice value="gull" alias="g" hint="on a pier"/></Choice>'
    control = f'<{tag} name="c" toName="i">{choices}<Choice value="None of these"/></{tag}>'
    assert read_kind(f'<View><Image name="i" value="$i"/>{control}</View>').words == words
