"""The team's report, roles and invitations, by the routes, the command and the page."""

import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect

from rsel_backend.errors import InputError
from rsel_backend.service.loop.sync import Wake
from rsel_backend.service.web.routes import create_app
from tests.support.browser import MARKUP, log_in, needs_chromium, served
from tests.support.real_studio import result
from tests.support.tagged import TagRig
from tests.support.teams import case_of, dispute, say, unequal_team, wrong_class


def members(rig):
    return {int(each["id"]): each for each in rig.get("team")["members"]}


def test_the_page_and_the_command_name_the_hasty_one_and_the_confused_pair(started):
    unequal_team(rig := started)
    found = members(rig)
    [], [confused], [hasty] = (found[person]["findings"] for person in (1, 2, 3))
    assert confused.startswith("annotator2@example.com confuses green and red")
    assert hasty.startswith("annotator3@example.com seems hasty")
    assert (found[3]["n_answers"], found[3]["seconds"], found[3]["n_mistakes"]) == (120, 1.0, 40)
    assert found[3]["accuracy"]["low"] < 2 / 3 < found[3]["accuracy"]["high"]
    [mistake] = found[2]["confusions"]
    assert mistake["words"] == "Said green for red"
    assert {rig.studio.truth(each["task"]) for each in mistake["images"]} == {"red"}
    said = rig.run("team", 1).stdout
    assert all(each in said for each in (confused, hasty, rig.get("team")["summary"], "1.0 s"))


@pytest.mark.slow
def test_a_copier_is_named_from_the_rounds_and_an_audit(rig):
    rig.studio.add_tasks(260)
    rig.studio.misleading = set(list(rig.studio.tasks)[::3])
    rig.set_options(batch_size=30)

    def answer(task):
        rig.studio.submit(task, rig.studio.prelabels().get(task) if rig.studio.person == 2 else None)

    rig.work(lambda status: status.n_labelled >= 150, answer, size=15, people=(1, 2))
    assert not members(rig)[2]["findings"]  # No pre-label has been hidden yet.
    rig.studio.misleading &= {task for task, found in rig.studio.tasks.items() if found["annotations"]}
    for place, task in enumerate(rig.audit(100)):
        rig.studio.person = 1 + place % 2
        answer(task)
    rig.settle(Wake.CHANGES)
    found = members(rig)
    assert (found[1]["findings"], found[2]["copying"]["hidden"]["n"]) == ([], 50)
    assert "accept whatever is pre-selected. They keep 100%" in found[2]["findings"][0]


def set_role(rig, person, role, holds=True, by=None):
    return rig.http(by).post("team", json={"person": str(person), "role": role, "holds": holds})


def test_votes_that_are_set_aside_go_to_others_and_come_back_whole(started):
    rig, (both, *alone, later) = started, started.studio.stream()[-5:]
    dispute(rig, [both])
    for task in alone:
        say(rig, 2, task, wrong_class(rig, task))
    rig.settle(Wake.CHANGES)
    before = {task: line["label"] for task, line in rig.export().items()}

    assert "set aside" in rig.run("team", 1, "--set-aside", "Annotator2@example.com").stdout
    say(rig, 2, later)
    rig.settle(Wake.CHANGES)
    assert set(rig.studio.stream(1)[:4]) == {*alone, later}
    assert not any(rig.studio.shown()[task]["result"] for task in alone)
    assert (case_of(rig, both).answer.text, rig.get("team")["n_set_aside"]) == (rig.studio.truth(both), 4)
    assert members(rig)[2]["n_answers"] == 5

    set_role(rig, 2, "set_aside", False).raise_for_status()
    assert rig.get("team")["n_set_aside"] == 0  # before the loop has noticed
    rig.settle()
    assert {task: line["label"] for task, line in rig.export().items()} == before | {later: rig.studio.truth(later)}
    assert not {*alone, later} & set(rig.studio.stream(1))


