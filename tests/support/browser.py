"""Chromium, and what people do with it."""

import os
import re
import shutil
import threading
from contextlib import contextmanager

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright
from starlette.responses import Response
from starlette.routing import Route

from rsel_backend.service.listener import listen
from rsel_backend.service.web.routes import create_app
from rsel_backend.studio.embedded import USERNAME
from tests.support.processes import wait_for

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
needs_chromium = pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="Chromium is not on the PATH")
MARKUP = "<img src=x onerror=alert(1)>"
NO_PLOTLY = "Plotly = { react(id) { document.getElementById(id).on = () => {}; } }"
# The dashboard asks for news every three seconds, and tests would spend most of their time waiting for that.
QUICK_POLLING = """{
    const real = setTimeout;
    window.setTimeout = (work, delay, ...rest) => real(work, delay === 3000 ? 500 : delay, ...rest);
}"""
UNWANTED_FEATURES = (
    # These start three more processes for each new page, which costs more than many a test does.
    "WebUIOmniboxPopup",
    "WebUIOmniboxAimPopup",
    "SpareRendererForSitePerProcess",
    # Playwright turns these off too, but our list replaces its own.
    "AvoidUnnecessaryBeforeUnloadCheckSync",
    "DestroyProfileOnBrowserClose",
    "HttpsUpgrades",
    "MediaRouter",
    "OptimizationHints",
    "PaintHolding",
)
expect.set_options(timeout=60_000)


@contextmanager
def chromium():
    offline = ["--disable-background-networking", "--disable-component-update"]
    # The map needs WebGL, so a GPU is emulated. Drawing the rest of the page on that GPU would be slow.
    drawing = ["--enable-unsafe-swiftshader", "--disable-gpu-compositing", "--disable-gpu-rasterization"]
    features = f"--disable-features={','.join(UNWANTED_FEATURES)}"
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[*offline, *drawing, features, only_loopback])


@contextmanager
def served(rig, *pages, person=None, charts=False):
    """Yields the address of the rig's routes. Any `pages`, or browser contexts, are logged in as by `log_in`.

    The charts stay empty unless a test asks for them, since Plotly takes seconds to load and to draw with no GPU.
    """
    listener, app = listen("127.0.0.1", 0), create_app(rig.worker)
    if not charts:
        app.router.routes.insert(0, Route("/static/plotly.js", Response(NO_PLOTLY, media_type="text/javascript")))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off"))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    wait_for(lambda: server.started, pause=0.02)
    try:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        for page in pages:
            log_in(page, rig, url, person)
            page.add_init_script(QUICK_POLLING)
        yield url
    finally:
        server.should_exit = True
        thread.join(10)


def log_in(page, rig, url, person=None):
    """Give a page, or a browser context, the cookie of the owner's link or of that of `person`."""
    assert page.request.post(f"{url}/login", data={"token": rig.token(person)}).ok


def start_labelling(page, tasks_url, password):
    page.goto(tasks_url)
    page.fill("#email", USERNAME)
    page.fill("#password", password)
    page.click("button[type=submit]")
    page.wait_for_url(re.compile(r"^(?!.*login)"))
    page.goto(tasks_url)
    page.get_by_role("button", name="Label All Tasks").click()


def label_one(page, truth):
    """Choose the class unless it is chosen already, and submit. False if Label Studio has no more tasks."""
    image, ended = page.locator("img[alt=image][src]"), page.get_by_text("All tasks in the queue have been completed")
    image.or_(ended).first.wait_for(state="attached")
    if ended.count():
        return False
    shown, data = image.get_attribute("src"), page.evaluate("() => Htx.task.dataObj")
    if not (choice := page.locator(f'input[name="{truth(data["path"])}"]')).is_checked():
        choice.click()
    page.get_by_role("button", name="submit").first.click()
    page.locator(f'img[alt=image][src="{shown}"]').wait_for(state="detached")
    return True


def open_editor(studio, page, project):
    start_labelling(page, f"{studio.url}/projects/{project}/data", studio.embedded.password)
    page.locator("img[alt=image][src]").wait_for(state="attached")


def submit(page):
    with page.expect_response(lambda response: response.request.method == "POST" and "/annotations" in response.url):
        page.get_by_role("button", name="submit").first.click()
