"""What a real Label Studio makes of the examples in its label config, and of our invitations."""

import httpx
import pytest
from playwright.sync_api import expect

from rsel_backend.studio.config_writing import with_pictures
from rsel_backend.studio.verdicts import invitation_path, list_people
from tests.support.boxed import boxes_config
from tests.support.browser import needs_chromium, open_editor, submit
from tests.support.data import photo_crops
from tests.support.real_forms import answers, prelabelled
from tests.support.real_studio import config

pytestmark = [pytest.mark.studio, pytest.mark.slow]
NAME = "R&D <b>"
LOADED_WIDTH = """async (example) => {
    const image = Object.assign(new Image(), { src: getComputedStyle(example).backgroundImage.slice(5, -2) });
    await image.decode();
    return image.naturalWidth;
}"""


@needs_chromium
@pytest.mark.parametrize("make_config", [config, boxes_config])
def test_the_editor_shows_examples_beside_a_class(studio, page, make_config):
    plain = make_config(["cat", NAME])
    project = prelabelled(studio, plain, "cat" if make_config is config else "[]")
    xml = with_pictures(plain, "scene", (NAME,), [data for _, data in photo_crops(2)])
    studio.client.patch(f"api/projects/{project}/", {"label_config": xml})
    open_editor(studio, page, project)
    expect(examples := page.get_by_role("img", name="An example")).to_have_count(2)
    assert examples.first.evaluate(LOADED_WIDTH) > 0
    expect(page.get_by_text(NAME)).to_be_visible()
    examples.first.click()
    if make_config is config:
        submit(page)
        assert answers(studio, project, xml) == [NAME]


def test_an_invitation_signs_somebody_up(studio):
    path = invitation_path(studio.client)
    with httpx.Client(base_url=studio.url, timeout=60) as browser:
        browser.get(path)
        form = {"email": "Invited@example.com", "password": "scripted-password", "how_find_us": "Other"}
        browser.post(path, data=form | {"csrfmiddlewaretoken": browser.cookies["csrftoken"]})
    assert "invited@example.com" in [each.email for each in list_people(studio.client)]
