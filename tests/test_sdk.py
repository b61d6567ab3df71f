"""The adapter under a stand-in for SDK 2.x. The real 1.0.9 runs in deployment/test_installs.py."""

import sys
from pathlib import Path

import pytest

from rsel_backend.service.loop.sync import Wake
from rsel_backend.studio.backend import EVENTS, PROJECT_HEADER


@pytest.fixture
def sdk(started, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent / "support" / "sdk_2")
    from label_studio_ml.api import init_app

    from rsel_backend.sdk import model

    monkeypatch.setattr(model, "_call", lambda path, body, *_: started.post(f"http://localhost{path}", **body))
    yield init_app(model_class=model.RselModel).test_client()
    for name in [name for name in sys.modules if name.startswith(("label_studio_ml", "rsel_backend.sdk"))]:
        del sys.modules[name]


def test_it_takes_our_options_and_gives_our_prelabels(started, sdk):
    asked = {"project": "1.1700000000", "schema": started.studio.project["label_config"]}
    assert sdk.post("/setup", json=asked | {"extra_params": {"batch_size": 4}}).status_code == 200
    task = started.studio.stream()[0]
    params = {"login": None, "password": None, "context": None}
    asked |= {"tasks": [{"id": task, "project": 1}], "params": params}
    assert sdk.post("/predict", json=asked).json["results"] == [[]]
    answer = sdk.post("/predict", json=asked, auth=("rsel", started.settings.read_secret())).json
    assert answer["results"][0]["result"] == started.studio.shown()[task]["result"]


def test_a_click_goes_to_the_backend_with_the_drafts_but_not_the_data(started, sdk, monkeypatch):
    calls, context, reply = [], {"result": [{"id": "a"}]}, {"results": [{"result": [{"id": "b"}]}]}
    monkeypatch.setattr("rsel_backend.sdk.model._call", lambda _, body, seconds: calls.append(body) or reply)
    asked = {
        "project": "1.17",
        "tasks": [{"id": 3, "project": 1, "data": {}, "drafts": []}],
        "params": {"context": context},
    }
    answer = sdk.post("/predict", json=asked, auth=("rsel", started.settings.read_secret())).json
    assert answer["results"] == reply["results"]
    assert calls == [{"project": 1, "tasks": [{"id": 3, "drafts": []}], "params": {"context": context}}]


def test_every_event_reaches_the_backend_with_or_without_a_payload(started, sdk, monkeypatch):
    wakes = []
    monkeypatch.setattr(started.worker, "wake", lambda *wake: wakes.append(wake))
    for event in EVENTS:
        assert sdk.post("/webhook", json={"action": event}, headers={PROJECT_HEADER: "1"}).status_code == 201
    sdk.post("/webhook", json={"action": "START_TRAINING", "project": {"id": 1, "label_config": ""}})
    assert (len(wakes), set(wakes)) == (len(EVENTS) + 1, {(1, Wake.CHANGES), (1, Wake.EVERYTHING), (1, Wake.ROUND)})
