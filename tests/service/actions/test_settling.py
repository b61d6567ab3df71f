"""Plans and audits with people who make mistakes: second looks, reviewers, and what the certificate says of them."""

import random

import pytest

from rsel_backend.errors import InputError, RselError
from rsel_backend.service.actions.team import Role, set_role
from rsel_backend.service.loop.sync import Wake
from tests.support.data import COLOURS

TEAM = (1, 2, 3)
REVIEWER = "annotator2@example.com"


@pytest.fixture
def rig(rig):
    rig.studio.add_people(1)
    rig.studio.add_tasks(80)
    rig.set_options(batch_size=20)
    return rig


def slipping(rig, rates, seed=0):
    """Each login gives another class at its own rate."""
    chance, studio = random.Random(seed), rig.studio

    def answer(task):
        wrong = chance.choice([each for each in COLOURS if each != studio.truth(task)])
        studio.submit(task, wrong if chance.random() < rates[studio.person] else None)

    return answer


def label_all(rig, wrong=()):
    """One person labels every task, with its pre-label in view."""
    rig.label(rig.settle().batch)
    for task in rig.studio.stream():
        rig.studio.submit(task, rig.studio.truth(task + (task in wrong)))
    return rig.settle(Wake.CHANGES)


def n_wrong(rig):
    return sum(line["label"] != rig.studio.truth(task) for task, line in rig.export().items())


def certificate(rig):
    rig.export()
    return rig.certificate["certificates"][-1]


def advice(rig):
    rig.settle(Wake.EVERYTHING)
    return rig.get("summary")["advice"]


@pytest.mark.parametrize("seed", [0, *(pytest.param(each, marks=pytest.mark.slow) for each in range(1, 8))])
def test_a_team_that_slips_gets_a_set_as_right_as_it_is_said_to_be(rig, seed):
    chance, slip = random.Random(seed), slipping(rig, {1: 0.02, 2: 0.15, 3: 0.3}, seed)

    def answer(task):
        if chance.random() < 0.01:
            rig.restart()
        slip(task)

    rig.run("finish", 1, "--accuracy", 0.9)
    assert rig.work(answer=answer, people=chance.sample(TEAM, 3), size=7).proven == 0.9
    assert n_wrong(rig) <= 12 and certificate(rig)["agreement"]["looks_differ"] > 0.1


@pytest.mark.slow
def test_a_set_that_people_have_labelled_is_not_done_until_their_labels_are_checked(rig):
    status = label_all(rig, wrong=range(0, 120, 4))
    assert n_wrong(rig) > 20 and status.outlooks
    assert advice(rig).items() >= {"headline": "Every task has a label", "button": "plan"}.items()
    rig.press("plan", accuracy=0.9)
    status = rig.work(people=(2, 3), size=10)
    assert (status.proven, status.n_accepted, advice(rig)["headline"]) == (0.9, 0, "Done")
    assert n_wrong(rig) <= 12 and certificate(rig)["precision"] == 0
    assert {line["origin"] for line in rig.export().values()} == {"person"}


def test_a_persons_frozen_label_that_is_deleted_is_never_accepted(rig):
    label_all(rig)
    rig.run("finish", 1, "--accuracy", 0.8, "--reviewer", REVIEWER)
    rig.settle()
    deleted = max(rig.studio.tasks.keys() - rig.audits()[0].sample - set(rig.studio.temporary_copies()))
    rig.studio.set_annotations(deleted, [])
    rig.settle(Wake.EVERYTHING)
    assert rig.work(people=[2]).proven == 0.8
    assert (rig.accepted(), rig.export()[deleted]["origin"]) == ({}, "person")


def test_a_reviewers_one_answer_settles_and_the_certificate_says_so(rig):
    rig.label(rig.settle().batch)
    with pytest.raises(InputError, match=r"no user 'nobody@example\.com'"):
        rig.run("audit", 1, "--reviewer", REVIEWER, "--reviewer", "nobody@example.com")
    book = rig.store.audit_book(rig.project())
    assert (rig.audits(), book.ledger().team.reviewers) == ([], set())
    set_role(book, "3", Role.SET_ASIDE, True)
    with pytest.raises(InputError, match="set aside"):
        rig.run("audit", 1, "--reviewer", "annotator3@example.com")

    for task in rig.audit(30, "--reviewer", REVIEWER.upper()):
        rig.studio.annotate(task, completed_by=2)
    assert rig.settle(Wake.CHANGES).n_to_audit == 0
    assert "Wrote 70" in rig.run("accept", 1, "--yes", "--precision", 0.8).stdout
    assert "no reviewer now" in rig.run("audit", 1, "--cancel", "--no-reviewer").stdout

    found = certificate(rig)
    assert (found["reviewers"], found["set_aside"]) == ({"user 2": 30}, ["user 3"])
    assert "For 30 tasks, it rests on the one answer of a reviewer" in found["assumes"]
    assert (found["agreement"]["n_by_reviewer"], book.ledger().team.reviewers) == (30, set())


