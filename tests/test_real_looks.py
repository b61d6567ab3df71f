"""Second looks in the stream of a real Label Studio, with a running backend and scripted logins."""

import pytest
from playwright.sync_api import expect

from rsel_backend.service.actions.context import open_project
from rsel_backend.studio.client import StudioError
from rsel_backend.studio.tabs import BATCH_TAB, add_batch_tab, find_tab
from rsel_backend.studio.tasks import FIELDS, list_tasks
from rsel_backend.studio.turns import original_of
from tests.support.browser import needs_chromium, open_editor, submit
from tests.support.processes import backend, project_status, rsel, wait_for, wait_for_round
from tests.support.real_studio import CLASSES, label_batch, photo_project, true_class

pytestmark = [pytest.mark.studio, pytest.mark.slow]


class Looks:
    def __init__(self, studio, url):
        self.studio, self.project = studio, photo_project(studio, 24)
        rsel("connect", self.project, "--backend-url", url, "--batch-size", 6)
        self.first = wait_for_round(self.project, 1)["batch"]
        label_batch(studio, self.project, self.first)
        wait_for_round(self.project, 2)

    def request(self, *tasks):
        with open_project(self.project, None) as context:
            context.book.request_looks({task: context.tasks[task] for task in tasks})

    def read(self):
        with open_project(self.project, None) as context:
            return context.tasks, context.ledger

    def lookers(self, task):
        return [vote.annotator for vote in self.read()[0][task].consensus.looks]

    def listed(self):
        found = list_tasks(
            self.studio.client, self.project, f"{FIELDS},total_predictions", with_copies=True, fields="all"
        )
        return {task["id"]: task for task in found}

    def copies(self):
        """By original, those that have been queued."""
        return {
            original_of(each): each
            for each in self.listed().values()
            if original_of(each) and each["total_predictions"]
        }

    def answer(self, login, expected, label=None):
        """The stream must serve that task or its copy, with no answer and no pre-label."""
        task = login.next_task(self.project)
        assert (original_of(task) or task["id"], task["annotations"]) == (expected, [])
        assert [each["result"] for each in task["predictions"]] == [[]]
        login.submit(task, label or true_class(task))
        return task

    def is_clean(self):
        return all(
            not original_of(task) and (task["overlap"], task["is_labeled"]) == (1, bool(task["annotations"]))
            for task in self.listed().values()
        )


@pytest.fixture
def looks(studio, served):
    with backend(*served[0]):
        yield Looks(studio, served[1])


def user_id(login):
    return str(login.client.get("api/current-user/whoami")["id"])


def test_three_logins(studio, looks):
    project, (task, skipped, withdrawn, *_) = looks.project, looks.first
    logins = [studio, studio.sign_up("second@example.com"), studio.sign_up("third@example.com")]
    first, second, third = map(user_id, logins)
    for login in logins[1:]:
        login.submit(served := login.next_task(project), true_class(served))

    looks.request(task)
    wait_for(lambda: looks.listed()[task]["overlap"] == 2)
    right = true_class(looks.listed()[task])
    assert looks.answer(logins[1], task, next(name for name in CLASSES if name != right))["id"] == task
    looks.request(task)
    wait_for(lambda: looks.listed()[task]["overlap"] == 3)
    assert looks.answer(logins[2], task)["id"] == task

    # All three have annotated it now, and only the first answer was not known to be blind.
    logins[1].submit(served := logins[1].next_task(project), true_class(served))
    looks.request(task)
    assert len(wait_for(looks.copies)[task]["annotations"]) == 2
    served = logins[1].next_task(project)
    assert original_of(served) is None
    logins[1].submit(served, true_class(served))
    looks.answer(studio, task)
    wait_for(lambda: looks.lookers(task) == [second, third, first] and looks.is_clean())
    assert looks.read()[0][task].consensus.is_settled

    looks.request(skipped)
    wait_for(lambda: looks.listed()[skipped]["overlap"] == 2)
    for login in logins[1:]:
        assert login.skip(login.next_task(project))["task"] == skipped
    wait_for(looks.copies)
    studio.skip(studio.next_task(project))
    wait_for(lambda: looks.read()[1].skipped_by_all == {skipped} and not looks.copies())

    looks.request(withdrawn)
    wait_for(lambda: looks.listed()[withdrawn]["overlap"] == 2)
    add_batch_tab(studio.client, project)
    in_tab = {
        each["id"]
        for each in list_tasks(studio.client, project, "id", view=find_tab(studio.client, project, BATCH_TAB)["id"])
    }
    assert (withdrawn in in_tab, task in in_tab) == (True, False)
    rsel("disconnect", project)
    wait_for(looks.is_clean)


def test_one_login(studio, looks):
    project, tasks, owner = looks.project, looks.first[:3], user_id(studio)
    for n_looks in (1, 2):
        looks.request(*tasks)
        wait_for(lambda: len(looks.copies()) == 3)
        assert project_status(project)["n_tasks"] == 24
        for task in tasks:
            looks.answer(studio, task)
        wait_for(lambda n=n_looks: all(looks.lookers(task) == [owner] * n for task in tasks) and looks.is_clean())
    assert all(looks.read()[0][task].consensus.is_settled for task in tasks)
    assert [each["lead_time"] for each in looks.listed()[tasks[0]]["annotations"]] == [1.5] * 3

    looks.request(looks.first[3])
    copy = wait_for(looks.copies)[looks.first[3]]
    rsel("disconnect", project)
    with pytest.raises(StudioError, match="404"):
        studio.client.get(f"api/tasks/{copy['id']}/")


@needs_chromium
def test_the_editor_shows_no_earlier_answer(studio, looks, page):
    project, (own, skipped, *_) = looks.project, looks.first
    colleague = studio.sign_up("colleague@example.com")
    others = colleague.next_task(project)
    colleague.submit(others, true_class(others))
    looks.request(others["id"], own, skipped)
    wait_for(lambda: looks.listed()[skipped]["overlap"] == 2)
    for _ in (own, skipped):
        colleague.skip(colleague.next_task(project))
    copies = wait_for(lambda: len(found := looks.copies()) == 2 and found)

    open_editor(studio, page, project)
    for task in (others, copies[own], copies[skipped]):
        page.wait_for_function("id => window.Htx?.task?.id === id", arg=task["id"])
        expect(page.locator('input[name="lake"]')).to_be_visible()
        assert page.locator("input[type=checkbox][name]:checked").count() == 0
        assert not any(page.evaluate("() => Htx.annotationStore.annotations.map(each => each.results.length)"))
        assert "colleague" not in page.inner_text("body")
        if task is copies[skipped]:
            page.get_by_role("button", name="skip").first.click()
        else:
            page.locator(f'input[name="{true_class(task)}"]').click()
            submit(page)
    wait_for(lambda: looks.read()[1].skipped_by_all == {skipped} and not looks.copies())
    assert looks.lookers(others["id"]) == looks.lookers(own) == [user_id(studio)]
