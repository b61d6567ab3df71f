import base64
import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from rsel_backend.errors import InputError
from rsel_backend.kinds.objects.mask_form import MaskForm
from rsel_backend.kinds.registry import kind_named, left_alone, read_kind
from rsel_backend.labels.masks import Mask, MaskedObjects, masked
from rsel_backend.studio import brush
from rsel_backend.studio.annotations import IMPORTED, as_draft, from_sheet, marked, read_annotations
from rsel_backend.studio.smart_tools import Gesture, as_suggestion
from tests.support.boxed import boxes_result
from tests.support.data import encoded
from tests.support.mask_forms import PROMPTS, TOOLS, awkward, disc, masks_config

CLASSES, SIZE = ["red", "green"], (200, 150)
BOXES = '<RectangleLabels name="boxes" toName="shot"><Label value="red"/></RectangleLabels>'


def form_of(tool, **options):
    return read_kind(masks_config(CLASSES, tool, **options)).form


def one(pixels):
    return MaskedObjects.of([masked("red", Mask.of(pixels))])


def with_value(tool, **value):
    form = form_of(tool)
    [item] = form.control.items([value | {form.control.type: ["red"]}])
    return form.read([item | {"original_width": SIZE[0], "original_height": SIZE[1]}])


def packed(values):
    """As the editor writes a brush, with a list where values differ and a run where they repeat."""
    bits, at = f"{len(values):032b}" + "00111" + "0010" + "0011" + "0111" + "1111", 0
    while at < len(values):
        ahead = values[at : at + 200]
        if (n_same := int(np.argmax(np.r_[ahead != ahead[0], True]))) > 6:
            bits, at = bits + f"110{n_same - 1:08b}{ahead[0]:08b}", at + n_same
        else:
            bits, at = bits + f"000{len(ahead[:7]) - 1:03b}" + "".join(f"{each:08b}" for each in ahead[:7]), at + 7
    return np.packbits(np.array(list(bits), int)).tolist()


@pytest.mark.parametrize("pair", [False, True])
@pytest.mark.parametrize("tool", TOOLS)
def test_masks_come_back_pixel_for_pixel_in_all_that_we_write(tool, pair):
    form, answer = form_of(tool, pair=pair), awkward()
    back = form.read(json.loads(json.dumps(form.write(answer))))
    assert (back, back.size) == (answer, SIZE)
    assert form.read(as_draft(form.write(answer), "ab")) == answer
    assert form.read([]) == form.read(form.placeholder_result) == MaskedObjects()
    given = replace(answer, unknown=frozenset(["green"]))
    results = (
        marked(answer, form),
        marked(given, form, IMPORTED),
        from_sheet(given, form, "s", overrules=False, of_dispute=False),
    )
    accepted, imported, verdict = (read_annotations([{"id": 1, "result": each}], form, set()) for each in results)
    assert accepted.accepted == answer
    assert [(vote.answer, vote.imported) for vote in imported.votes] == [(given, True)]
    assert [(vote.answer, vote.sheet) for vote in verdict.votes] == [(given, "s")]


def test_a_polygon_has_few_points_and_is_filled_once_one_has_moved():
    form = form_of("Polygon")
    for each in awkward().instances:
        [item] = form.write(answer := MaskedObjects.of([each]))
        # A line that is one pixel thick would be lost with fewer.
        assert len(item["value"]["points"]) <= (120 if each.shape.n_pixels == 120 else 60)
        assert form.read([item | {"meta": {}}]).ious(answer.instances).item() > 0.7
    [item] = form.write(one(disc(SIZE, 50, 50, 30)))
    item["value"]["points"] = [[10, 20], [50, 20], [50, 60], [10, 60]]
    assert form.read([item]).instances[0].shape == Mask.of(np.ones((60, 80), bool), SIZE, (20, 30))


def test_a_polygon_is_shown_without_its_specks_and_keeps_them():
    plain = disc(SIZE, 50, 50, 30) & ~disc(SIZE, 55, 50, 12)
    specked = plain.copy()
    specked[30, 50], specked[140, 190] = False, True
    form = form_of("Polygon")
    [clean], [shown] = form.write(one(plain)), form.write(one(specked))
    assert shown["value"]["points"] == clean["value"]["points"] and form.read([shown]) == one(specked)


