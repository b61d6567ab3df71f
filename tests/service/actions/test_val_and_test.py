"""`rsel settle`, which has the labels of val and test asked about until they are settled."""

import pytest
from playwright.sync_api import expect

from rsel_backend.errors import InputError
from rsel_backend.model.training_set import hold_out
from rsel_backend.service.actions import training
from rsel_backend.service.loop.sync import Wake
from tests.support.browser import needs_chromium, served

SPLIT = ("--split", "80,10,10")


@pytest.fixture
def labelled(rig):
    """One person has labelled all but four tasks."""
    rig.studio.add_tasks(4)
    rig.label(range(1, 41))
    return rig


def parts(rig):
    return {task: line["split"] for task, line in rig.export(*SPLIT).items()}


def is_done(status):
    return not status.val_and_test.n_open


@pytest.mark.parametrize("people", [(2, 1, 3), (1,)])
def test_val_and_test_are_asked_about_until_settled_and_keep_their_tasks(labelled, people):
    rig, before = labelled, parts(labelled)
    tested = [task for task, part in before.items() if part != "train"]
    assert "In val, 0 of 4 labels are settled. In test, 0 of 4" in rig.said and "`rsel settle 1" in rig.said
    rig.studio.add_people(1)
    rig.studio.edit(slip := tested[0], rig.studio.truth(slip + 1))

    assert "Put 8 tasks of val and test at the front" in rig.run("settle", 1).stdout
    rig.store.audit_book(rig.project()).drop_looks()  # as a plan does when it stops
    rig.restart()
    rig.settle(Wake.CHANGES)
    assert "0 of 8 labels are settled" in rig.run("status").stdout
    rig.work(is_done, size=1, people=people)

    assert "8 of 8 labels are settled" in rig.run("status").stdout
    lines = rig.export(*SPLIT)
    assert {task: lines[task]["split"] for task in before} == before
    assert {task for task in before if lines[task]["settled"] == "1"} == set(tested)
    assert (lines[slip]["label"], len(rig.studio.tasks[slip]["annotations"])) == (rig.studio.truth(slip), 3)
    assert rig.certificate["n_settled"] == 8
    assert rig.certificate["splits"]["test"] == {"n": 4, "n_settled": 4, "n_unsettleable": 0}
    assert "rsel settle" not in rig.said and "nothing to ask" in rig.run("settle", 1).stdout


def test_it_comes_first_in_the_stream_and_can_be_stopped(labelled):
    rig = labelled
    rig.run("settle", 1)
    tested = {task for task, part in parts(rig).items() if part != "train"}
    rig.settle(Wake.CHANGES)
    assert {rig.studio.original(task) for task in rig.studio.stream(2)[:8]} == tested
    assert "no longer asked about" in rig.run("settle", 1, "--stop").stdout
    assert rig.settle(Wake.CHANGES).val_and_test is None
    assert set(rig.studio.stream(2)) == {41, 42, 43, 44}


def test_a_projects_model_is_measured_on_them(labelled, monkeypatch, tmp_path):
    def train(kind, data, *_):
        measured.extend(data.labels[content].is_settled for content in hold_out(data, 0.15, 0).measured)
        raise InputError("that is enough")

    rig, measured = labelled, []
    rig.run("settle", 1)
    rig.work(is_done, size=1, people=(2,))
    monkeypatch.setattr(training.training, "train", train)
    with pytest.raises(InputError, match="enough"):
        rig.run("train", 1, "-o", tmp_path / "model")
    assert measured == [True] * 8


def test_with_no_labels_there_is_nothing_to_settle(rig):
    rig.settle()
    with pytest.raises(InputError, match="no labels by people in val or test"):
        rig.run("settle", 1)


@pytest.mark.slow
@needs_chromium
def test_the_dashboard_offers_it_beside_a_split(labelled, page):
    with served(labelled, page.context) as url:
        page.goto(f"{url}/projects/1")
        start, stop = (page.get_by_role("button", name=name) for name in ("Settle val and test", "Stop settling"))
        page.get_by_label("Split 80/10/10").check()
        start.click()
        page.get_by_role("button", name="Start", exact=True).click()
        expect(page.locator("#job")).to_contain_text("Put 8 tasks")
        labelled.settle(Wake.CHANGES)
        page.reload()
        expect(page.locator("#words")).to_contain_text("In val and test, 0 of 8 labels are settled.")
        stop.click()
        expect(page.locator("#job")).to_contain_text("no longer asked about")