def test_somebody_who_has_left_is_set_aside_by_id(started):
    say(rig := started, 7, rig.studio.stream()[0])
    assert "User 7" in rig.run("team", 1, "--set-aside", 7).stdout
    assert rig.store.audit_book(rig.project()).team().set_aside == {"7"}
    for arguments, fault in (
        (["--set-aside", 8], "no user 8"),
        (["--restore", "nobody@example.com"], "no user"),
        (["--set-aside", 7, "--restore", 7], "same person"),
    ):
        with pytest.raises(InputError, match=fault):
            rig.run("team", 1, *arguments)


def test_only_the_owners_link_changes_the_team(started):
    rig, program = started, TestClient(create_app(started.worker), base_url="http://localhost")
    assert program.get("/projects/1/team").status_code == program.get("/team/1").status_code == 401
    program.auth = "rsel", rig.settings.read_secret()
    program.headers["X-Rsel-Token"] = program.get("/token").json()
    for http in (program, rig.http(2)):
        assert http.get("http://localhost/projects/1/team").json()["is_owner"] is False
        for role in ("reviewers", "set_aside"):
            change = {"person": "2", "role": role, "holds": True}
            assert http.post("http://localhost/projects/1/team", json=change).status_code == 403
        assert http.post("http://localhost/invitations", json={"email": "new@example.com"}).status_code == 403
    assert not any(rig.store.audit_book(rig.project()).team())


def test_an_invitations_link_works_once_that_address_has_signed_up(started):
    rig = started
    made = rig.post("http://localhost/invitations", email="Annotator3@example.com")
    assert made["sign_up"] == "http://studio.test/user/signup/?token=invited"
    colleague = TestClient(rig.http().app, base_url="http://localhost")
    colleague.post("/login", json={"token": made["token"]}).raise_for_status()
    assert "have them sign up" in colleague.get("/me").text
    rig.studio.add_people(1)
    assert colleague.get("/me").json()["id"] == 3
    assert rig.post("http://localhost/invitations", email="annotator3@example.com")["sign_up"] is None
    assert rig.http().post("http://localhost/invitations", json={"email": "owner"}).status_code == 422


def test_mistakes_in_tags_are_told_by_tag(rig):
    tagged = TagRig(rig)
    rig.studio.add_people(1)
    for task in rig.studio.stream()[:80]:
        for person in (1, 2, 3):
            say(rig, person, task, result=result(*sorted(tagged.truth(task) - {"blue" if person == 3 else ""})))
    rig.settle(Wake.CHANGES)
    found = members(rig)
    assert [each["words"] for each in found[3]["confusions"]] == ["Missed blue"]
    assert (found[1]["findings"], "is wrong about blue" in found[3]["findings"][0]) == ([], True)


@needs_chromium
def test_the_page(started, page):
    unequal_team(rig := started)
    rig.studio.people[2]["first_name"] = MARKUP
    with served(rig, page) as url:
        page.goto(f"{url}/projects/1")
        page.get_by_role("button", name="Add a colleague").click()
        page.get_by_label("Their email address").fill("new@example.com")
        page.keyboard.press("Enter")
        invitation = page.get_by_label("Invitation").input_value()
        assert "/user/signup/?token=invited" in invitation
        assert f"{url}/projects/1#token=" in invitation
        page.keyboard.press("Escape")
        page.get_by_role("link", name="Team").click()
        expect(page.locator("#words")).to_contain_text(f"{MARKUP} (annotator3@example.com) seems hasty")
        expect(page.locator("#mistakes .group", has_text="Said green for red").first).to_be_visible()
        row = page.get_by_role("row").filter(has_text="annotator3")
        row.get_by_role("button", name="Set aside").click()
        page.get_by_role("dialog").get_by_role("button", name="Set aside").click()
        expect(page.locator("#words")).not_to_contain_text("hasty")
        row.get_by_role("button", name="Restore").click()
        expect(page.locator("#words")).to_contain_text("hasty")

        log_in(page, rig, url, 2)
        page.reload()
        expect(page.locator("#people tbody tr")).to_have_count(3)
        expect(page.get_by_role("button")).to_have_count(0)