def test_a_slip_in_an_audit_is_not_the_models_error_and_an_unsettleable_task_is(rig):
    rig.studio.add_people(3)
    rig.label(rig.settle().batch)
    slipped, hopeless, *others = rig.audit(30)
    rig.studio.annotate(slipped, rig.studio.truth(slipped + 1), completed_by=3)
    for person, step in enumerate((0, 0, 1, 1, 2, 2), 1):
        rig.studio.annotate(hopeless, rig.studio.truth(hopeless + step), completed_by=person)
    assert rig.agree([slipped, *others]).n_to_audit == 0
    with pytest.raises(RselError, match=rf"1 task \(#{hopeless}\) that 6 looks have not settled"):
        rig.run("accept", 1, "--yes", "--precision", 0.85)
    assert f"#{hopeless}" in advice(rig)["warning"] and f"#{hopeless}" in rig.run("status").stdout
    assert "0 had a wrong pre-label and 1 has no settled" in rig.run("accept", 1, "--yes", "--precision", 0.7).stdout
    assert certificate(rig)["unsettleable"] == [hopeless]


@pytest.mark.slow
def test_a_goal_that_is_out_of_reach_is_told_with_its_cause(rig):
    studio, chance = rig.studio, random.Random(0)

    def answer(task):
        is_confused = studio.truth(task) in ("red", "green")
        studio.submit(task, chance.choice(["red", "green"]) if is_confused else None)

    rig.run("finish", 1, "--accuracy", 0.98)
    status = rig.work(until=lambda status: status.plan.stage == "stuck", answer=answer, people=TEAM, size=10)
    found = advice(rig)
    assert (found["headline"], status.outlooks) == ("The plan is stuck", [])
    for said in (found["warning"], rig.run("status").stdout, rig.run("finish", 1, "--accuracy", 0.98).stdout):
        assert "98% is out of this team's reach" in said and "most often about: green or red" in said
    rig.run("finish", 1, "--accuracy", 0.6)
    assert rig.work(answer=answer, people=TEAM, size=10).proven == 0.6


@pytest.mark.slow
def test_labels_that_change_after_a_proof_count_as_wrong_until_the_queue_has_settled_them(rig):
    rig.run("finish", 1, "--accuracy", 0.8, "--reviewer", REVIEWER)
    rig.work(people=[2], size=20)
    then, edited = certificate(rig), list(rig.accepted())[:20]
    for task in edited:
        rig.studio.edit(task, rig.studio.truth(task + 1))
    assert advice(rig)["headline"] == "The set has changed since its proof" and rig.settle(after=20).proven < 0.7
    assert set(map(rig.studio.original, rig.studio.stream(2))) == set(edited)
    assert rig.work(until=lambda status: status.proven == 0.8, people=[2]).proven == 0.8
    assert (advice(rig)["headline"], certificate(rig)["agreement"]) == ("Done", then["agreement"])


def test_a_proof_of_an_earlier_release_stays_whole_and_says_what_it_assumed(rig):
    """That release took one look at each task, and stored nothing about the team."""
    rig.run("finish", 1, "--accuracy", 0.8, "--reviewer", REVIEWER)
    rig.work(people=[2], size=20)
    book = rig.store.audit_book(rig.project())
    with book._database.transaction(write=True) as db:
        db.execute("UPDATE attempts SET basis = NULL")
    set_role(book, "2", Role.REVIEWER, False)
    assert (rig.settle(Wake.EVERYTHING).proven, advice(rig)["headline"], rig.studio.stream()) == (0.8, "Done", [])
    assert "assumed that people's labels are right" in rig.run("status").stdout
    found = certificate(rig)
    assert found["agreement"]["trusts_people"] and found["assumes"].startswith("An earlier release")
