import pytest

from rsel_backend.service.loop import planner, publisher
from rsel_backend.service.loop.sync import Wake
from rsel_backend.studio import queue
from tests.support.data import swatch
from tests.support.real_studio import config, result


def writes(rig):
    return [request for request in rig.studio.requests if request[0] != "GET"]


def rewrite_for_any_change(monkeypatch):
    for name in ("LEAST_SECONDS_TO_REWRITE", "REWRITE_SECONDS_EACH", "LEAST_BULK"):
        monkeypatch.setattr(queue, name, 0)


def test_with_no_labels_only_the_front_of_the_queue_is_written(rig):
    status = rig.settle()
    assert (status.round, status.activity, status.batch) == (1, "waiting for labels", rig.studio.batch())
    assert len({rig.studio.truth(task) for task in status.batch}) == 4
    assert len(rig.studio.shown()) == 4 + planner.LEAST_RESERVE
    assert rig.studio.prelabels() == {}
    assert rig.studio.project["sampling"] == "Uncertainty sampling"


def test_three_rounds_keep_one_fresh_prediction_for_each_task(rig):
    theirs = dict(
        rig.studio.create_prediction({"task": 1, "result": result("red"), "score": 0, "model_version": "theirs"})
    )
    status = rig.settle()
    for number in (2, 3, 4):
        status = rig.label(status.batch)
        assert (status.round, status.batch) == (number, rig.studio.batch())
        assert rig.studio.prelabels() == {
            task: rig.studio.truth(task) for task, data in rig.studio.tasks.items() if not data["is_labeled"]
        }
    assert {row["model_version"] for row in rig.studio.predictions.values()} == {"rsel-1", "theirs"}
    assert rig.studio.predictions[theirs["id"]] == theirs
    assert rig.encoder.n_encoded == 40


def test_while_labels_come_in_writes_are_few_and_a_second_rewrite_waits_for_a_lull(rig, monkeypatch):
    monkeypatch.setattr(publisher, "GENTLE_SECONDS", 5)
    monkeypatch.setattr(publisher, "GENTLE_WRITE_SECONDS", 0)
    rewrite_for_any_change(monkeypatch)
    rig.studio.annotate(4)
    rig.settle()
    assert rig.label([1, 5, 2, 6]).version == "rsel-2"
    status = rig.label([3, 7, 11, 15])
    assert (status.version, status.n_unwritten > 0) == ("rsel-2", True)
    assert status.batch == [task for task in rig.studio.batch() if not rig.studio.tasks[task]["is_labeled"]]
    assert rig.settle(after=31).version == "rsel-3"


@pytest.mark.parametrize("version", ["rsel-1", "rsel-2"])
def test_a_team_gets_new_picks_between_the_parts_of_a_large_bulk_write(version, rig, monkeypatch):
    monkeypatch.setattr(queue, "LEAST_SLICE", 50)
    studio = rig.studio
    studio.add_tasks(260)
    if version == "rsel-2":
        studio.annotate(4)
        rewrite_for_any_change(monkeypatch)
    rig.settle()
    answer, parts = studio._answer, []

    def labelling_meanwhile(method, path, query, body):
        response = answer(method, path, query, body)
        if path.endswith("import/predictions"):
            status = rig.store.statuses()[0]
            parts.append((status.round, body))
            if len(parts) == 1:
                monkeypatch.setattr(queue, "LEAST_SECONDS_TO_REWRITE", 1_000)
                for task in status.batch:
                    studio.annotate(task)
                rig.worker.wake(1, Wake.CHANGES)
        return response

    studio._answer = labelling_meanwhile
    status = rig.label(studio.batch())
    (first_round, first), (second_round, _), *_ = parts
    assert (second_round - first_round, max(len(body) for _, body in parts)) == (1, 50)
    assert [each["score"] for each in first] == sorted(each["score"] for each in first)
    assert (status.version, status.n_unwritten, status.batch) == (version, 0, studio.batch())
    assert studio.prelabels() == {
        task: studio.truth(task) for task, data in studio.tasks.items() if not data["is_labeled"]
    }
    current = [each["task"] for each in studio.predictions.values() if each["model_version"] == version]
    assert len(current) == len(set(current))


