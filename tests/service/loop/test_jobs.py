"""Views arrive behind the rounds, and the dashboard searches by them."""

import threading

import pytest

from rsel_backend.jobs.embedding_job import EmbeddingJob
from rsel_backend.jobs.encoding import Encoders
from rsel_backend.service.loop.sync import Wake
from tests.support.models import InProcess, know_colours


@pytest.fixture
def named(rig, monkeypatch):
    know_colours(monkeypatch)
    settings = rig.settings.model_copy(update={"view_images": 999, "text_model": "colours", "tune": False})
    rig.encoders = Encoders(settings, InProcess())
    rig.restart()
    rig.worker.setup(1, None)
    return rig


def test_rounds_do_not_wait_and_names_prelabel_before_any_label(named, monkeypatch):
    rig, released, run = named, threading.Event(), named.encoders.executor.run
    monkeypatch.setattr(rig.encoders.executor, "run", lambda *arguments: released.wait() and run(*arguments))
    status = rig.settle()
    assert (status.round, len(status.batch), status.n_prelabelled, status.views) == (1, 4, 0, [])

    released.set()
    status = rig.studied()

    assert (status.round, status.n_labelled, status.views[-1], status.background) == (2, 0, "class names", None)
    assert rig.studio.prelabels() == {task: rig.studio.truth(task) for task in rig.studio.tasks}
    assert {line["origin"] for line in rig.export("--prelabels").values()} == {"pre-label"}
    summary = rig.get("summary")
    [low, high], expected = summary["rounds"][-1]["interval"], summary["rounds"][-1]["expected"]
    assert (low < expected < high, "names alone" in summary["advice"]["reason"]) == (True, True)
    assert all(rig.get(path) for path in ("map", "batch", "findings", "tasks/3"))

    rig.label(status.batch)
    rig.studied()
    assert "features of 0 files" in rig.run("prune", "--yes").stdout
    before, n_calls = rig.studied(), len(rig.encoders.executor.calls)
    rig.restart()
    assert (before.round, rig.studied(), len(rig.encoders.executor.calls)) == (3, before, n_calls)


def test_a_large_pool_is_all_prelabelled_though_only_a_sample_is_embedded(named, monkeypatch):
    monkeypatch.setattr("rsel_backend.jobs.embedding_job.LEAST_DISTILLED", 100)
    monkeypatch.setattr("rsel_backend.jobs.embedding_job.N_SAMPLED", 100)
    named.studio.add_tasks(260)
    named.studied(Wake.EVERYTHING)
    assert named.studio.prelabels() == {task: named.studio.truth(task) for task in named.studio.tasks}
    with named.encoders.cache(named.encoders.image_text.key) as cache:
        assert 100 <= len(cache.contents()) < 200
    assert named.get("search?text=blue")["n_searched"] == 300


def test_no_job_starts_in_a_finished_set_until_images_arrive(named, monkeypatch):
    jobs, run = [], EmbeddingJob.run
    monkeypatch.setattr(EmbeddingJob, "run", lambda job, **options: jobs.append(job) or run(job, **options))
    named.studio.add_tasks(160)
    named.label(named.studied(Wake.EVERYTHING).batch)
    named.studied()
    named.run("finish", 1, "--accuracy", 0.8)
    named.settle(Wake.CHANGES)
    assert named.work().n_accepted
    named.studied(after=700)
    n_jobs, number = len(jobs), named.studied().round
    assert named.studied(Wake.ROUND).round > number and len(jobs) == n_jobs
    named.studio.add_tasks(5)
    named.studied(Wake.EVERYTHING)
    assert len(jobs) > n_jobs


def test_a_class_that_is_added_or_removed_is_named_afresh(named):
    named.studio.set_classes(["red", "green", "grey"])
    named.studied()
    named.studio.set_classes(["red", "green", "blue"])
    named.studied(Wake.EVERYTHING)
    prelabels = named.studio.prelabels()
    assert all(prelabels[task] == named.studio.truth(task) for task in prelabels if named.studio.truth(task) != "grey")
    assert set(prelabels.values()) == {"red", "green", "blue"}


def test_a_failure_is_shown_and_tried_again_while_the_loop_goes_on(named):
    named.encoders.executor.fails = {"encode_files"}
    named.label(named.studied().batch)
    status = named.studied()
    assert (status.round, status.error, status.n_prelabelled, "was killed" in status.warning) == (2, None, 36, True)
    assert "was killed" in named.get("summary")["error"]
    named.encoders.executor.fails = set()
    status = named.studied(after=700)
    assert (status.round, status.warning, len(status.views)) == (3, None, 3)


def test_what_a_search_finds_can_be_queued_from_our_page_alone(named):
    rig, http = named, named.http()
    rig.label(rig.studied().batch)
    sample = rig.audit(3)
    found = [card["task"] for card in rig.get("search?text=something <b>blue</b>")["cards"]]
    blue = {
        task for task, each in rig.studio.tasks.items() if rig.studio.truth(task) == "blue" and not each["annotations"]
    }
    assert set(found[: len(blue - set(sample))]) == blue - set(sample)
    assert not set(found) & set(sample)

    ours = {"origin": "http://localhost", "sec-fetch-site": "same-origin"}
    body = {"tasks": [*found[:6], sample[0], 999]}
    for headers in ({"sec-fetch-site": "cross-site"}, {"sec-fetch-site": "same-site"}, {"content-type": "text/plain"}):
        assert http.post("queue", json=body, headers=ours | headers).status_code == 403
    assert http.post("queue", json=body, headers=ours).json() == {"n_queued": 6}
    assert rig.studied().batch == found[:6]
    rig.label([*sample, *found[:4]])
    rig.restart()
    assert rig.studied().batch[:2] == found[4:6]
    assert [http.get("search", params={"text": text}).status_code for text in (" ", "x" * 301)] == [422] * 2


def test_search_says_why_it_is_off(started):
    answer = started.http().get("search?text=a")
    assert (answer.status_code, "RSEL_VIEW_IMAGES" in answer.text) == (409, True)
