import pytest

from rsel_backend.kinds.registry import read_kind
from tests.support.real_studio import NESTED

IMAGE = '<Image name="i" value="$url"/>'
CHOICES = '<Choices name="c" toName="i"><Choice value="Cat" alias="cat"/><Choice value="dog"/></Choices>'


def test_names_and_aliases_come_from_the_config():
    kind = read_kind(f'<View><Image name="other" value="$x"/>{IMAGE}{CHOICES}<TextArea name="t" toName="i"/></View>')
    assert (kind.control.data_key, kind.classes) == ("url", ["cat", "dog"])
    assert kind.write(kind.from_text("cat")) == [
        {"from_name": "c", "to_name": "i", "type": "choices", "value": {"choices": ["cat"]}}
    ]


def test_a_taxonomys_class_is_its_whole_path():
    kind = read_kind(
        f'<View>{IMAGE}<Taxonomy name="t" toName="i"><Choice value="a"><Choice value="b"/></Choice></Taxonomy></View>'
    )
    assert kind.from_text("a > b").path == ("a", "b")
    assert kind.write(kind.from_text("a > b"))[0]["value"] == {"taxonomy": [["a", "b"]]}


def test_one_of_several_controls_can_be_named():
    second = CHOICES.replace('name="c"', 'name="d"')
    xml = f"<View>{IMAGE}{CHOICES}{second}</View>"
    with pytest.raises(ValueError, match=r'<Choices name="c"> and <Choices name="d">.*--control'):
        read_kind(xml)
    assert read_kind(xml, "d").control.name == "d"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (IMAGE, "has no control"),
        (IMAGE + '<BrushLabels name="b" toName="i"/>', '<BrushLabels name="b"> is not supported'),
        (IMAGE + CHOICES.replace("<Choices", '<Choices choice="multiple"'), '<Choices name="c"> allows several'),
        (IMAGE + CHOICES.replace("<Choices", '<Choices perRegion="true"'), "labels regions"),
        (IMAGE + '<Choices name="c" toName="i" value="$options"/>', "lists no classes"),
        ('<Text name="i" value="$text"/>' + CHOICES, 'labels <Text name="i">'),
        ('<Image name="i" valueList="$urls"/>' + CHOICES, "shows several images"),
        (IMAGE + '<TimelineLabels name="c" toName="i"><Label value="a"/></TimelineLabels>', "at a tag <Video>"),
        (
            IMAGE + '<Taxonomy name="c" toName="i"><Choice value="a"><Choice value="b"/></Choice>'
            '<Choice value="a > b"/></Taxonomy>',
            "2 classes that would be exported as 'a > b'",
        ),
        ("<Image", "not valid XML"),
    ],
)
def test_a_refusal_names_the_tag(body, message):
    with pytest.raises(ValueError, match=message):
        read_kind(f"<View>{body}</View>")


def test_a_misspelt_control_gets_the_names_that_exist():
    with pytest.raises(ValueError, match='only <Choices name="c">'):
        read_kind(f"<View>{IMAGE}{CHOICES}</View>", "k")


def test_several_images_in_a_task_get_the_true_reason():
    with pytest.raises(ValueError, match="shows several images"):
        read_kind(f"<View>{IMAGE.replace('value', 'valueList')}{CHOICES}</View>")


@pytest.mark.parametrize(
    ("ticked", "label"),
    [
        ([["animal", "cat"]], "animal > cat"),
        ([["plant"], ["plant", "fern"]], "plant > fern"),
        ([["animal"], ["animal", "cat"], ["animal", "dog"]], None),
        ([["None of these"]], ""),
    ],
)
def test_nested_choices_are_paths_to_a_leaf(ticked, label):
    kind = read_kind(NESTED)
    answer = kind.read(kind.control.items([{"choices": ticked}]))
    assert (answer and kind.to_text(answer)) == label
    assert list(kind.classes) == ["animal > cat", "animal > dog", "plant > fern"]
