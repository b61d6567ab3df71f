"""Masks in a real Label Studio, and in its editor."""

from dataclasses import replace

import httpx
import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import binary_dilation, binary_erosion

from rsel_backend.kinds.objects.mask_form import MaskForm
from rsel_backend.kinds.registry import read_kind
from rsel_backend.labels.masks import Mask, MaskedObjects, masked
from rsel_backend.studio.annotations import IMPORTED
from rsel_backend.studio.marked import MarkedLabels
from tests.support.browser import needs_chromium, open_editor, submit
from tests.support.data import COLOURS, encoded
from tests.support.mask_editor import accept, choose_class, choose_smart_tool, covered, prompt, stroke, wait_until_drawn
from tests.support.mask_forms import TOOLS, awkward, disc, masks_config
from tests.support.processes import backend, project_status, rsel, wait_for
from tests.support.real_forms import mirrored
from tests.test_real_boxes import prelabelled

pytestmark = [pytest.mark.studio, pytest.mark.slow]

CLASSES, SIZE = ["red", "green"], (200, 150)


@pytest.fixture
def page(page):
    """It has room for the whole image."""
    page.set_viewport_size({"width": 1400, "height": 1100})
    return page


def photo(answer):
    """It is stored on its side."""
    pixels, exif = np.full((*SIZE[::-1], 3), 40, np.uint8), Image.Exif()
    for label, mask in answer.instances:
        pixels[mask.pixels] = COLOURS[label]
    exif[274] = 6
    return encoded(Image.fromarray(pixels).transpose(Image.Transpose.ROTATE_90), "JPEG", quality=98, exif=exif)


@needs_chromium
@pytest.mark.parametrize("pair", [False, True])
@pytest.mark.parametrize("tool", TOOLS)
def test_masks_lie_on_their_objects_and_come_back_untouched(studio, page, tool, pair):
    kind, answer = read_kind(xml := masks_config(CLASSES, tool, pair=pair)), awkward(SIZE)
    project, task = prelabelled(studio, kind, xml, photo(answer), replace(answer, scores=(0.8,) * answer.n_parts))
    open_editor(studio, page, project)
    wait_until_drawn(page, answer.n_parts)
    truth, drawn = np.any([each.shape.pixels for each in answer.instances], axis=0), covered(page, SIZE)
    truth, drawn = truth[4:-4, 4:-4], drawn[4:-4, 4:-4]  # The editor's frame can hide the image's rim.
    assert drawn[binary_erosion(truth, iterations=2)].mean() > 0.98
    assert drawn[~binary_dilation(truth, iterations=2)].mean() < 0.02  # A polygon has bridges between its rings.
    submit(page)
    found = mirrored(studio, project, xml)[task]
    assert (found.label, found.label.size, found.votes[0].saw_prelabel) == (answer, SIZE, True)


@needs_chromium
def test_a_polygon_that_is_dragged_is_read_where_it_lands(studio, page):
    kind = read_kind(xml := masks_config(CLASSES, "Polygon"))
    answer, moved = (MaskedObjects.of([masked("red", Mask.of(disc(SIZE, x, 75, 30)))]) for x in (50, 140))
    project, task = prelabelled(studio, kind, xml, photo(answer), answer)
    open_editor(studio, page, project)
    wait_until_drawn(page, 1)
    stroke(page, (0.25, 0.5), (0.25, 0.5))
    stroke(page, (0.25, 0.5), (0.7, 0.5))
    submit(page)
    assert mirrored(studio, project, xml)[task].label.ious(moved.instances).item() > 0.9


