"""The parsers that we wrote give a result or a clear error, whatever they are fed."""

import csv
import re
from collections import Counter
from html import escape
from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rsel_backend.errors import InputError
from rsel_backend.kinds.registry import read_kind
from rsel_backend.service.settings import load_settings
from rsel_backend.service.web.routes import create_app
from rsel_backend.studio.annotations import read_annotations
from rsel_backend.studio.config_writing import new_config
from rsel_backend.studio.form import NoLabel
from rsel_backend.studio.label_config import NONE_NAMES
from rsel_backend.studio.tasks import Task, image_of
from tests.support.kinds import an_answer
from tests.support.labels_file import read_labels
from tests.support.real_studio import config, result, timeline_config, timeline_result

fuzz = settings(
    max_examples=300, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
KIND = read_kind(config("ab"))
KEYS = ["id", "project", "action", "tasks", "schema", "extra_params", "from_name", "value", "choices", "meta", "origin"]
WORDS = st.sampled_from([*KEYS, "scene", "a", "1.5", "rsel-accepted", "batch_size", "photo", "{", "[" * 5_000])
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=5)
    | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)


def pieces(*parts):
    return st.lists(st.sampled_from(parts) | st.text(max_size=3), max_size=14).map("".join)


TAGS = st.sampled_from(["Image", "Choices", "Choice", "Taxonomy", "View", "Video", "TimelineLabels", "Label"])
ATTRIBUTES = st.dictionaries(
    st.sampled_from(["name", "toName", "value", "alias", "choice", "valueList", "frameRate"]),
    st.sampled_from(["", "i", "i", "$x", "$x[", "multiple", "None of these", "0", "nan", "&amp;"]),
).map(lambda found: " ".join(f'{name}="{value}"' for name, value in found.items()))
XML = st.recursive(
    st.just(""),
    lambda inner: st.builds(
        lambda tag, words, body: f"<{tag} {words}>{''.join(body)}</{tag}>",
        TAGS,
        ATTRIBUTES,
        st.lists(inner, max_size=3),
    ),
)


@fuzz
@given(
    XML.map('<View><Image name="i" value="$x"/>{}</View>'.format)
    | pieces(
        "<View>", "</View>", "<!DOCTYPE a [<!ENTITY b 'c'>]>", "&b;", '<?xml version="1.0" encoding="x"?>', "\ud800"
    )
)
def test_label_configs(xml):
    try:
        kind = read_kind(xml)
    except InputError as error:
        assert re.search("config|XML", str(error))
    else:
        check_round_trip(kind)


def check_round_trip(kind):
    answers = [an_answer(kind, name) for name in kind.classes]
    assert [kind.form.read(kind.form.write(answer)) for answer in answers] == answers
    assert [answer.classes for answer in answers] == [{name} for name in kind.classes]


NAMES = st.text('ab <&"猫=', min_size=1, max_size=4)
TREES = st.recursive(st.just({}), lambda inner: st.dictionaries(NAMES, inner, min_size=1, max_size=3), max_leaves=8)
CONTROLS = [("Choices", "Image"), ("Taxonomy", "Image"), ("Choices", "Video"), ("TimelineLabels", "Video")]


def paths_in(tree):
    return [(name, *rest) for name, below in tree.items() for rest in [(), *paths_in(below)]]


@fuzz
@given(st.sampled_from(CONTROLS), TREES.filter(bool), st.booleans(), st.sampled_from(["", "<Header value='x'/>"]))
def test_valid_label_configs(tags, tree, aliased, beside):
    control, medium = tags
    tree = tree if control == "Taxonomy" else {name: {} for name in tree}

    def choices(tree):
        tag, stored = (
            "Label" if control == "TimelineLabels" else "Choice",
            'value="shown" alias' if aliased else "value",
        )
        return "".join(f'<{tag} {stored}="{escape(name)}">{choices(below)}</{tag}>' for name, below in tree.items())

    kind = read_kind(
        f'<View>{beside}<View><{control} name="c" toName="i">{choices(tree)}</{control}></View>'
        f'<{medium} name="i" value="$x"/></View>'
    )
    assert list(kind.classes) == [" > ".join(path) for path in paths_in(tree)]
    assert (kind.learner_type.units.medium, kind.form.control.data_key) == (medium.lower(), "x")
    check_round_trip(kind)


@pytest.mark.parametrize(
    "body",
    ['<Choice value="a">' * 9_000 + "</Choice>" * 9_000, '<Choices toName="shot"/>' * 9_000, " " * 5_000_000],
    ids=len,
)
def test_a_config_past_a_limit_is_refused(body):
    with pytest.raises(InputError, match="limit"):
        read_kind(config("a").replace("</Choices>", f"{body}</Choices>"))


PRINTABLE = st.text(st.characters(categories=["L", "N", "P", "S"], exclude_characters="$") | st.just(" "), min_size=1)
CLASS_NAMES = PRINTABLE.filter(lambda name: name == name.strip() and name.casefold() not in NONE_NAMES)


@fuzz
@given(st.lists(CLASS_NAMES, min_size=1, unique=True))
def test_any_printable_class_name_comes_back_as_it_went_in(names):
    assert list(read_kind(new_config(names)).classes) == names