@pytest.mark.parametrize(("strength", "is_kept"), [(255, True), (100, True), (60, False), (0, False)])
def test_a_soft_edge_is_cut_at_half_its_strength_and_an_erased_stroke_is_no_object(strength, is_kept):
    rgba = np.zeros((*SIZE[::-1], 4), np.uint8)
    rgba[disc(SIZE, 50, 50, 12)], rgba[inner := disc(SIZE, 50, 50, 9)] = (9, 9, 9, strength // 3), (1, 2, 3, strength)
    url = "data:image/png;base64," + base64.b64encode(encoded(Image.fromarray(rgba))).decode()
    wanted = one(inner) if is_kept else MaskedObjects()
    assert with_value("Brush", rle=packed(rgba.ravel())) == with_value("Bitmask", imageDataURL=url) == wanted


def test_a_brush_on_a_large_photo_has_runs_longer_than_a_packet():
    mask = Mask.of(disc((900, 900), 450, 450, 450), (5_472, 3_648), (4_572, 2_748))
    assert brush.decode(bytes(brush.encode(mask)), mask.size) == mask


@pytest.mark.parametrize(
    ("tool", "value"),
    [
        *(("Brush", {"rle": each}) for each in (None, 10**12, "x", [300], [1.5], [255] * 9, packed(np.full(8, 255)))),
        *(("Bitmask", {"imageDataURL": each}) for each in (3, "http://localhost/a.png", "data:image/png;base64,AAAA")),
        *(("Polygon", {"points": each}) for each in (3, "x", [[1], [2, 3]], [[None, 1]] * 3, [{}], [[10**400, 1]] * 3)),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_broken_mask_is_no_label_rather_than_an_empty_one(tool, value):
    assert with_value(tool, **value) is None


@pytest.mark.parametrize("tool", TOOLS)
def test_a_ready_config_takes_prompts_and_has_nothing_left_alone(tool):
    kind = read_kind(xml := MaskForm.new_config_with(tool.lower(), ['a"<b>', "猫"]))
    assert (kind.name, kind.classes, kind.form.tool_type) == ("masks", ['a"<b>', "猫"], tool.lower())
    assert (kind.form.prompt_tools, left_alone(xml, kind)) == (("click", "box"), [])


def test_a_tool_needs_masks_and_a_name_that_exists():
    with pytest.raises(InputError, match="--kind masks"):
        kind_named("boxes").form_type.new_config_with("brush", CLASSES)
    with pytest.raises(InputError, match="polygon, brush, bitmask"):
        MaskForm.new_config_with("pen", CLASSES)


def test_boxes_stay_the_kind_of_a_config_with_both_unless_they_are_prompts():
    both = masks_config(CLASSES, "Polygon", more=BOXES)
    shared = masks_config(CLASSES, "Polygon", pair=True, more='<Rectangle name="boxes" toName="shot"/>')
    for xml in (both, shared):
        smart = xml.replace('name="boxes"', 'name="boxes" smart="true"')
        assert read_kind(xml).name == read_kind(smart, usual="boxes").name == "boxes"
        assert {read_kind(xml, wanted="masks").name, read_kind(xml, usual="masks").name, read_kind(smart).name} == {
            "masks"
        }
    assert "--kind masks" in left_alone(both, read_kind(both))[0]
    choices = '<Choices name="c" toName="shot"><Choice value="a"/><Choice value="b"/></Choices>'
    assert read_kind(masks_config(CLASSES, more=choices)).name == "classes"


def test_prompts_are_no_objects_and_alone_they_are_no_label():
    form = form_of("Polygon", pair=True, more=PROMPTS)
    drawn = boxes_result([("red", 0.1, 0.1, 0.5, 0.5)], pair=True)
    prompt = [drawn[0] | {"from_name": "box"}, drawn[1]]
    click = [{"from_name": "click", "type": "keypoint", "value": {"x": 1, "y": 2, "width": 1}}]
    assert form.read(prompt + click + form.write(awkward())) == awkward()
    assert form.read(drawn) is form.read(prompt) is form.read(click) is None


@pytest.mark.parametrize(
    ("name", "kind", "sides"), [("click", "keypoint", {}), ("box", "rectangle", {"height": 5})], ids=["click", "box"]
)
def test_a_prompt_with_no_mask_of_its_own_leaves_no_label(name, kind, sides):
    form, answer = form_of("Polygon", pair=True, more=PROMPTS), one(disc(SIZE, 50, 50, 30) & ~disc(SIZE, 50, 50, 20))

    def prompt(x, y, **more):
        value = {"x": x, "y": y, "width": 1} | sides
        return [{"id": "p", "from_name": name, "to_name": "shot", "type": kind, "value": value} | more]

    drawn = form.write(answer)
    assert form.read(drawn + prompt(12, 33)) == answer
    assert form.read(drawn + prompt(90, 90)) is form.read(drawn + prompt(25, 33)) is None
    assert form.read(drawn + prompt("x", None)) is None
    assert form.read(as_suggestion(answer, form, [Gesture("p", "red")]) + prompt(90, 90)) == answer
    assert sides or form.read(drawn + prompt(90, 90, is_positive=False)) == answer


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_a_speckled_mask_has_a_polygon_of_bounded_size_and_still_comes_back(share):
    form, answer = form_of("Polygon"), one(np.random.default_rng(0).random((80, 80)) < share)
    [item] = form.write(answer)
    assert len(item["value"]["points"]) < (1_200 if share == 0.5 else 600) and form.read([item]) == answer
