import threading
import time

import numpy as np
import pytest
from fastapi.testclient import TestClient

from rsel_backend.encoders.cache import digest
from rsel_backend.errors import InputError
from rsel_backend.kinds.registry import read_kind
from rsel_backend.labels.masks import Mask
from rsel_backend.service.loop import click_to_mask, prompt_encoder
from rsel_backend.service.loop.sync import Wake
from rsel_backend.service.web.routes import create_app
from tests.support.mask_forms import PROMPTS, masks_config
from tests.support.processes import wait_for

CONFIG = masks_config(["red", "green"], "Polygon", pair=True, more=PROMPTS)
FORM, MASK = read_kind(CONFIG).form, Mask.of(np.ones((20, 30), bool), (64, 64), (5, 5))


class StandIn:
    """In place of `Prompter`, it records what it is asked."""

    def __init__(self):
        self.encoded, self.asked, self.error, self.may_encode = [], [], None, threading.Event()
        self.may_encode.set()

    def has(self, content):
        return content in self.encoded

    def encode(self, content, data):
        assert self.may_encode.wait(30)
        if self.error:
            raise self.error
        self.encoded.append(content)

    def mask(self, content, prompt, label, preference):
        self.asked.append((content, prompt, label, preference))
        return MASK

    def learn(self, labels):
        return f"from {len(labels)}"


def click(name, x=10, label="green", *, adds=True):
    value = {"x": x, "y": 20, "width": 0.5, "labels": [label] if label else []}
    return [{"id": name, "type": kind, "value": value, "is_positive": adds} for kind in ("keypoint", "labels")]


def rested(rig, wake=Wake.NOTHING):
    status = rig.settle(wake)
    wait_for(lambda: not rig.worker.loop(1).clicks.encoder.busy, pause=0.005)
    return status


@pytest.fixture
def sam(rig, monkeypatch):
    monkeypatch.setattr("rsel_backend.service.loop.job_runner.JobRunner.follow", lambda *_: None)
    rig.studio.project["label_config"], rig.prompter = CONFIG, StandIn()
    rig.studio.backends[0]["extra_params"] = {"merge_copies": False}
    rig.restart()
    rig.worker.setup(1, None)
    yield rig.prompter
    rig.prompter.may_encode.set()
    rig.worker.loop(1).close()


@pytest.fixture
def ask(rig, sam):
    http, login = TestClient(create_app(rig.worker)), ("rsel", rig.settings.read_secret())

    def ask(task, result, auth=login, **fields):
        body = {"project": "1.5", "tasks": [{"id": task, **fields}], "params": {"context": {"result": result}}}
        [answer] = http.post("/predict", json=body, auth=auth).raise_for_status().json()["results"]
        return answer["result"]

    return ask


def content_of(rig, task):
    return digest(rig.studio.files[rig.studio.tasks[task]["data"]["photo"]])


def test_the_head_of_the_queue_is_encoded_and_labels_teach_the_preference(rig, sam, ask):
    batch = rested(rig).batch
    assert sam.encoded[:4] == [content_of(rig, task) for task in batch]
    assert len(sam.encoded) <= click_to_mask.N_AHEAD
    result = ask(batch[0], click("a"), data={"photo": "/data/upload/1/another.png"})
    assert FORM.read(result).instances == (("green", MASK),)
    assert sam.asked[0][:3] == (content_of(rig, batch[0]), ([(0.1, 0.2, True)], None), "green")
    rig.studio.annotate(batch[0], result=result)
    rested(rig, Wake.CHANGES)
    ask(batch[1], click("b"))
    assert sam.asked[-1][3] == "from 1"


