import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from benchmarks.box_scores import coco_evaluation, mean_precisions, tally
from rsel_backend.detection import training_set
from rsel_backend.errors import InputError
from rsel_backend.kinds.objects.claims import NO_OBJECT, all_drawn, object_claim
from rsel_backend.kinds.registry import left_alone, read_kind
from rsel_backend.labels.boxes import boxed
from rsel_backend.labels.objects import Objects
from rsel_backend.studio.annotations import ACCEPTED_EMPTY_ID, from_sheet, marked, marked_label, read_annotations
from tests.support.boxed import boxes_config, boxes_result

KIND = read_kind(boxes_config(["cat", "dog"]))
CAT, DOG = boxed("cat", 0.1, 0.1, 0.3, 0.5), boxed("dog", 0.5, 0.5, 0.9, 0.9)
CHOICES = '<Choices name="mood" toName="shot"><Choice value="a"/><Choice value="b"/></Choices></View>'


def of(*boxes, unknown=()):
    return Objects.of(boxes, unknown)


def moved(box, by):
    left, top, right, bottom = box.shape
    return boxed(box.label, left + by, top, right + by, bottom)


def item(size=(200, 100), **value):
    (made,) = boxes_result([CAT.stored])
    return made | {"value": made["value"] | value, "original_width": size[0], "original_height": size[1]}


@pytest.mark.parametrize(
    ("value", "rect"),
    [
        # 40 pixels square at (100, 20), turned about that corner.
        ({"x": 50, "y": 20, "width": 20, "height": 40, "rotation": 90}, (0.3, 0.2, 0.5, 0.6)),
        ({"x": 50, "y": 20, "width": 20, "height": 40, "rotation": 45}, (0.35858, 0.2, 0.64142, 0.76569)),
        ({"x": -10, "y": 90, "width": 30, "height": 30}, (0, 0.9, 0.2, 1)),
        ({"x": 30, "y": 50, "width": -20, "height": -40, "rotation": None}, CAT.shape.bounds),
        ({"x": 120}, None),
        ({"width": 0, "rotation": 30}, None),
        ({"x": float("nan")}, None),
    ],
)
def test_turned_boxes_and_those_off_the_edge(value, rect):
    assert KIND.form.read([item(**value)]) == of(rect and boxed("cat", *rect))


def test_a_box_with_no_class_is_no_answer_unless_there_is_only_one():
    shape = boxes_result([CAT.stored], pair=True)[:1]
    assert read_kind(boxes_config(["cat", "dog"], pair=True)).form.read(shape) is None
    assert read_kind(boxes_config(["cat"], pair=True)).form.read(shape) == of(CAT)
    assert KIND.form.read([item(), item(x=50)]).labels == ["cat", "cat"]  # though they share an id


JSON = st.recursive(st.none() | st.floats() | st.integers() | st.text(max_size=3), st.lists, max_leaves=4)


@settings(derandomize=True, max_examples=150, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.dictionaries(st.sampled_from([*item()["value"], "original_width", "score", "id"]), JSON))
def test_any_result_reads(changes):
    result = [item(**changes) | changes]
    for answer in filter(None, (KIND.form.read(result), KIND.form.suggested(result))):
        assert KIND.form.answer.from_text(answer.text) == answer


def test_annotators_merge_by_overlap():
    near, stray = moved(CAT, 0.02), moved(DOG, -0.45)
    assert KIND.form.merge([of(CAT, DOG), of(near, DOG, stray), of(moved(CAT, 0.01))]) == of(moved(CAT, 0.01), DOG)
    assert (
        KIND.form.merge([of(CAT, DOG), of(near)])
        == KIND.form.merge([of(near), of(CAT, DOG)])
        == of(moved(CAT, 0.01), DOG)
    )
    assert KIND.form.merge([of(CAT, DOG), of(CAT._replace(label="dog"), DOG)]) == of(DOG, unknown=["cat", "dog"])
    assert KIND.form.merge([of(DOG), of(unknown=["dog"]), of(unknown=["dog"])]) == of(DOG)


def test_an_image_is_right_when_every_box_has_its_match():
    half, less = (boxed("cat", 0.1, 0.1, right, 0.5) for right in (0.2, 0.199))
    assert KIND.agrees(of(half, DOG), of(CAT, DOG)) and KIND.agrees(of(), of())
    assert KIND.faults(of(less, DOG), of(CAT, DOG)) == {"cat"}
    assert KIND.faults(of(CAT, moved(CAT, 0.01)), of(CAT, DOG)) == {"cat", "dog"}
    # The closest pair would leave the other two apart.
    assert KIND.agrees(of(CAT, moved(CAT, 0.07)), of(moved(CAT, 0.01), moved(CAT, -0.06)))


def test_a_frozen_prelabel_keeps_its_iou():
    strict, answer = read_kind(boxes_config(["cat", "dog"]), iou=0.9), of(moved(CAT, 0.03))
    frozen = KIND.form.answer.from_text(of(CAT).judged_by(strict.standard).text)
    assert (KIND.agrees(of(CAT), answer), KIND.agrees(frozen, answer)) == (True, False)
    assert "IoU 0.9" in KIND.wording(frozen.standard).right and "IoU 0.5" in KIND.wording().right