@needs_chromium
@pytest.mark.parametrize("tool", ["Brush", "Bitmask"])
def test_a_stroke_in_a_rotated_view_is_read_where_it_was_painted_and_not_erased(studio, page, tool):
    xml = masks_config(CLASSES, tool).replace("<Image", '<Image rotateControl="true"')
    project, task = prelabelled(studio, read_kind(xml), xml, photo(MaskedObjects()), MaskedObjects())
    open_editor(studio, page, project)
    wait_until_drawn(page)
    page.get_by_label("rotate-right").click()
    wait_until_drawn(page)

    def shown(x, y):
        return 1 - y, x

    choose_class(page, "green")
    stroke(page, shown(0.1, 0.3), shown(0.7, 0.3))
    wait_until_drawn(page, 1)
    page.evaluate("Htx.annotationStore.selected.selectArea(Htx.annotationStore.selected.regions[0])")
    page.locator(".lsf-tool[aria-label*=eraser]").first.click()
    stroke(page, shown(0.4, 0.1), shown(0.4, 0.5))
    page.wait_for_timeout(500)
    submit(page)
    [(label, mask)] = mirrored(studio, project, xml)[task].label.instances
    assert (label, mask.size, mask.pixels[45, [30, 80, 130]].tolist()) == ("green", SIZE, [True, False, True])
    assert np.reshape(mask.bounds, (2, 2)).mean(axis=0) == pytest.approx((0.4, 0.3), abs=0.01)


@needs_chromium
@pytest.mark.parametrize("tool", TOOLS)
def test_marked_labels_are_known_as_ours_and_an_empty_one_opens(studio, page, tool):
    kind, project = read_kind(xml := masks_config(CLASSES, tool)), studio.create_project(xml)
    studio.upload(project, {f"{number}.jpg": photo(awkward(SIZE)) for number in range(2)})
    full, empty = sorted(studio.tasks(project))
    MarkedLabels(studio.client, project, kind.form).write({full: awkward(SIZE)}, "rsel-accepted-1", again=False)
    imports = MarkedLabels(studio.client, project, kind.form, IMPORTED)
    imports.write({empty: MaskedObjects()}, "rsel-imported-1", again=False)
    found = mirrored(studio, project, xml)
    assert (found[full].accepted, found[empty].label, found[empty].imported) == (awkward(SIZE), MaskedObjects(), True)
    form = {"Polygon": "COCO", "Brush": "BRUSH_TO_PNG", "Bitmask": "JSON_MIN"}[tool]
    url, token = f"{studio.url}/api/projects/{project}/export?exportType={form}", studio.legacy_token
    assert httpx.get(url, headers={"Authorization": f"Token {token}"}, timeout=60).is_success
    studio.upload(project, {"more.jpg": photo(MaskedObjects())})
    open_editor(studio, page, project)
    page.goto(f"{studio.url}/projects/{project}/data?task={empty}")
    wait_until_drawn(page, 1)


@needs_chromium
def test_clicks_and_boxes_give_masks_in_each_tool(studio, served, page, monkeypatch):
    arguments, url = served
    monkeypatch.delenv("RSEL_PROMPT_MODEL")
    monkeypatch.setenv("RSEL_BATCH_SIZE", "2")
    discs = [("red", 45, 45, 25), ("green", 150, 50, 28), ("red", 100, 115, 22)]
    truth = MaskedObjects.of(masked(name, Mask.of(disc(SIZE, *place))) for name, *place in discs)
    with backend(*arguments):
        for tool in TOOLS:
            project = studio.create_project(xml := MaskForm.new_config_with(tool.lower(), CLASSES))
            studio.upload(project, {"one.jpg": photo(truth)})
            assert "Auto-Annotation" in rsel("connect", project, "--backend-url", url).stdout
            wait_for(lambda project=project: project_status(project)["round"])
            page.context.clear_cookies()
            open_editor(studio, page, project)
            wait_until_drawn(page)
            page.evaluate("Htx.setAutoAcceptSuggestions(false)")
            choose_smart_tool(page)
            choose_class(page, "red")
            # The model may still have to be downloaded.
            wait_for(lambda: prompt(page, (0.22, 0.3)) or page.keyboard.press("Control+z"), 600)
            assert prompt(page, (0.5, 0.1), takes_away=True)
            accept(page)
            page.evaluate("Htx.setAutoAcceptSuggestions(true)")
            prompt(page, (0.5, 0.77))
            prompt(page, (0.8, 0.9), takes_away=True)
            choose_smart_tool(page, "rectangle-tool")
            choose_class(page, "green")
            prompt(page, (0.59, 0.13), (0.91, 0.54))
            wait_until_drawn(page, 3)
            submit(page)
            [found] = mirrored(studio, project, xml).values()
            assert (found.label.labels, found.votes[0].saw_prelabel) == (truth.labels, False)
            assert found.label.ious(truth.instances).diagonal().min() > 0.9
            rsel("disconnect", project)