@fuzz
@given(CLASS_NAMES, st.characters(categories=["Cc", "Cs", "Zl"]) | st.just("$x"))
def test_a_class_name_that_cannot_be_shown_is_refused_by_name(start, fault):
    with pytest.raises(InputError, match=re.escape(repr(start + fault))):
        new_config(["a", start + fault])


@fuzz
@given(
    st.lists(JSON | st.fixed_dictionaries({"from_name": st.just("scene"), "value": JSON, "meta": JSON})) | JSON, JSON
)
def test_annotations_and_task_data(items, data):
    annotation = {"id": 1, "result": items, "created_at": "2026-01-01T00:00:00Z", "updated_at": "2026-01-01T00:00:00Z"}
    found = Task.of(read_annotations([annotation], KIND.form, set()), KIND.form)
    assert (found.answer is not None and found.answer.text in KIND.classes) != (found.no_label is not None)
    assert isinstance(image_of(data, KIND.form.control), str)


@fuzz
@given(st.lists(st.tuples(st.sampled_from("ab"), st.booleans(), JSON), min_size=1, max_size=6), st.text(), JSON)
def test_valid_annotations_and_task_data(given, address, other):
    annotations = [
        {"id": 1, "result": [{"from_name": "notes", "value": junk}, *result(name)], "was_cancelled": skipped}
        for name, skipped, junk in given
    ]
    votes, found = (
        Counter(name for name, skipped, _ in given if not skipped),
        Task.of(read_annotations(annotations, KIND.form, set()), KIND.form),
    )
    if votes["a"] == votes["b"]:
        assert (found.answer, found.no_label) == (None, NoLabel.TIED if votes else NoLabel.SKIPPED)
    else:
        assert (found.answer.text, found.no_label) == (max(votes, key=votes.get), None)
    assert image_of({"other": other, "photo": address}, KIND.form.control) == address.strip()


TIMELINES = read_kind(timeline_config("ab")).form
FRAMES = st.integers(0, 10**6) | st.floats(0, 10**6)


@fuzz
@given(st.lists(st.fixed_dictionaries({"start": JSON, "end": JSON}) | JSON) | JSON, JSON | st.just(["a"]), st.text())
def test_timeline_ranges(ranges, labels, text):
    found = TIMELINES.read([{"from_name": "scene", "value": {"ranges": ranges, "timelinelabels": labels}}])
    assert found is None or all(0 <= each.first <= each.last for each in found.ranges)
    assert TIMELINES.no_label(TIMELINES.answer.from_text(text))


@fuzz
@given(st.lists(st.tuples(FRAMES, FRAMES, st.sampled_from("ab")), min_size=1, max_size=5))
def test_valid_timeline_ranges(drawn):
    found = TIMELINES.read(timeline_result(drawn))
    assert list(found.ranges) == sorted((round(min(ends)), round(max(ends)), name) for *ends, name in drawn)
    assert TIMELINES.read(TIMELINES.write(found)) == TIMELINES.answer.from_text(found.text) == found


def test_request_bodies():
    resources = SimpleNamespace(settings=load_settings(), client=SimpleNamespace(address=""), store=None)
    nothing = {name: lambda *_: [] for name in ("wake", "project_ids")}
    http = TestClient(
        create_app(SimpleNamespace(resources=resources, loop=lambda _: None, setup=lambda *_: "rsel-1", **nothing))
    )

    @fuzz
    @given(
        st.sampled_from(["/setup", "/predict", "/webhook"]),
        st.dictionaries(WORDS, JSON, max_size=3),
        st.binary() | st.just(b"[" * 100_000),
    )
    def check(path, fields, junk):
        for body in ({"json": fields}, {"json": {"project": 1} | fields}, {"content": junk}):
            response = http.post(path, headers={"Content-Type": "application/json"}, **body)
            assert response.status_code == 200 or (response.status_code in (400, 422) and response.json()["detail"])

    check()


@fuzz
@given(
    st.sampled_from(["path,label\n", "\ufeffLabel;Path\r\n", ""]),
    pieces("a.jpg", "b/c.jpg", "cat", ",", ";", "\n", "\r", '"', "\0", "\\", "..", "'=", "x" * 200_000),
    st.binary(max_size=2),
)
def test_labels_files(tmp_path, header, text, junk):
    (tmp_path / "labels.csv").write_bytes((header + text).encode() + junk)
    try:
        found = read_labels(tmp_path / "labels.csv", ["a.jpg", "b/c.jpg"]).people
    except InputError as error:
        assert "labels.csv" in str(error)
    else:
        assert all(("a.jpg", "c.jpg")[position] in text and label for position, label in found.items())


@fuzz
@given(
    st.dictionaries(st.sampled_from([0, 1]), st.text('ab ,;"猫', max_size=4).map("x{}y".format), min_size=1),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([1, -1]),
)
def test_valid_labels_files(tmp_path, labels, separator, line_end, encoding, quoting, order):
    paths = ["a.jpg", "b/c.jpg"]
    rows = [("path", "label"), *((paths[position], label) for position, label in labels.items())]
    with (tmp_path / "labels.csv").open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=separator, lineterminator=line_end, quoting=quoting)
        writer.writerows(row[::order] for row in rows)
    assert read_labels(tmp_path / "labels.csv", paths).people == labels
