"""A team that answers between every two steps of the loop must not keep any of the loop's work from being done."""

import random

from rsel_backend.core.certify.driver import PlanDriver
from rsel_backend.service.loop.job_runner import JobRunner
from rsel_backend.service.loop.sync import Wake
from tests.support.teams import wrong_class


def test_rounds_are_published_and_jobs_are_started_between_second_looks(started, monkeypatch):
    rig, rng, followed = started, random.Random(0), []
    monkeypatch.setattr(JobRunner, "follow", lambda _, synced, made, *others: followed.append(made))
    # A proof puts rounds off on purpose, so this plan keeps on training.
    monkeypatch.setattr(PlanDriver, "_n_picks", lambda _, k: k)
    rig.studio.misleading = set(rng.sample(list(rig.studio.tasks), 30))
    rig.set_options(batch_size=6)
    rig.run("finish", 1, "--accuracy", 0.9)
    loop, n_looks = rig.worker.loop(1), 0
    for _ in range(30):
        for rig.studio.person in (1, 2):
            for task in rig.studio.stream()[:3]:
                n_looks += bool(rig.studio.tasks[task]["annotations"])
                rig.studio.submit(task, wrong_class(rig, task) if rng.random() < 0.1 else None)
        loop.step(Wake.CHANGES)
        published = next(each for each in rig.store.rounds(rig.project()) if each.number == loop.status.round)
        assert loop.status.n_labelled - min(published.n_labels, followed[-1].round.n_labels) <= 5 * 6
    assert n_looks > 20


def test_a_team_that_runs_out_of_looks_is_given_more_before_any_round(started):
    rig = started
    rig.run("finish", 1, "--accuracy", 0.93)
    before = rig.work(until=lambda status: status.n_to_audit, size=20)
    loop, rig.studio.person = rig.worker.loop(1), 2
    assert len(loop.sync.latest.owed) <= 6
    for task in rig.studio.stream()[:20]:
        rig.studio.submit(task, None if task in loop.sync.latest.owed else wrong_class(rig, task))
    assert rig.settle(Wake.CHANGES).round == before.round
    assert len(loop.sync.latest.owed) > 14