def test_in_a_large_project_a_bulk_write_waits_for_a_pause_but_not_for_ever(rig, monkeypatch):
    monkeypatch.setattr(publisher, "LARGE_PROJECT", 100)
    for pause, most_wait in ((11, 300), (1, 0)):
        rig.studio.add_tasks(160)
        status = rig.label(rig.studio.stream()[:4] if pause == 1 else rig.settle().batch)
        assert status.n_unwritten > 100
        assert sum(each["score"] < 0.11 for each in rig.studio.shown().values()) >= 14
        monkeypatch.setattr(publisher, "MOST_WAIT_SECONDS", most_wait)
        assert rig.settle(after=pause).n_unwritten == 0


def test_any_batch_size_labels_start_a_round(rig):
    picks = rig.settle().batch
    others = [task for task in rig.studio.tasks if task not in picks]
    assert rig.label(picks[1:]).round == 1
    assert rig.label(others[:1]).round == 2


def test_a_quiet_spell_starts_a_round_only_after_a_change(rig):
    rig.label(rig.settle().batch[:1])
    assert rig.settle(after=20).round == 1
    assert rig.settle(after=11).round == 2
    assert rig.settle(after=1_000).round == 2


def test_start_training_starts_a_round(rig):
    rig.settle()
    assert rig.settle(Wake.ROUND).round == 2


def test_doubled_and_lost_webhooks_make_one_round(rig):
    for task in rig.settle().batch:
        rig.studio.annotate(task)
    for _ in range(16):
        rig.worker.wake(1, Wake.CHANGES)
    status = rig.settle()
    assert status.round == 2
    for task in status.batch:
        rig.studio.annotate(task)
    status = rig.settle(after=11)
    assert (status.round, status.n_labelled) == (3, 8)


def test_a_restart_resumes_without_a_round_or_a_write(rig):
    before = rig.label(rig.settle().batch)
    rig.restart()
    rig.studio.requests.clear()
    assert rig.settle() == before
    assert not writes(rig)
    assert not [path for _, path in rig.studio.requests if path.startswith("/data/")]
    half_done = rig.label(before.batch[:2])
    rig.restart()
    assert rig.settle().model_copy(update={"outlooks": half_done.outlooks}) == half_done
    assert rig.label(half_done.batch).round == 3


def test_labels_made_while_we_were_stopped_count(rig):
    for task in rig.settle().batch:
        rig.studio.annotate(task)
    rig.restart()
    assert rig.settle().round == 2


def test_a_budget_is_spent_and_can_be_raised(rig):
    rig.studio.annotate(1)
    status = rig.set_options(selector="ipm", budget=6)
    status = rig.label(status.batch)
    assert (len(status.batch), status.budget_spent) == (2, 4)
    status = rig.label(status.batch)
    assert (status.activity, status.budget_spent, rig.studio.batch()) == ("the budget is spent", 6, [])
    assert len(rig.studio.prelabels()) == 33
    assert len(rig.set_options(selector="ipm", budget=9).batch) == 3


def test_an_unreadable_image_is_listed_and_tried_again(rig):
    del rig.studio.files["/data/upload/1/3.png"]
    rig.studio.files["/data/upload/1/5.png"] = b""
    status = rig.settle()
    assert [(each.task, each.reason.partition(". ")[0]) for each in status.failures] == [
        (3, "studio.test answered 404 Not Found"),
        (5, "the file is empty"),
    ]
    assert (status.n_embedded, len(status.batch)) == (38, 4)
    rig.studio.files["/data/upload/1/3.png"] = swatch("grey", 3)
    assert rig.settle(Wake.ROUND).n_embedded == 39


def test_tasks_come_and_go(rig):
    picks = rig.label(rig.settle().batch).batch
    rig.studio.add_tasks(5)
    rig.studio.delete_task(picks[0])
    status = rig.settle(after=11)
    assert (status.n_tasks, status.n_prelabelled, len(status.batch), status.error) == (44, 40, 4, None)


