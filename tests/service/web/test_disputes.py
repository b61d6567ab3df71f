"""Settling disputes on sheets, and the examples that are made of them."""

from playwright.sync_api import expect

from rsel_backend.kinds.registry import read_kind
from rsel_backend.labels.votes import Team
from rsel_backend.service.loop.sync import Wake
from rsel_backend.studio.config_writing import with_pictures
from rsel_backend.studio.label_config import parse
from tests.support.boxed import MIDDLE, boxes_config, boxes_result
from tests.support.browser import MARKUP, needs_chromium
from tests.support.real_studio import config, result
from tests.support.tagged import TagRig
from tests.support.teams import case_of, dispute, say, wrong_class


def deal(rig, person=1):
    return rig.post("sheets", person, reader="a", purpose="disputes")


def name_reviewer(rig, person):
    rig.store.audit_book(rig.project()).set_team(Team(reviewers=frozenset({str(person)})))


def test_only_a_reviewer_is_shown_disputes_and_their_verdict_can_be_undone(started):
    rig, (first, second, outvoted, agreed) = started, started.studio.stream()[-4:]
    rig.studio.add_people(2)
    for person in (1, 2):
        say(rig, person, agreed)
    say(rig, 3, outvoted, result=[result(rig.studio.truth(outvoted))[0] | {"origin": "prediction"}])
    dispute(rig, [outvoted, first, second])
    assert deal(rig, 4) is None
    name_reviewer(rig, 4)
    sheet = deal(rig, 4)
    assert [tile["task"] for tile in sheet["tiles"]] == [first, second, outvoted]
    assert [(each["subject"], each["people"]) for each in sheet["tiles"][2]["answers"]] == [
        (rig.studio.truth(outvoted), ["annotator3@example.com", "annotator1@example.com"]),
        (wrong_class(rig, outvoted), ["annotator2@example.com"]),
    ]
    labels = {first: wrong_class(rig, first, 2), outvoted: wrong_class(rig, outvoted)}
    rig.post(f"sheets/{sheet['id']}/confirm", 4, labels=labels)
    assert [(case_of(rig, task).answer.text, case_of(rig, task).is_settled) for task in labels] == [
        (label, True) for label in labels.values()
    ]
    assert (case_of(rig, first).by_reviewer, rig.get("summary")["n_disputes"]) == (True, 1)
    # The verdict overrules the earlier answers, which are still evidence about their authors.
    wrong = {
        each["id"]: {image["task"] for own in each["confusions"] for image in own["images"]} & labels.keys()
        for each in rig.get("team")["members"]
    }
    assert wrong == {"1": {first, outvoted}, "2": {first}, "3": {outvoted}, "4": set()}
    rig.post(f"sheets/{sheet['id']}/undo", 4)
    assert (case_of(rig, first).is_split, rig.get("summary")["n_disputes"]) == (True, 3)


def test_a_dispute_that_ends_meanwhile_is_left_alone(started):
    [task] = dispute(rig := started, rig.studio.stream()[-1:])
    rig.studio.add_people(1)
    name_reviewer(rig, 3)
    sheet = deal(rig, 3)
    rig.studio.edit(task, wrong_class(rig, task))
    rig.post(f"sheets/{sheet['id']}/confirm", 3, labels={task: rig.studio.truth(task)})
    assert case_of(rig, task).answer.text == wrong_class(rig, task)
    assert rig.post(f"sheets/{sheet['id']}/hold", 3)["left"] == {str(task): "answered"}


def test_a_dispute_about_boxes_is_settled_by_choosing_an_answer(rig):
    rig.studio.project["label_config"] = boxes_config(["red", "green"])
    rig.studio.add_people(1)
    drawn = [("red", *MIDDLE), ("red", 0.8, 0.8, 1, 1)], [("red", *MIDDLE), ("green", 0, 0, 0.2, 0.2)]
    for person, boxes in enumerate(drawn, 1):
        say(rig, person, 1, result=boxes_result(boxes))
    name_reviewer(rig, 3)
    rig.settle(Wake.EVERYTHING)
    [tile] = (sheet := deal(rig, 3))["tiles"]
    assert [len(each["drawn"]) for each in tile["answers"]] == [2, 2]
    path = f"sheets/{sheet['id']}/confirm"
    for refused in ("Answer 3", "red"):
        assert rig.http(3).post(path, json={"labels": {1: refused}}).status_code == 409
    rig.post(path, 3, labels={1: tile["answers"][1]["subject"]})
    assert ((case := case_of(rig, 1)).answer.labels, case.by_reviewer) == (["green", "red"], True)
    assert [each["words"] for each in rig.get("team")["members"][0]["confusions"]] == ["Said red for green"]
    rig.post("examples", 3, task=1, label="green")
    assert rig.get("examples")["examples"][0]["spot"] == [0, 0, 0.2, 0.2]
    assert rig.studio.project["label_config"].count("image/jpeg") == 1


