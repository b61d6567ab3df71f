import pytest
from fastapi.testclient import TestClient

from rsel_backend.service.web import guard
from rsel_backend.service.web.routes import create_app

PAGES = ["/", "/projects", "/projects/1", "/projects/1/summary", "/projects/1/tasks/1/thumbnail", "/static/plotly.js"]


def client(rig, local=True, host="127.0.0.1:9090"):
    rig.settle()
    return TestClient(create_app(rig.worker, local=local), base_url=f"http://{host}")


@pytest.mark.parametrize("local", [True, False])
def test_every_page_needs_a_link_or_the_secret(rig, local):
    http, secret = client(rig, local), ("rsel", rig.settings.read_secret())
    assert http.get("/health").is_success
    for auth in (None, ("rsel", "wrong"), ("rsel", "")):
        assert {http.get(path, auth=auth).status_code for path in [*PAGES, "/openapi.json", "/token"]} == {401}
        answers = {http.post(path, json={}, auth=auth).status_code for path in guard.STUDIO_ROUTES}
        assert answers == {422 if local else 401}
    assert http.get("/", headers={"Authorization": "Basic %"}).headers["WWW-Authenticate"].startswith("Basic")
    assert {http.get(path, auth=secret).status_code for path in PAGES} == {200}
    http.post("/login", json={"token": rig.token()})
    assert {http.get(path).status_code for path in PAGES} == {200}


def test_a_browser_keeps_no_page_or_script_of_an_earlier_release(rig):
    http = client(rig)
    http.post("/login", json={"token": rig.token()})
    for path in ("/", "/projects/1", "/sheets/1", "/static/sheets.js", "/static/sheets.css"):
        assert http.get(path).headers["Cache-Control"] == "no-cache"
    assert "Cache-Control" not in http.get("/static/plotly.js").headers


def test_a_backend_that_was_added_with_no_secret_works_but_gives_out_no_prelabel(started):
    http, asked = client(started), {"project": 1, "tasks": [{"id": started.settle().batch[0]}]}
    assert http.post("/setup", json={"project": 1}).is_success
    assert http.post("/webhook", json={"action": "x"}).is_success
    assert http.post("/predict", json=asked).json() == {"results": [[]]}
    assert http.post("/predict", json=asked, auth=("rsel", started.settings.read_secret())).json()["results"][0]


@pytest.mark.parametrize("site", ["cross-site", "same-site"])
def test_another_site_can_only_link_to_a_page(rig, site):
    http = client(rig)
    http.post("/login", json={"token": rig.token()})
    for destination, status in (("image", 403), ("empty", 403), ("iframe", 403), ("document", 200)):
        assert (
            http.get("/projects/1", headers={"Sec-Fetch-Site": site, "Sec-Fetch-Dest": destination}).status_code
            == status
        )
    assert http.post("/webhook", json={"action": "x"}, headers={"Origin": "http://other.test"}).status_code == 403


def test_an_oversized_body_is_refused_whether_or_not_it_says_its_size(rig, monkeypatch):
    monkeypatch.setattr(guard, "MAX_BODY_BYTES", 100)
    http, json = client(rig), {"Content-Type": "application/json"}
    assert http.post("/webhook", content=b" " * 101, headers=json).status_code == 413
    assert http.post("/webhook", content=iter([b" " * 60] * 2), headers=json).status_code == 413
