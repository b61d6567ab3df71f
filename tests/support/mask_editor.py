"""What people do with masks in Label Studio's editor. Places are fractions of the image as the page shows it."""

import io

import numpy as np
from PIL import Image

# Where the image is on the page.
STAGE = """() => {
  const stage = Konva.stages.at(-1), corner = stage.content.getBoundingClientRect();
  const { x, y, width, height } = stage.findOne("Image").getClientRect();
  return { x: x + corner.x, y: y + corner.y, width, height };
}"""


def wait_until_drawn(page, n_regions=0):
    ready = "Htx.annotationStore.selected.names.get('shot') ?? Htx.annotationStore.selected.names.get('image')"
    page.wait_for_function(
        f"window.Konva?.stages.length && window.Htx?.annotationStore.selected && ({ready}).imageIsLoaded"
        f" && Htx.annotationStore.selected.regions.length >= {n_regions}"
    )
    page.wait_for_timeout(700)


def on_page(page, x, y):
    stage = page.evaluate(STAGE)
    return stage["x"] + x * stage["width"], stage["y"] + y * stage["height"]


def stroke(page, start, end):
    page.mouse.move(*on_page(page, *start))
    page.mouse.down()
    page.mouse.move(*on_page(page, *end), steps=6)
    page.mouse.up()


def covered(page, size):
    """The pixels of the image whose look on the page changes when the regions are hidden."""
    stage, shots = page.evaluate(STAGE), []
    for _ in range(2):
        shot = page.screenshot(clip=stage)
        shots.append(np.asarray(Image.open(io.BytesIO(shot)).convert("RGB").resize(size), int))
        page.evaluate("Htx.annotationStore.selected.regions.forEach((each) => each.toggleHidden())")
        page.wait_for_timeout(400)
    return np.abs(shots[0] - shots[1]).max(axis=2) > 8


def choose_smart_tool(page, name="key-point-tool"):
    """Turn on Auto-Annotation first, if it is off."""
    if not page.evaluate("Htx.autoAnnotation"):
        page.get_by_test_id("bottombar-auto-annotation-toggle").click(force=True)
    page.locator(".lsf-toolbar .lsf-tool_smart").first.hover()
    page.locator(f".lsf-tool_smart[aria-label={name}]").click()
    page.mouse.move(5, 5)


def choose_class(page, name):
    if not page.locator(".lsf-label_selected", has_text=name).count():
        page.locator(".lsf-label", has_text=name).first.click()


def prompt(page, start, end=None, *, takes_away=False):
    """Click, or drag a box to `end`. Returns the items that the backend suggests."""
    with page.expect_response(lambda response: "interactive-annotating" in response.url) as answer:
        if end:
            stroke(page, start, end)
        else:
            takes_away and page.keyboard.down("Alt")
            page.mouse.click(*on_page(page, *start))
            page.keyboard.up("Alt")
    page.wait_for_function("!Htx.awaitingSuggestions")
    page.wait_for_timeout(400)
    return answer.value.json()["data"]["result"]


def accept(page):
    page.get_by_test_id("bottombar-accept-suggestions-button").click()
    page.wait_for_timeout(400)
