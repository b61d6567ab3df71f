"""In Chromium, no mishap loses a mark on a sheet, or saves an image that was not seen."""

import re

import pytest
from playwright.sync_api import expect

from rsel_backend.service.loop.sync import Wake
from rsel_backend.service.state import sheet_book
from tests.support.browser import needs_chromium
from tests.support.sheet_page import SheetPage, labels

pytestmark = [needs_chromium, pytest.mark.usefixtures("started")]
N_FIRST = 4  # labels that the project starts with
BACKEND = re.compile(r"/(sheets|token)\b")


def another_tab(sheet):
    tab = SheetPage(sheet.rig, sheet.page.context.new_page(), sheet.base)
    tab.page.goto(sheet.url)
    return tab


@pytest.mark.slow
def test_one_gesture_confirms_one_sheet(rig, sheet):
    sheet.open()
    sheet.press("Enter")  # before it could be seen
    first = sheet.look()
    sheet.confirm_button.dblclick(force=True)
    second = sheet.loaded()
    assert (sheet.saved().n_labelled, set(first) & set(second)) == (N_FIRST + 24, set())

    sheet.look()
    for _ in range(4):  # the first is a press, and the others are the key's repeats
        sheet.page.keyboard.down("Enter")
        sheet.look()
    sheet.page.keyboard.up("Enter")
    assert sheet.saved().n_labelled == N_FIRST + 48

    for _ in range(8):  # drumming
        sheet.press("Enter")
        sheet.loaded()
        sheet.wait(0.3)
    assert sheet.saved().n_labelled == N_FIRST + 72


@pytest.mark.slow
def test_images_that_are_slow_or_broken_are_not_saved(rig, sheet):
    tasks, hanging = sheet.open(), []
    sheet.page.route(f"**/tasks/{tasks[0]}/thumbnail*", lambda route: route.fulfill(status=404))
    sheet.page.route(f"**/tasks/{tasks[1]}/thumbnail*", lambda route: hanging.append(route))
    sheet.page.reload(wait_until="commit")
    sheet.until(lambda: "Loading 1 image…" in sheet.page.locator("#hint").inner_text())
    sheet.wait(1.1)
    sheet.press("Space", "Enter")
    sheet.expect_marks()
    assert sheet.tasks() == tasks
    sheet.wait(10)
    expect(sheet.page.locator("#hint")).to_contain_text("2 images did not load")
    expect(sheet.confirm_button).to_contain_text("Confirm 22")
    sheet.press("Enter")
    sheet.saved()
    assert [bool(each) for each in labels(rig, tasks)] == [False, False, *[True] * 22]
    for route in hanging:
        route.abort()


@pytest.mark.slow
def test_a_sheet_that_is_undone_while_images_cannot_load_keeps_its_verdicts(rig, sheet):
    tasks, label, other = sheet.open(), sheet.label(), sheet.other_class()
    sheet.give(other, 1)
    sheet.confirm()
    sheet.saved()
    sheet.page.route("**/thumbnail*", lambda route: route.abort())
    sheet.page.reload()
    sheet.loaded()
    sheet.press("u")
    assert sheet.look() == tasks
    sheet.press("Enter")
    sheet.saved()
    assert labels(rig, tasks) == [label, other, *[label] * 22]


def test_time_in_a_hidden_tab_or_behind_the_zoom_does_not_count(sheet):
    tasks = sheet.open()
    sheet.page.evaluate("Object.defineProperty(document, 'hidden', { value: true, configurable: true })")
    sheet.wait(5)
    sheet.page.evaluate("delete document.hidden")
    sheet.press("Enter", "z")
    sheet.wait(2)
    sheet.press("Enter", "Enter")
    assert (sheet.tasks(), sheet.saved().n_labelled) == (tasks, N_FIRST)


@pytest.mark.slow
def test_marks_and_undo_survive_a_reload_and_a_link(rig, sheet):
    tasks, label, other = sheet.open(), sheet.label(), sheet.other_class()
    sheet.give(other, 1, 2, 3)
    sheet.select(0)
    sheet.page.reload()
    sheet.expect_marks("To the queue", other, other, other)
    sheet.page.get_by_role("link", name="Dashboard").click()
    expect(sheet.notices).to_contain_text("You have marks on 1 sheet")
    sheet.notices.get_by_role("link").click()
    assert sheet.confirm() == tasks
    assert sheet.saved().batch[0] == tasks[0]
    assert labels(rig, tasks) == [None, *[other] * 3, *[label] * 20]

    sheet.page.reload()
    sheet.loaded()
    sheet.press("u")
    status = sheet.saved()
    assert (sheet.tasks(), status.n_labelled, set(tasks) & set(rig.studio.batch())) == (tasks, N_FIRST, set())
    sheet.expect_marks("To the queue", other, other, other)