def test_further_clicks_mend_one_object_and_then_begin_the_next(rig, sam, ask):
    task = rested(rig).batch[0]
    box = [{"id": "box", "value": {"x": 10, "y": 20, "width": 40, "height": 30, "labels": ["red"]}}]
    first, mended = ask(task, box), ask(task, click("a", 30, "", adds=False))
    assert sam.asked[-1][1:3] == (([(0.3, 0.2, False)], (0.1, 0.2, 0.5, 0.5)), "red")
    assert {item["id"] for item in first} == {item["id"] for item in mended}
    second = ask(task, click("b") + click("c", 50))
    assert sam.asked[-1][1] == ([(0.1, 0.2, True), (0.5, 0.2, True)], None)
    third = ask(task, click("b") + click("c", 50) + click("d", 90), drafts=[{"result": second}])
    assert sam.asked[-1][1] == ([(0.9, 0.2, True)], None)
    assert len({each[0]["id"] for each in (first, second, third)}) == 3
    rig.studio.annotate(task, result=third)
    rested(rig, Wake.CHANGES)
    assert ask(task, click("e", adds=False)) == []


def test_what_is_no_prompt_of_a_known_task_gets_nothing(rig, sam, ask):
    task = rested(rig).batch[0]
    for result in (
        None,
        [],
        [3],
        [{"id": "a", "value": {"x": "1", "y": 2}}],
        click("a", 1e300),
        click("a", adds=False),
    ):
        assert ask(task, result, drafts=[3, {"result": [{"meta": 3}]}]) == []
    assert ask(task, click("a", label="pink")) == ask(999, click("a")) == ask(task, click("a"), auth=None) == []
    assert sam.asked == []
    ask(task, [item for number in range(500) for item in click(f"a{number}")])
    assert len(sam.asked[0][1].points) == 32


def test_a_slow_or_broken_model_holds_up_nothing(rig, sam, ask, monkeypatch, caplog):
    monkeypatch.setattr(click_to_mask, "WAIT_SECONDS", 0.05)
    sam.may_encode.clear()
    started, last = time.monotonic(), rig.settle().batch[-1]
    assert (ask(last, click("a")), rig.settle().error) == ([], None)
    assert time.monotonic() - started < 20
    sam.error = InputError("the model cannot be downloaded")
    sam.may_encode.set()
    assert (rested(rig).error, ask(last, click("a"))) == (None, [])
    assert caplog.text.count("a click gives no mask: the model cannot be downloaded") == 1
    sam.error = None
    monkeypatch.setattr(click_to_mask, "WAIT_SECONDS", 20)
    assert ask(last, click("a"))


def test_encoding_ahead_rests_while_nobody_clicks(rig, sam, ask, monkeypatch):
    monkeypatch.setattr(prompt_encoder, "MOST_UNUSED", 2)
    batch = rested(rig).batch
    assert len(sam.encoded) == 2
    assert ask(batch[0], click("a"))
    rested(rig)
    assert len(sam.encoded) == 4


def test_two_people_on_one_task_do_not_mend_each_others_masks(rig, sam, ask):
    task = rested(rig).batch[0]
    drafts = [{"user": "a@example.com", "result": ask(task, click("a"))}]
    assert ask(task, click("b", adds=False), drafts=drafts)
    drafts.append({"user": "b@example.com", "result": []})
    assert ask(task, click("c", adds=False), drafts=drafts) == []
    assert ask(task, click("d") + click("e", adds=False), drafts=drafts)
    assert ask(task, click("f", adds=False), drafts=drafts[:1]) == []


def test_the_log_says_once_why_a_click_gives_nothing(rig, sam, ask, monkeypatch, caplog):
    task = rested(rig).batch[0]

    def is_logged(reason, result):
        return ask(task, result) == ask(task, result) == [] and caplog.text.count(f"gives no mask: {reason}") == 1

    assert is_logged("an Alt+click needs", click("a", adds=False))
    assert is_logged("no class is chosen", click("b", label=""))
    assert is_logged("the clicks have different classes", click("c") + click("d", label="red"))
    monkeypatch.setattr(sam, "mask", lambda *_: None)
    assert is_logged("the model finds no object", click("e"))
    monkeypatch.setattr(prompt_encoder.PromptEncoder, "wait_for", lambda *_: None)
    assert is_logged("the image was not encoded within 20 s", click("f"))
    monkeypatch.setattr(click_to_mask, "MOST_AT_ONCE", 0)
    assert is_logged("0 other clicks", click("g"))
