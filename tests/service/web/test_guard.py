import pytest
from fastapi.testclient import TestClient

from rsel_backend.service.web import guard
from rsel_backend.service.web.routes import create_app

SECRET = "a secret of some length"
PAGES = ["/", "/projects", "/projects/1", "/projects/1/summary", "/projects/1/tasks/1/thumbnail", "/static/plotly.js"]


def client(rig, secret=None, host="127.0.0.1:9090"):
    rig.settle()
    return TestClient(create_app(rig.worker, secret), base_url=f"http://{host}")


def test_with_a_secret_only_health_is_open(rig):
    http = client(rig, SECRET, "backend.test")
    assert http.get("/health").is_success
    for auth in (None, ("rsel", "wrong"), ("rsel", "")):
        assert {http.get(path, auth=auth).status_code for path in [*PAGES, "/openapi.json"]} == {401}
        assert {http.post(path, json={}, auth=auth).status_code for path in ("/setup", "/predict", "/webhook")} == {401}
    assert http.get("/", headers={"Authorization": "Basic %"}).status_code == 401
    assert {http.get(path, auth=("rsel", SECRET)).status_code for path in PAGES} == {200}


def test_with_none_pages_need_a_loopback_name(rig):
    for host, status in (("localhost:9090", 200), ("127.0.0.1", 200), ("rebound.test:9090", 403)):
        assert {client(rig, host=host).get(path).status_code for path in PAGES} == {status}
    assert client(rig, host="host.docker.internal").post("/webhook", json={"action": "x"}).is_success


@pytest.mark.parametrize("site", ["cross-site", "same-site"])
def test_another_site_can_only_link_to_a_page(rig, site):
    http = client(rig)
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
