from pathlib import Path
from xml.etree import ElementTree

import pytest

from rsel_backend.errors import InputError
from rsel_backend.kinds.registry import read_kind
from rsel_backend.studio.config_writing import new_config, with_classes
from tests.support.real_studio import config


def keys(xml):
    return {each.get("value"): each.get("hotkey") for each in ElementTree.fromstring(xml).iter("Choice")}


def test_digits_are_their_own_keys_among_any_classes():
    assert keys(new_config(["x", "1", "0", "10"])) == {"x": "2", "1": "1", "0": "0", "10": "3", "None of these": "n"}


def test_keys_stay_put_as_classes_are_added():
    xml = new_config(["a", "b"])
    for number in range(110):
        before, xml = keys(xml), with_classes(xml, "label", [f"class {number}"], ours=True)
        assert before.items() < keys(xml).items()
    assert (len(set(keys(xml).values()) - {None}), list(keys(xml))[-1], xml.count("<Filter")) == (
        113,
        "None of these",
        1,
    )
    assert with_classes(xml, "label", ["a"], ours=True) == xml


def test_the_keys_that_the_editor_gave_stay_put_in_every_control():
    other = '<Choices name="other" toName="shot"><Choice value="x"/></Choices></View>'
    xml = with_classes(config(["a", "None of these"]).replace("</View>", other), "scene", ["b"])
    assert keys(xml) == {"a": "1", "b": "4", "None of these": "2", "x": None}
    assert "required" not in xml


def test_none_of_our_configs_takes_an_empty_answer():
    files = (Path(__file__).parents[2] / "label_studio_config").glob("*.xml")
    ours = [file.read_text() for file in files if "timeline" not in file.name]
    kinds = map(read_kind, [*ours, new_config(["a", "b"]), new_config(["a"], "multiple")])
    # An image with no objects is an answer.
    optional = [kind.name for kind in kinds if not any(control.required for control in kind.form.controls)]
    assert sorted(optional) == ["boxes", "masks"]


def test_class_names_stay_text():
    names = ["<img src=x onerror=alert(1)>", "=1+1", 'a"b&c', "猫"]
    assert list(read_kind(with_classes(new_config(names[:3]), "label", names[2:])).classes) == names
    with pytest.raises(ValueError, match=r"remove its \$ sign"):
        new_config(["$image"])


def test_a_rating_takes_no_choices():
    xml = '<View><Image name="i" value="$image"/><Rating name="stars" toName="i"/></View>'
    assert with_classes(xml, "stars", ["1", "5"], ours=True) == xml
    with pytest.raises(InputError, match="is a rating, so it cannot take 'cat'"):
        with_classes(xml, "stars", ["1", "cat"])