@pytest.mark.parametrize("pair", [False, True])
@pytest.mark.parametrize("n_boxes", [0, 1, 300])
def test_our_marks_come_back_and_stay_small(pair, n_boxes):
    kind = read_kind(boxes_config(["cat", "dog"], pair=pair))
    answer, stamps = (
        of(*(moved(CAT, step / 500) for step in range(n_boxes))),
        dict.fromkeys(("created_at", "updated_at"), "2026-01-01"),
    )
    result = marked(answer, kind.form)
    fields = {"result": result, "import_id": None if result else ACCEPTED_EMPTY_ID}
    assert marked_label(fields | stamps, kind.form) == answer
    assert len({each["id"] for each in result}) == n_boxes and len(json.dumps(result)) < 700 * (n_boxes + 1)
    partial = replace(answer, unknown=frozenset(["dog"]))
    (vote,) = read_annotations(
        [{"id": 1, "result": from_sheet(partial, kind.form, "s", overrules=False, of_dispute=False)} | stamps],
        kind.form,
        set(),
    ).votes
    assert (vote.answer, vote.sheet) == (partial, "s")


def test_a_verdict_renames_removes_or_adds_one_box():
    claims, label = KIND.claims, of(CAT, unknown=["dog"])
    shown = object_claim(moved(CAT, 0.01))
    assert claims.applied(claims.about("dog", shown), label).instances == (CAT._replace(label="dog"),)
    assert claims.applied(claims.about(NO_OBJECT, shown), label).instances == ()
    assert claims.applied(object_claim(DOG), label).instances == (CAT, DOG)
    assert (claims.holds(all_drawn("dog"), label), claims.applied(all_drawn("dog"), label)) == (None, of(CAT))
    assert claims.applied(shown, None) is claims.applied("with cat", label) is None


def test_choices_beside_boxes_are_served_as_before_unless_boxes_are_asked_for():
    xml = boxes_config(["cat"]).replace("</View>", CHOICES)
    assert [read_kind(xml, **each).name for each in ({}, {"wanted": "boxes"}, {"usual": "boxes"})] == [
        "classes",
        "boxes",
        "boxes",
    ]
    assert "--kind boxes" in left_alone(xml, read_kind(xml))[0]
    with pytest.raises(InputError, match="remove perRegion"):
        read_kind(xml.replace("<Choices", '<Choices perRegion="true"'), usual="classes")
    with pytest.raises(InputError, match="several classes for a box"):
        read_kind(boxes_config(["cat"]).replace("<RectangleLabels", '<RectangleLabels choice="multiple"'))


def test_edits_count_a_move_or_a_new_name_once():
    guess = of(moved(CAT, 0.1), DOG._replace(label="cat"), boxed("dog", 0, 0.9, 0.1, 1))
    assert tally(guess, of(CAT, DOG, boxed("cat", 0.8, 0, 0.9, 0.1))) == (0, 3, 3, 4)


@pytest.mark.parametrize("seed", range(5))
def test_pycocotools_finds_the_same_matches(seed):
    rng = np.random.default_rng(seed)

    def boxes(n):
        corners = rng.uniform(0, 0.6, (n, 2))
        return [boxed(str(rng.choice(["cat", "dog"])), *own, *own + rng.uniform(0.1, 0.4, 2)) for own in corners]

    truths = [Objects.of(boxes(rng.integers(5)), crowds=boxes(rng.integers(2))) for _ in range(12)]
    scores = iter(rng.permutation(999) / 1000)
    guesses = [
        Objects.scored(
            (box, next(scores))
            for box in [*(moved(box, rng.normal(0, 0.04)) for box in each.instances + each.crowds), *boxes(2)]
        )
        for each in truths
    ]
    evaluation = coco_evaluation(guesses, truths)
    for step, iou in (0, 0.5), (5, 0.75):
        theirs = {
            score: (bool(match) and not ignored, not ignored)
            for each in filter(None, evaluation.evalImgs)
            for score, match, ignored in zip(
                each["dtScores"], each["dtMatches"][step], each["dtIgnore"][step], strict=True
            )
        }
        ours = {}
        for guess, truth in zip(guesses, truths, strict=True):
            hits, counted = guess.judged_by({"iou": iou}).matches(truth)
            ours |= zip(guess.scores, zip(hits >= 0, counted, strict=True), strict=True)
        assert ours == theirs


def test_map_counts_a_wrong_box_that_scores_above_a_right_one():
    guess = Objects.scored([(moved(CAT, 0.5), 0.9), (moved(CAT, 0.04), 0.5)])  # the second has an IoU of 2/3
    assert mean_precisions([guess], [of(CAT)]) == pytest.approx([0.5] * 4 + [0] * 6)


@pytest.mark.parametrize(("side", "n_patches"), [(0.5, 256), (0.07, 1_024), (0.02, 16_384), (0.001, 16_384)])
def test_small_objects_get_more_patches(side, n_patches):
    assert training_set.patches_for({b"": of(boxed("cat", 0, 0, side, side))}, ["cat"]) == n_patches


def test_no_head_loses_a_class_that_has_one_image():
    labels = {bytes([number]): of(CAT, *[DOG] * (number == 19)) for number in range(20)}
    held_out = training_set._held_out(labels)
    assert (sorted(filter(lambda head: head is not None, held_out.values())), held_out[b"\x13"]) == (
        [0] * 4 + [1] * 4,
        None,
    )
