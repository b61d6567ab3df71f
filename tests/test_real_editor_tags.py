"""What the editor of a real Label Studio makes of pre-ticked tags, and of a config that changes under it."""

from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from rsel_backend.kinds.registry import read_kind
from rsel_backend.studio.additions import Addition
from rsel_backend.studio.tasks import TaskMirror
from tests.support.browser import needs_chromium, open_editor, submit
from tests.support.real_forms import prelabelled
from tests.support.real_studio import tags_config

pytestmark = [pytest.mark.studio, pytest.mark.slow, needs_chromium]


def test_none_of_these_clears_a_prelabel_and_an_open_tab_lacks_an_added_tag(studio, page):
    def answer(tick=None):
        expect(page.locator('input[name="cat"]')).to_be_checked()
        task = page.evaluate("() => Htx.task.id")
        if tick:
            page.locator(f'input[name="{tick}"]').click()
        submit(page)
        page.wait_for_function(f"() => Htx.task && Htx.task.id !== {task}", timeout=120_000)
        return task

    before, after = (tags_config([*tags, "None of these"]) for tags in (["cat"], ["cat", "fox"]))
    open_editor(studio, page, project := prelabelled(studio, before, "cat", 5))
    expect(page.locator('input[name="cat"]')).to_be_checked()
    studio.client.patch(f"api/projects/{project}/", {"label_config": after})
    added = {"fox": Addition(datetime.now(UTC), None)}
    tasks = [answer("None of these")]
    expect(page.locator('input[name="fox"]')).to_have_count(0)
    tasks.append(answer())
    page.reload()
    tasks += [answer("fox"), answer()]
    (mirror := TaskMirror(studio.client, project, read_kind(after).form, set(), added)).read_all()
    assert [mirror.tasks[task].answer.text for task in tasks] == ["(none);?fox", "cat;?fox", "cat;fox", "cat"]
    # People are told apart by a field that Label Studio sends only when it is asked for.
    assert {person for person, _ in mirror._additions._shown_since} == {"1"}
