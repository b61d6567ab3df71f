import pytest
from fastapi.testclient import TestClient

from rsel_backend.service.web.routes import create_app
from tests.support.real_studio import config, result


@pytest.fixture
def http(rig):
    http = TestClient(create_app(rig.worker))
    http.auth = "rsel", rig.settings.read_secret()
    return http


def test_routes_answer_without_asking_label_studio(rig, http):
    assert http.get("/health").json() == {"status": "UP"}
    setup = {"project": "1.1700000000", "schema": config("ab"), "extra_params": '{"batch_size": 3}'}
    assert http.post("/setup", json=setup).json() == {"model_version": "rsel-1"}
    tasks = [{"id": task, "data": {}} for task in range(1_000)]
    assert http.post("/predict", json={"project": "1.1", "tasks": tasks}).json() == {"results": [[]] * 1_000}
    assert http.post("/webhook", json={"action": "TASKS_CREATED", "project": {"id": 1}}).is_success
    assert rig.studio.requests == []


def test_predict_gives_the_published_prelabel(rig, http):
    task = rig.label(rig.settle().batch).batch[0]
    known, unknown = http.post("/predict", json={"project": "1.1", "tasks": [{"id": task}, {"id": 999}]}).json()[
        "results"
    ]
    assert (known["result"], known["model_version"], unknown) == (result(rig.studio.truth(task)), "rsel-1", [])


def test_start_training_reaches_the_worker(rig, http):
    rig.settle()
    http.post("/webhook", json={"action": "START_TRAINING", "project": {"id": 1}})
    assert rig.settle().round == 2


def test_options_come_from_label_studio_not_from_the_request(rig, http):
    rig.settle()
    http.post("/setup", json={"project": "1.1", "extra_params": {"batch_size": 9}})
    assert len(rig.settle().batch) == 4


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"schema": '<View><Text name="t" value="$t"/><Labels name="ner" toName="t"/></View>'}, '<Labels name="ner">'),
        ({"extra_params": {"batch_size": 0}}, "batch_size=0"),
        ({"extra_params": {"batchsize": 5}}, "The options are batch_size"),
        ({"extra_params": "[1"}, "must be a JSON object"),
        ({"project": "x"}, "body.project"),
    ],
)
def test_setup_refuses_with_the_cause_and_no_secret(http, body, message):
    response = http.post("/setup", json={"project": "1.1", "access_token": "hush"} | body)
    assert response.status_code == 422
    assert message in response.json()["detail"]
    assert "hush" not in response.text
