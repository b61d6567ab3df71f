import pytest

from rsel_backend.kinds.registry import left_alone, read_kind
from tests.support.real_studio import NESTED

IMAGE = '<Image name="i" value="$url"/>'
CHOICES = '<Choices name="c" toName="i"><Choice value="Cat" alias="cat"/><Choice value="dog"/></Choices>'


def test_names_and_aliases_come_from_the_config():
    kind = read_kind(f'<View><Image name="other" value="$x"/>{IMAGE}{CHOICES}<TextArea name="t" toName="i"/></View>')
    assert (kind.form.control.data_key, kind.classes) == ("url", ["cat", "dog"])
    assert kind.form.write(kind.form.answer.from_text("cat")) == [
        {"from_name": "c", "to_name": "i", "type": "choices", "value": {"choices": ["cat"]}}
    ]


def test_a_taxonomys_class_is_its_whole_path():
    kind = read_kind(
        f'<View>{IMAGE}<Taxonomy name="t" toName="i"><Choice value="a"><Choice value="b"/></Choice></Taxonomy></View>'
    )
    assert kind.form.listed["a > b"].stored == ("a", "b")
    assert kind.form.write(kind.form.answer.from_text("a > b"))[0]["value"] == {"taxonomy": [["a", "b"]]}


def test_several_controls_are_served_together_unless_some_are_named():
    second, third = (CHOICES.replace('name="c"', f'name="{name}"') for name in "de")
    xml = f"<View>{IMAGE}{CHOICES}{second}{third}</View>"
    assert (read_kind(xml).name, len(read_kind(xml).classes)) == ("tags", 6)
    assert (read_kind(xml, "d").name, read_kind(xml, "d").form.control.name) == ("classes", "d")
    assert read_kind(xml, "c, e").classes == ["c: cat", "c: dog", "e: cat", "e: dog"]


def test_controls_of_two_images_need_a_choice():
    other = (IMAGE + CHOICES).replace('"i"', '"j"').replace('"c"', '"d"')
    with pytest.raises(ValueError, match=r'<Choices name="c"> and <Choices name="d">.*--control'):
        read_kind(f"<View>{IMAGE}{CHOICES}{other}</View>")


def test_a_project_keeps_the_kind_that_it_has_been_served_as():
    xml = f'<View>{IMAGE}{CHOICES}<Rating name="r" toName="i"/></View>'
    assert [read_kind(xml).name, read_kind(xml, wanted="tags", usual="classes").name] == ["tags", "tags"]
    assert (kind := read_kind(xml, usual="classes")).name == "classes"
    assert "--kind tags" in left_alone(xml, kind)[0]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (IMAGE, "has no control"),
        (IMAGE + '<EllipseLabels name="b" toName="i"/>', '<EllipseLabels name="b"> is not supported'),
        (IMAGE.replace("Image", "Video") + CHOICES.replace("<Choices", '<Choices choice="multiple"'), "allows several"),
        (IMAGE + '<Rating name="r" toName="i" maxRating="many"/>', "give a whole number"),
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
    answer = kind.form.read(kind.form.control.items([{"choices": ticked}]))
    assert (answer and answer.text) == label
    assert list(kind.classes) == ["animal > cat", "animal > dog", "plant > fern"]
