"""Near-copies in a project."""

import pytest

from rsel_backend.service.loop.sync import Wake
from tests.support.data import COLOURS, encoded, near_copy, scenery

COPIES = set(range(4, 101, 4))


@pytest.fixture
def copied(rig):
    """Every red task shows one photo."""
    rig.studio.add_tasks(60)
    for task in COPIES:
        rig.studio.files[f"/data/upload/1/{task}.png"] = near_copy(scenery(0, "red"), task)
    return rig


def queued(rig):
    return {task for task, shown in rig.studio.shown().items() if shown["score"] < 0.11} & {*rig.studio.stream()}


def test_a_group_is_picked_once_and_shares_its_label_once_people_show_that_copies_agree(copied):
    rig = copied
    rig.settle()
    (original,) = COPIES & queued(rig)
    rig.label([original, 1, 2, 3])
    rig.studio.edit(original, "blue")
    asked = set(sorted(COPIES.intersection(rig.set_options(batch_size=90).batch))[:5])
    assert len(asked) == 5
    assert "original" not in rig.get(f"tasks/{max(COPIES - asked - {original})}")
    for task in asked:
        rig.studio.annotate(task, "blue")
    rig.settle(Wake.ROUND | Wake.CHANGES)
    assert {rig.studio.prelabels()[task] for task in COPIES - {original} - asked} == {"blue"}
    assert not COPIES & queued(rig)
    assert [{card["task"] for card in group["cards"]} for group in rig.get("findings")["duplicates"]] == [COPIES]
    assert rig.get(f"tasks/{max(COPIES - asked - {original})}")["original"]["task"] == min(original, *asked)

    number = rig.settle().round
    rig.restart()
    assert rig.settle().round == number


@pytest.mark.parametrize("answer", [{"was_cancelled": True, "result": []}, {"label": "None of these"}])
def test_a_group_that_was_skipped_or_fits_no_class_is_not_asked_about_again(copied, answer):
    copied.studio.set_classes([*COLOURS, "None of these"])
    copied.studio.annotate(8, **answer)
    copied.label([1, 2, 3])
    assert not COPIES & queued(copied)
    assert COPIES - {8} <= copied.studio.prelabels().keys()


def test_it_can_be_turned_off(copied):
    assert len(COPIES.intersection(copied.set_options(batch_size=90).batch)) == 1
    assert len(COPIES.intersection(copied.set_options(batch_size=90, merge_copies=False).batch)) > 10


@pytest.mark.slow
def test_a_plan_ends_on_a_pool_of_few_pictures(rig):
    rig.studio.add_tasks(120)
    for task in rig.studio.tasks:
        rig.studio.files[f"/data/upload/1/{task}.png"] = encoded(scenery(task % 4, rig.studio.truth(task)))
    rig.settle()
    rig.run("finish", 1, "--accuracy", 0.8)
    status = rig.work()
    assert (status.plan, len(rig.export())) == (None, 160)
    assert status.n_labelled < 50


def test_a_group_that_people_tell_apart_shares_nothing_and_is_pointed_out(copied):
    copied.studio.annotate(8, "blue")
    copied.label([1, 2, 3, 4])
    assert [group["split"] for group in copied.get("findings")["duplicates"]] == [True]
    assert "original" not in copied.get("tasks/100")
