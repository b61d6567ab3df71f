"""The backend rules on split votes and doubtful labels in each round, and commands read what it stored."""

import csv

import pytest

from rsel_backend.service.loop.sync import Wake
from tests.support.teams import case_of, dispute, say, wrong_class


def exported(rig, task):
    rig.run("export", 1, "-o", file := rig.folder / "labels.csv")
    return next(line["label"] for line in csv.DictReader(file.read_text().splitlines()) if line["task"] == str(task))


@pytest.fixture
def free(rig):
    """The tasks that are left once two people have labelled 32 between them."""
    rig.settle()
    for task in (tasks := list(rig.studio.tasks))[:32]:
        say(rig, 1 + task // 4 % 2, task)
    rig.settle(Wake.CHANGES)
    return tasks[32:]


def test_a_tie_is_broken_in_one_round_and_exported(rig, free):
    [task], number = dispute(rig, free[:1]), rig.settle().round
    assert case_of(rig, task).answer is None
    assert rig.settle(after=rig.settings.quiet_seconds).round == number + 1
    assert case_of(rig, task).answer.text == exported(rig, task) == rig.studio.truth(task)
    rig.restart()
    for _ in range(3):
        assert rig.settle(Wake.EVERYTHING, after=rig.settings.quiet_seconds).round == number + 1
    assert case_of(rig, task).answer.text == rig.studio.truth(task) and case_of(rig, task).is_split

    rig.studio.add_people(1)
    say(rig, 3, task, wrong_class(rig, task))
    assert exported(rig, task) == wrong_class(rig, task)


def test_the_model_is_told_how_often_people_have_differed(rig, free):
    def dissent():
        rig.settle(Wake.CHANGES | Wake.ROUND, after=rig.settings.quiet_seconds)
        return rig.worker.loop(1)._planner._learner.campaign.context.dissent

    assert dissent() == 0
    dispute(rig, free[:2])
    assert dissent() == 2 / 34


def test_a_doubtful_vote_is_exported_but_not_learnt_from_until_it_is_confirmed(rig, free):
    def n_taught():
        rig.settle(Wake.CHANGES | Wake.ROUND)
        return len(rig.worker.loop(1)._planner._learner.campaign.fit.model.source.rows)

    say(rig, 2, task := free[0], label := wrong_class(rig, task))
    assert n_taught() == 32 and case_of(rig, task).is_withheld and exported(rig, task) == label
    loop = rig.worker.loop(1)
    assert len(loop.job_runner._read_labels(loop.sync.latest)) == 32
    rig.store.dismiss(rig.project(), task, label)
    assert n_taught() == 33
