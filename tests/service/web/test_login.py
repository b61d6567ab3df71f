"""Links, their cookies, and whose name sheets are saved in."""

import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect

from rsel_backend.errors import InputError
from rsel_backend.service.state.records import Address
from rsel_backend.service.web.routes import create_app
from tests.support.browser import needs_chromium, served


def visitor(rig):
    return TestClient(create_app(rig.worker), base_url="http://localhost")


def test_a_token_that_we_did_not_make_is_refused(rig):
    http, (owner, signature), (_, other) = visitor(rig), rig.token().split("."), rig.token(2).split(".")
    for token in ("", "é", owner, f"{owner}.", f"{owner}.{other}", signature, rig.settings.read_secret()):
        assert http.post("/login", json={"token": token}).status_code == 403
    assert not http.cookies


def test_a_cookie_outlasts_a_restart_until_links_are_revoked(rig):
    rig.store.save_address(Address(url="http://localhost"))
    (first := visitor(rig)).post("/login", json={"token": rig.run("link").stdout.strip().partition("#token=")[2]})
    rig.restart()
    (second := visitor(rig)).cookies = first.cookies
    assert second.get("/me").json() == {"id": 1, "name": "annotator1@example.com", "is_owner": True}
    old = rig.token()
    link = rig.run("link", "Annotator2@example.com", "--revoke-all", "--url", "https://rsel.test/").stdout
    assert (second.get("/me").status_code, second.post("/login", json={"token": old}).status_code) == (401, 403)
    assert link == f"https://rsel.test/#token={rig.token(2)}\n"
    with pytest.raises(InputError, match="has no user 'nobody@"):
        rig.run("link", "nobody@example.com")


def test_nobody_can_write_in_anothers_name(started):
    rig, program = started, visitor(started)
    program.auth = "rsel", rig.settings.read_secret()
    program.headers["X-Rsel-Token"] = program.get("/token").json()
    assert program.post("/projects/1/queue", json={"tasks": []}).is_success
    sheet = rig.http(2).post("sheets", json={"reader": "a", "person": 1}).json()
    labels, path = {tile["task"]: tile["label"] for tile in sheet["tiles"]}, f"/projects/1/sheets/{sheet['id']}"
    for refused in ("/projects/1/sheets", f"{path}/confirm", f"{path}/undo", "/links"):
        assert program.post(refused, json={"reader": "b", "labels": labels}).status_code == 403
    assert rig.http(2).post("http://localhost/links", json={}).status_code == 403
    for action in ("confirm", "undo"):
        assert "someone else" in rig.http().post(f"http://localhost{path}/{action}", json={"labels": labels}).text

    rig.studio.down = True
    rig.post(f"http://localhost{path}/confirm", 2, labels=labels)
    rig.studio.down = False
    rig.settle()
    made = [each for task in labels for each in rig.studio.tasks[task]["annotations"] if "unique_id" in each]
    assert {each["completed_by"] for each in made} == {2}
    departed = rig.http(2)
    rig.studio.people.pop()
    assert "has no user" in departed.post("sheets", json={"reader": "a"}).text


@needs_chromium
def test_a_link_becomes_a_cookie_and_leaves_the_address_bar(started, page):
    rig, requests = started, []
    page.on("request", lambda request: requests.append(f"{request.url.partition('#')[0]} {request.headers}"))
    with served(rig) as url, served(rig) as second_url:
        page.goto(f"{url}/projects/1")
        expect(page.get_by_role("alert")).to_contain_text("run `rsel link`")
        page.goto(f"{url}/projects/1#token={rig.token()}")
        page.get_by_role("button", name="Personal links").click()
        personal = page.get_by_label("annotator2@example.com").input_value()
        assert (page.url, page.evaluate("document.cookie")) == (f"{url}/projects/1", "")

        page.goto(personal.replace(url, second_url).replace("projects", "sheets"))
        expect(page.locator("#person")).to_have_text("Saved as annotator2@example.com")
        page.goto(f"{url}/sheets/1")
        expect(page.locator("#person")).to_have_text("Saved as annotator1@example.com")
        page.goto(f"{url}/projects/1#token={rig.token(2)[:-1]}")
        expect(page.locator("body")).to_contain_text("This link is incomplete")
    assert [(each["httpOnly"], each["sameSite"]) for each in page.context.cookies()] == [(True, "Lax")] * 2
    assert not any(rig.token() in each for each in requests)