def test_an_empty_project_waits_for_tasks(rig):
    rig.studio.tasks.clear()
    assert rig.settle().activity == "waiting for tasks"
    rig.studio.add_tasks(2)
    status = rig.settle(Wake.CHANGES)
    assert rig.label(status.batch).activity == "nothing left to pick"


def test_a_skipped_pick_is_not_offered_again(rig):
    skipped, *picks = rig.settle().batch
    rig.studio.annotate(skipped, was_cancelled=True, result=[])
    status = rig.label(picks)
    assert (status.round, status.left_out) == (2, {"skipped": 1})
    assert rig.studio.shown()[skipped]["score"] > 0.1


def test_a_removed_class_is_reported_and_no_longer_prelabelled(rig):
    rig.label(rig.settle().batch)
    rig.studio.project["label_config"] = config(["red", "green", "blue"])
    status = rig.settle(Wake.CHANGES)
    assert status.left_out == {"labelled with a class that the config does not list": 1}
    assert set(rig.studio.prelabels().values()) == {"red", "green", "blue"}


def test_a_config_that_we_cannot_serve_is_named_until_it_is_fixed(rig):
    good = rig.studio.project["label_config"]
    rig.studio.project["label_config"] = good.replace("<Choices", '<Choices perRegion="true"')
    assert '<Choices name="scene"> labels regions' in rig.settle().error
    rig.studio.project["label_config"] = good
    assert rig.settle(after=6).error is None


def test_it_recovers_when_label_studio_comes_back(rig):
    picks = rig.settle().batch
    rig.studio.down = True
    assert "cannot reach Label Studio at http://studio.test" in rig.label(picks).error
    rig.studio.down = False
    status = rig.settle(after=6)
    assert (status.round, status.error) == (2, None)


@pytest.mark.parametrize("path", ["/api/projects/1/import/predictions", "/api/predictions/"])
def test_a_lost_answer_doubles_no_prediction(rig, path, monkeypatch):
    monkeypatch.setattr(queue, "LEAST_BULK", 0)
    for task in (1, 2, 3, 4):
        rig.studio.annotate(task)
    rig.studio.lose_answer_to = path
    assert bool(rig.settle().error) == ("import" not in path)
    assert rig.settle(after=6).n_prelabelled == len(rig.studio.predictions) == 36


def test_deleted_predictions_are_written_again(rig):
    before = rig.label(rig.settle().batch)
    rig.studio.predictions.clear()
    assert rig.settle(after=11) == before
    assert (rig.studio.batch(), len(rig.studio.prelabels())) == (before.batch, 36)


def test_settings_that_were_undone_are_set_again(rig):
    rig.settle()
    rig.studio.project.update(model_version="", sampling="Uniform sampling")
    rig.settle(Wake.CHANGES)
    assert (rig.studio.project["model_version"], rig.studio.project["sampling"]) == ("rsel-1", "Uncertainty sampling")


def test_a_project_without_our_backend_is_left_alone(rig):
    rig.settle()
    rig.studio.backends.clear()
    rig.studio.project.update(model_version="", sampling="Uniform sampling")
    rig.studio.requests.clear()
    assert "no rsel backend" in rig.settle(Wake.CHANGES).error
    rig.settle(Wake.ROUND)
    assert not writes(rig)


def test_many_changes_make_a_new_version_and_the_old_goes_when_all_is_quiet(rig, monkeypatch):
    rig.studio.annotate(4)
    rig.settle()
    copied = max(set(rig.studio.tasks) - set(rig.studio.batch()))
    rig.studio.annotate(copied, lead_time=None, parent_prediction=rig.studio.shown()[copied]["id"])
    rewrite_for_any_change(monkeypatch)
    status = rig.label(rig.studio.batch())
    assert (status.version, rig.studio.project["model_version"], status.batch) == (
        "rsel-2",
        "rsel-2",
        rig.studio.batch(),
    )

    def versions():
        return {row["model_version"] for row in rig.studio.predictions.values()}

    rig.settle(after=60)
    assert versions() == {"rsel-1", "rsel-2"}
    rig.settle(after=600)
    assert versions() == {"rsel-2", "rsel-held"}
    rig.restart()
    assert rig.settle().left_out == {"annotated from predictions in bulk, not by a person": 1}
