"""Accepting, writing and taking back, as commands, on a fake Label Studio."""

import re

import pytest
import typer

from rsel_backend.errors import InputError, RselError
from rsel_backend.service.loop.sync import Wake
from rsel_backend.service.state.audits import State


@pytest.fixture
def audited(started):
    started.agree(started.audit(80))
    return started


def annotated(rig):
    return {task for task, data in rig.studio.tasks.items() if data["annotations"]}


@pytest.mark.slow
def test_labels_accepted_without_writing_are_exported_never_picked_and_can_be_taken_back(audited):
    rig = audited
    assert "Nothing was changed" in rig.run("accept", 1, "--no-write", answer="n\n").stdout

    shown = rig.run("accept", 1, "--no-write", answer="y\n").stdout

    assert "at least 95% of these 116 pre-labels are right" in shown
    assert "overall risk" not in shown
    status = rig.settle()
    assert (status.n_labelled, status.n_accepted, status.n_prelabelled, status.batch) == (84, 116, 0, [])
    assert [line["label"] for line in rig.export().values()] == [rig.studio.truth(task) for task in rig.studio.tasks]
    accepted = list(rig.accepted())
    assert (rig.certificate["certificates"][0]["tasks"], rig.certificate["overall_risk"]) == (accepted, 0.05)
    rig.studio.annotate(accepted[0], "grey")
    assert len(rig.accepted()) == 115

    assert "Removed 115 accepted labels" in rig.run("accept", 1, "--undo", "--yes").stdout

    assert not [path for _, path in rig.studio.requests if "actions" in path]
    assert (rig.settle().n_accepted, len(rig.export())) == (0, 85)
    assert {line["origin"] for line in rig.export("--prelabels").values()} == {"person", "pre-label"}


def test_a_class_left_out_and_a_task_with_a_new_image_are_not_accepted(started):
    rig = started
    rig.agree(rig.audit(80, "--exclude", "red"))
    changed = next(task for task, label in rig.studio.prelabels().items() if label == "blue")
    rig.studio.replace_image(changed)
    rig.run("accept", 1, "--yes", "--no-write", "--precision", 0.9)
    assert (set(rig.accepted().values()), changed in rig.accepted()) == ({"green", "blue", "grey"}, False)


@pytest.mark.slow
def test_the_certificate_lists_every_audit_and_every_precision(started):
    rig = started
    rig.studio.add_tasks(200)
    rig.settle(Wake.CHANGES)
    rig.studio.misleading = set(range(0, 400, 3))
    for precisions in ((0.95, 0.9, 0.95), (0.95,)):
        rig.agree(rig.audit(80))
        for precision in precisions:
            with pytest.raises(RselError, match="audited pre-labels were wrong"):
                rig.run("accept", 1, "--yes", "--precision", precision, "--audit", len(rig.audits()))
    rig.audit(5)
    rig.run("audit", 1, "--cancel")
    rig.agree(rig.audit(5))
    rig.agree(rig.audit(40))

    assert "is at most 25%" in rig.run("accept", 1, "--yes", "--precision", 0.2).stdout

    rig.export()
    listed = [
        (audit["outcome"], sorted((each["precision"], each["outcome"]) for each in audit["attempts"]))
        for audit in rig.certificate["audits"]
    ]
    assert listed == [
        ("failed", [(0.9, "failed"), (0.95, "failed")]),
        ("failed", [(0.95, "failed")]),
        ("cancelled", []),
        ("not tried", []),
        ("accepted", [(0.2, "accepted")]),
    ]
    assert rig.certificate["overall_risk"] == rig.get("summary")["overall_risk"] == 0.25


@pytest.mark.parametrize("first", [1, 2])
def test_either_of_two_finished_audits_can_be_accepted(started, first):
    rig = started
    rig.agree(rig.audit(30, "--exclude", "red"))
    rig.agree(rig.audit(30, "--exclude", "green"))
    for number in (first, 3 - first):
        assert "Wrote" in rig.run("accept", 1, "--yes", "--precision", 0.4, "--audit", number).stdout
    assert len(rig.export()) == 200
    earlier, later = (set(each["tasks"]) for each in rig.certificate["certificates"])
    assert (bool(earlier), bool(later), earlier & later, earlier | later) == (True, True, set(), set(rig.accepted()))


def test_a_finished_audit_is_accepted_while_the_next_runs_and_spares_its_sample(audited):
    rig = audited
    sample = rig.audit(10)
    assert re.search("(?s)Audit 1: of 80.*10 tasks that another audit has drawn", rig.run("accept", 1, "--yes").stdout)
    assert (len(rig.accepted()), annotated(rig) & set(sample)) == (106, set())
    assert (rig.settle().audit, rig.studio.batch()[:10]) == (2, sample)