def test_an_example_is_shown_on_sheets_and_in_the_editor_until_it_is_removed(started):
    rig, before = started, started.studio.project["label_config"]
    rig.studio.add_people(1)
    label = (sheet := rig.post("sheets", reader="a"))["label"]
    rig.post("sheets/release", reader="a")
    task, *others = [each for each in rig.studio.stream() if rig.studio.truth(each) == label][-4:]
    dispute(rig, [task, *others])
    assert "is not settled" in rig.http().post("examples", json={"task": task, "label": label}).text
    for each in (*others, task):
        say(rig, 3, each)
    rig.settle(Wake.CHANGES)
    assert [each["task"] for each in rig.get("examples")["settled"]] == [task, *others[::-1]]
    assert rig.http(2).post("examples", json={"task": task, "label": label}).status_code == 403
    for each in (task, task, *others[:2]):
        rig.post("examples", task=each, label=label)
    assert "limit" in rig.http().post("examples", json={"task": others[2], "label": label}).text
    assert rig.studio.project["label_config"].count("image/jpeg") == 3
    rig.settle()
    while (sheet := rig.post("sheets", reader="a"))["label"] != label:
        pass
    assert sheet["examples"][:3] == [task, *others[:2]]

    rig.studio.replace_image(task)
    rig.settle(Wake.CHANGES)
    assert [each["holds"] for each in rig.get("examples")["examples"]] == [False, True, True]
    for each in (task, *others):
        rig.post("examples/remove", task=each, label=label)
    assert rig.studio.project["label_config"].replace(" />", "/>") == before


def test_pictures_keep_a_name_as_text_and_the_users_own_html():
    plain = config([MARKUP, "cat"]).replace('value="cat"', 'value="cat" html="&lt;span&gt;Cat&lt;/span&gt;"')
    name, xml = read_kind(plain, None, None, None).form.control.name, plain
    for each in (MARKUP, "cat"):
        xml = with_pictures(xml, name, (each,), [b"one", b"two"])
    assert [each.get("html")[:9] for each in parse(xml).iter("Choice")] == ["&lt;img s", "<span>Cat"]
    assert read_kind(xml, None, None, None) == read_kind(plain, None, None, None)
    for each in (MARKUP, "cat"):
        xml = with_pictures(xml, name, (each,), [])
    assert [each.get("html") for each in parse(xml).iter("Choice")] == [None, "<span>Cat</span>"]


@needs_chromium
def test_the_owner_becomes_a_reviewer_settles_many_and_makes_an_example(started, sheet):
    rig, page = started, sheet.page
    rig.studio.add_people(1)
    for task in (tasks := rig.studio.stream()[-3:]):
        say(rig, 2, task)
        say(rig, 3, task, wrong_class(rig, task))
    rig.settle(Wake.CHANGES)
    page.goto(sheet.dashboard)
    page.get_by_role("link", name="Settle 3 disputes").click()
    page.get_by_role("button", name="Make me a reviewer").click()
    expect(page.locator("#reviewer")).to_contain_text("You are a reviewer")
    assert sheet.loaded() == tasks
    for place in (0, 1):
        page.locator(".tile").nth(place).get_by_role("button", name="annotator2").click()
    sheet.expect_marks(*map(rig.studio.truth, tasks[:2]))
    sheet.confirm()
    sheet.saved()
    assert [case_of(rig, task).by_reviewer for task in tasks] == [True, True, False]
    sheet.until(lambda: page.get_by_role("button", name="Use as example").count() == 2)
    page.get_by_role("button", name="Use as example").first.click()
    page.locator("#class-examples").get_by_role("button", name="Remove").click()
    expect(page.locator("#class-examples")).to_contain_text("no longer an example")


@needs_chromium
def test_a_key_chooses_one_of_the_answers_of_tags(rig, sheet):
    TagRig(rig, 40)
    rig.studio.add_people(1)
    for task in (1, 2):
        say(rig, 2, task, result=result("red"))
        say(rig, 3, task, result=result("red", "blue"))
    name_reviewer(rig, 1)
    rig.settle(Wake.EVERYTHING)
    sheet.open("disputes")
    sheet.press("2", "ArrowRight", "3", "2", "1")
    sheet.expect_marks("blue, red", "red")
    sheet.confirm()
    sheet.saved()
    assert [case_of(rig, task).answer.text for task in (1, 2)] == ["blue;red", "red"]