def test_a_confirm_during_a_restart_is_saved_even_from_the_dashboard(rig, sheet):
    tasks, label, other = sheet.open(), sheet.label(), sheet.other_class()
    sheet.give(other, 1)
    sheet.select(0)
    sheet.page.route(BACKEND, lambda route: route.abort())
    sheet.confirm()
    expect(sheet.notices).to_contain_text("This browser keeps 1 sheet")
    sheet.page.goto("about:blank")
    sheet.page.unroute(BACKEND)
    stopped = rig.worker
    rig.restart()
    vars(stopped).update(vars(rig.worker))  # the server goes on with a worker that has read nothing yet
    sheet.page.goto(sheet.dashboard)
    expect(sheet.notices).to_contain_text("This browser keeps 1 sheet")
    sheet.until(lambda: labels(rig, tasks) == [None, other, *[label] * 22] and not sheet.notices.inner_text())
    assert rig.settle(Wake.CHANGES).batch[0] == tasks[0]


@pytest.mark.slow
def test_a_reply_that_is_lost_doubles_nothing_and_a_late_request_revives_nothing(rig, sheet):
    tasks, sent = sheet.open(), []

    def lose_reply(route):
        sent.append((route.request.url.partition("/projects/1/")[2], route.request.post_data_json))
        route.fetch()
        route.abort()

    sheet.page.route(re.compile("/(confirm|undo)$"), lose_reply, times=1)
    sheet.confirm()
    sheet.saved()
    assert [len(rig.studio.tasks[task]["annotations"]) for task in tasks] == [1] * 24
    sheet.page.route(re.compile("/(confirm|undo)$"), lose_reply, times=1)
    sheet.press("u")
    sheet.saved()
    rig.post(sent[0][0], **sent[0][1])
    assert (len(sent), sheet.tasks(), rig.settle(Wake.CHANGES).n_labelled) == (2, tasks, N_FIRST)


@pytest.mark.slow
def test_two_tabs_share_their_marks_and_neither_confirms_what_it_did_not_show(rig, sheet):
    tasks, label, other = sheet.open(), sheet.label(), sheet.other_class()
    sheet.give(other, 0)
    tab = another_tab(sheet)
    tab.give(other, 1)
    sheet.expect_marks(other, other)
    tab.look()
    sheet.confirm()
    tab.expect_marks()
    tab.press("Enter")
    assert (tab.tasks(), sheet.saved().n_labelled) == (sheet.tasks(), N_FIRST + 24)
    assert labels(rig, tasks) == [other, other, *[label] * 22]


@pytest.mark.slow
def test_marks_outlast_a_hold_though_the_images_were_dealt_again(rig, sheet, monkeypatch):
    tasks, label, other = sheet.open(), sheet.label(), sheet.other_class()
    sheet.give(other, 0)
    sheet.page.goto("about:blank")
    with monkeypatch.context() as patched:
        patched.setattr(sheet_book, "HOLD_SECONDS", -1)
        rival = rig.post("sheets", person=2, reader="elsewhere")
    assert {tile["task"] for tile in rival["tiles"]} == set(tasks)
    rig.post(f"sheets/{rival['id']}/confirm", person=2, labels={tasks[5]: other})
    sheet.open()
    expect(sheet.page.locator("#hint")).to_contain_text("1 image changed elsewhere")
    sheet.confirm()
    sheet.saved()
    assert labels(rig, tasks) == [other, *[label] * 4, other, *[label] * 18]
    assert len(rig.studio.tasks[tasks[5]]["annotations"]) == 1


def test_the_person_is_told_of_images_that_were_answered_elsewhere(rig, sheet):
    (early, late, drafted, *_), other = sheet.open(), sheet.other_class()
    sheet.give(other, 0, 1)
    rig.label([early])
    sheet.until(lambda: sheet.page.locator(".tile.left").count() == 1)
    sheet.expect_marks(f"Answered elsewhere meanwhile. You said {other}", other)
    sheet.look()
    rig.studio.annotate(late, "grey")  # which the backend has yet to read
    rig.studio.draft(drafted)
    sheet.press("Enter")
    assert sheet.saved().n_labelled == N_FIRST + 23
    sheet.page.reload()
    expect(sheet.notices).to_contain_text(f"1 verdict could not be saved: #{late} (you said {other}).")
    expect(sheet.notices).to_contain_text(f"Someone has a draft of it, so 1 verdict could not be saved: #{drafted}.")
    sheet.notices.get_by_role("button", name="Dismiss").click()
    expect(sheet.notices).to_be_empty()


def test_a_sheet_with_a_class_that_is_gone_comes_back_with_its_marks(rig, sheet):
    tasks, other = sheet.open(), sheet.other_class()
    sheet.give(other, 0)
    sheet.look()
    rig.studio.set_classes([name for name in ("red", "green", "blue", "grey") if name != other])
    rig.settle(Wake.CHANGES)
    sheet.press("Enter")
    expect(sheet.notices).to_contain_text(f"A sheet was not saved. The project has no class '{other}'")
    sheet.page.reload()
    sheet.expect_marks(other)
    assert (sheet.tasks(), labels(rig, tasks)) == (tasks, [None] * 24)