def test_of_two_at_once_one_wins_and_the_other_is_told(audited, monkeypatch):
    rig = audited

    def overtaken(_):
        assert "Wrote 116" in rig.run("accept", 1, "--yes", "--precision", 0.9).stdout
        return True

    monkeypatch.setattr(typer, "confirm", overtaken)
    with pytest.raises(RselError, match="audit 1 has just been accepted by another command"):
        rig.run("accept", 1, "--precision", 0.8)
    rig.export()
    assert [(each["precision"], each["n_exported"]) for each in rig.certificate["certificates"]] == [(0.9, 116)]
    assert {len(rig.studio.tasks[task]["annotations"]) for task in rig.accepted()} == {1}


def test_while_one_command_writes_the_backend_and_other_commands_keep_out(audited):
    rig = audited
    with rig.store.locks.paused(1):
        with pytest.raises(RselError, match="another command is accepting"):
            rig.run("accept", 1, "--yes")
        rig.studio.requests.clear()
        before = rig.settle(Wake.ROUND, after=20)
        assert rig.studio.requests == []
    assert rig.audits()[0].state is State.OPEN
    assert rig.settle().round == before.round + 1


def test_drafts_are_left_alone_counted_and_said(audited):
    rig = audited
    early, late, edited = sorted(rig.studio.prelabels())[:3]
    rig.studio.draft(early)
    assert "Left alone: 1 task with someone's draft" in rig.run("accept", 1, "--yes", "--no-write").stdout
    rig.studio.draft(late)
    shown = rig.run("accept", 1, "--yes").stdout
    assert ("Left alone: 1 task with someone's draft" in shown, "Wrote 114" in shown) == (True, True)
    assert not {early, late} & annotated(rig)
    rig.studio.draft(edited)

    shown = rig.run("accept", 1, "--undo", "--yes").stdout

    assert re.search("Removed 113 .*\nLeft alone: 1 accepted annotation with someone's draft", shown)
    assert all(rig.studio.tasks[task]["drafts"] for task in (early, late, edited))
    assert (edited in annotated(rig), rig.accepted()) == (True, {})
    assert "left out 1 accepted annotation taken back" in rig.said


def test_deleted_annotations_are_said_to_be_gone_and_are_written_again(audited):
    rig = audited
    rig.run("accept", 1, "--yes")
    before = rig.accepted()
    for task in list(before)[:30]:
        rig.studio.set_annotations(task, [])
    rig.settle(Wake.EVERYTHING)
    sample = rig.audit(30)  # which blanks the predictions that they were written from
    rig.run("audit", 1, "--cancel")
    assert (len(rig.accepted()), "30 accepted labels gone" in rig.said, len(sample)) == (86, True, 30)

    shown = rig.run("accept", 1, answer="n\n").stdout
    assert ("30 of them are gone from Label Studio" in shown, "Write 30 labels to Label Studio again?" in shown) == (
        True,
        True,
    )
    assert "Wrote 30" in rig.run("accept", 1, "--yes").stdout
    assert rig.accepted() == before
    assert "already" in rig.run("accept", 1, "--yes").stdout
    with pytest.raises(InputError, match=r"--precision 0\.95 --confidence 0\.95\. Give the same"):
        rig.run("accept", 1, "--precision", 0.9)


def test_after_an_undo_an_answer_given_in_sight_of_the_prelabel_proves_nothing(started):
    rig = started
    sample = rig.audit(80)
    rig.agree(sample[10:])
    rig.run("accept", 1, "--yes", "--precision", 0.6)
    rig.run("accept", 1, "--yes", "--undo")
    rig.settle(Wake.EVERYTHING)
    rig.agree(sample[:10])
    with pytest.raises(RselError, match="Start a new audit"):
        rig.run("accept", 1, "--yes")
    assert "Wrote" in rig.run("accept", 1, "--yes", "--precision", 0.6).stdout


def test_undo_removes_a_label_whose_task_gets_a_prediction_meanwhile(audited, monkeypatch):
    rig, people, act = audited, annotated(audited), audited.studio._act
    rig.run("accept", 1, "--yes")

    def touched_first(action, body):
        rig.studio.tasks[body["selectedItems"]["included"][0]]["updated_at"] = "2999-01-01T00:00:00.000000Z"
        return act(action, body)

    monkeypatch.setattr(rig.studio, "_act", touched_first)
    shown = rig.run("accept", 1, "--undo", "--yes").stdout
    assert ("Removed 116" in shown, "draft" in shown, annotated(rig)) == (True, False, people)
