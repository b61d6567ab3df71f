import itertools
from pathlib import Path

import pytest

from rsel_backend.kinds.learner import Method
from rsel_backend.kinds.registry import read_kind
from rsel_backend.kinds.tags.estimator import as_asked
from tests.support.real_studio import result, tags_config

CONFIGS = Path(__file__).parents[2] / "label_studio_config"
PLAIN = read_kind(tags_config("abc"))
MIXED = read_kind((CONFIGS / "class-tags-rating.xml").read_text())
WEATHER = {"weather: snow", "weather: rain", "weather: sunshine"}


def form(place=None, weather=(), stars=None):
    rating = [{"from_name": "quality", "to_name": "shot", "type": "rating", "value": {"rating": stars}}] * bool(stars)
    items = [*result(*filter(None, [place]), control="place"), *result(*weather, control="weather"), *rating]
    return [item | {"to_name": "image"} for item in items]


def test_a_class_its_tags_and_a_rating_are_one_answer():
    given = form("outdoors", ["snow", "rain"], 2)
    answer = MIXED.form.read([*given, {"from_name": "notes", "type": "textarea", "value": {"text": ["x"]}}])
    assert answer.text == "place: outdoors;quality: 2;weather: rain;weather: snow"
    assert MIXED.form.write(answer) == given


def test_a_hidden_control_is_not_read_written_or_learnt_from():
    answer = MIXED.form.read(form("indoors", ["snow"], 1))
    asked = as_asked(answer, MIXED.classes, MIXED.learner(Method()).objective().rules)
    assert (MIXED.form.write(answer), asked.unknown) == (form("indoors", [], 1), WEATHER)
    assert not MIXED.form.unknown_in(answer)


def test_a_blank_choice_of_one_is_unknown_and_a_blank_form_is_no_answer():
    assert MIXED.form.read(form("outdoors")).unknown == {"quality: 1", "quality: 2", "quality: 3"}
    assert MIXED.form.read([]) is None


@pytest.mark.parametrize(
    ("attributes", "shown_by"),
    [
        ('visibleWhen="choice-selected" whenTagName="first" whenChoiceValue="a,b"', ["a", "b", "ab"]),
        ('visibleWhen="choice-selected" whenTagName="first" whenChoiceValue="b"', ["b", "ab"]),
        ('visibleWhen="choice-selected" whenTagName="first"', ["a", "b", "ab"]),
        ('visibleWhen="choice-unselected" whenTagName="first" whenChoiceValue="a"', ["", "b"]),
    ],
)
@pytest.mark.parametrize("on_a_view", [False, True])
def test_visible_when(attributes, shown_by, on_a_view):
    first = '<Choices name="first" toName="i" choice="multiple"><Choice value="a"/><Choice value="b"/></Choices>'
    second = f'<Choices name="next" toName="i" {attributes * (not on_a_view)}><Choice value="c"/></Choices>'
    kind = read_kind(f'<View><Image name="i" value="$i"/>{first}<View {attributes * on_a_view}>{second}</View></View>')
    ticks = {each: frozenset(f"first: {name}" for name in each) for each in ("", "a", "b", "ab")}
    assert [each for each in ticks if not kind.form.hidden(ticks[each])] == shown_by


def test_none_of_these_is_no_tag_and_a_required_form_needs_it():
    kind = read_kind((CONFIGS / "tags.xml").read_text())
    nothing = kind.form.answer.from_text("(none)")
    assert kind.form.write(nothing)[0]["value"] == {"choices": ["None of these"]}
    assert (kind.form.read(kind.form.write(nothing)), kind.form.read([]), PLAIN.form.read([])) == (
        nothing,
        None,
        nothing,
    )


@pytest.mark.parametrize(
    ("prelabel", "ticks", "meant"),
    [
        ("a;b", "ab", "(none)"),
        ("a;b", "a", "(none)"),
        ("(none)", "a", "a"),
        ("a", "ab", "(none);?a;?b"),
        (None, "a", "(none);?a"),
    ],
)
def test_none_of_these_beside_tags_is_read_by_what_the_person_ticked(prelabel, ticks, meant):
    kind = read_kind(tags_config([*"abc", "None of these"]))
    (item,) = kind.form.write(kind.form.answer.from_text(prelabel)) if prelabel else result("a")
    assert kind.form.read([item | {"value": {"choices": [*ticks, "None of these"]}}]).text == meant


def test_annotators_merge_tag_by_tag():
    texts = ["(none)", "a", "a;b", "b;?a", "c;?a;?b"]
    for answers in itertools.combinations_with_replacement(map(PLAIN.form.answer.from_text, texts), 3):
        merged = PLAIN.form.merge(answers)
        for tag in "abc":
            lead = sum(1 if tag in each.ticked else -1 for each in answers if tag not in each.unknown)
            assert (tag in merged.ticked, tag in merged.unknown) == (lead > 0, lead == 0)


def test_a_merge_keeps_to_the_form():
    merged = MIXED.form.merge(
        [MIXED.form.read(each) for each in (form("outdoors", ["snow"], 1), form("indoors", [], 1))]
    )
    assert merged.text == "quality: 1;?place: indoors;?place: outdoors"


def test_a_verdict_on_one_choice_of_one_replaces_the_other():
    answer = MIXED.claims.applied("with place: indoors", MIXED.form.read(form("outdoors", ["snow"], 1)))
    assert answer == MIXED.form.read(form("indoors", [], 1))
    assert MIXED.claims.applied("with place: outdoors", answer).unknown == WEATHER
