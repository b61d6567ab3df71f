import pytest

from rsel_backend.labels.votes import Team
from rsel_backend.service.loop.sync import Wake
from rsel_backend.service.state import sheet_book
from rsel_backend.service.web.sheets import selection
from tests.support.real_studio import result
from tests.support.rig import AS_REVIEWER


@pytest.fixture(autouse=True)
def without_honeypots(started, monkeypatch):
    monkeypatch.setattr(selection, "HONEYPOT_PROBABILITY", 0)


def deal(rig, person=1, **options):
    sheet = rig.post("sheets", person=person, reader=f"tab {person}", **options)
    return sheet and sheet | {"person": person}


def tasks_of(sheet):
    return [tile["task"] for tile in sheet["tiles"]]


def confirm(rig, sheet, marks=None, *, settle=True):
    """A mark of None sends the task to the queue."""
    given = {tile["task"]: tile["label"] for tile in sheet["tiles"]} | (marks or {})
    labels = {task: label for task, label in given.items() if label}
    rig.post(f"sheets/{sheet['id']}/confirm", sheet["person"], labels=labels, queued=list(given.keys() - labels.keys()))
    return settle and rig.settle()


def written(rig, task):
    return [
        (each["result"][0]["value"]["choices"][0], each.get("completed_by"))
        for each in rig.studio.tasks[task]["annotations"]
    ]


def test_verdicts_are_that_persons_annotations_and_are_counted_apart(rig):
    sheet = deal(rig, person=2)
    odd, queued, *rest = tasks_of(sheet)
    label, other = sheet["label"], next(each for each in sheet["classes"] if each != sheet["label"])
    assert (len(rest), {rig.studio.prelabels()[task] for task in tasks_of(sheet)}) == (22, {label})
    assert [written(rig, task)[0][0] for task in sheet["examples"]] == [label]
    status = confirm(rig, sheet, {odd: other, queued: None})
    confirm(rig, sheet)
    assert [written(rig, task) for task in (odd, queued, *rest)] == [[(other, 2)], [], *[[(label, 2)]] * 22]
    assert (status.batch[0], status.n_labelled) == (queued, 27)

    rig.studio.edit(odd, other)
    assert {task for task, line in rig.export().items() if line["origin"] == "sheet"} == set(rest)
    assert (rig.certificate["origins"], rig.certificate["sheets"]["n_verdicts"]) == ({"person": 5, "sheet": 22}, 22)


def test_two_people_never_get_the_same_images(rig):
    dealt = [tasks_of(sheet) for number in range(12) if (sheet := deal(rig, 1 + number % 2))]
    every = [task for tasks in dealt for task in tasks]
    assert len(every) == len(set(every)) == 196 - 4 - 10  # but for the batch and its reserve
    rig.post("sheets/release", reader="tab 1")
    assert set(tasks_of(deal(rig, 2))) <= {task for tasks in dealt[::2] for task in tasks}


@pytest.mark.parametrize("settle", [False, True])
def test_of_two_sheets_with_the_same_images_the_first_to_be_confirmed_counts(rig, monkeypatch, settle):
    lapsed = deal(rig)
    with monkeypatch.context() as patched:
        patched.setattr(sheet_book, "HOLD_SECONDS", -1)
        second = deal(rig, 2)
    assert set(tasks_of(lapsed)) == set(tasks_of(second))
    confirm(rig, lapsed, settle=settle)
    monkeypatch.setattr(sheet_book, "READ_BACK_SECONDS", 0)
    confirm(rig, second)
    assert [written(rig, task) for task in tasks_of(second)] == [[(lapsed["label"], 1)]] * 24
    told = rig.post(f"sheets/{second['id']}/confirm", 2, labels={})["left"]
    assert told == {str(task): "answered" for task in tasks_of(second)}


def test_a_sheet_that_lapsed_gives_up_the_images_that_a_sample_has_drawn(rig):
    sheet = deal(rig)
    rig.post("sheets/release", reader="tab 1")
    drawn = set(rig.audit(100)) & set(tasks_of(sheet))
    assert rig.post(f"sheets/{sheet['id']}/hold", reader="tab 1")["left"] == {str(task): "sampled" for task in drawn}
    confirm(rig, sheet)
    assert drawn and {task for task in tasks_of(sheet) if not written(rig, task)} == drawn


def test_the_work_of_others_is_never_written_over(rig):
    sheet = deal(rig)
    labelled, drafted, skipped, deleted, replaced, plain, *_ = tasks_of(sheet)
    rig.studio.annotate(labelled, "grey")
    rig.studio.draft(drafted)
    rig.studio.annotate(skipped, was_cancelled=True)
    rig.studio.delete_task(deleted)
    rig.studio.replace_image(replaced)
    assert confirm(rig, sheet).error is None
    assert [len(written(rig, task)) for task in (labelled, drafted, skipped, replaced, plain)] == [1, 0, 1, 0, 1]


@pytest.mark.parametrize("place", [0, 11, 23])
def test_a_crash_neither_loses_a_verdict_nor_doubles_one(rig, place):
    sheet = deal(rig)
    rig.studio.lose_answer_to = f"/api/tasks/{tasks_of(sheet)[place]}/annotations/"
    assert confirm(rig, sheet).error
    rig.restart()
    rig.settle()
    assert [written(rig, task) for task in tasks_of(sheet)] == [[(sheet["label"], 1)]] * 24


@pytest.mark.parametrize("settle", [False, True])
def test_undo_takes_back_only_what_nobody_has_edited(rig, settle):
    sheet = deal(rig)
    first, second, *rest = tasks_of(sheet)
    other = next(each for each in sheet["classes"] if each != sheet["label"])
    confirm(rig, sheet)
    rig.studio.edit(first, other)
    rig.post(f"sheets/{sheet['id']}/undo")
    if settle:
        assert rig.settle().n_labelled == 5
        assert not set(tasks_of(deal(rig, 2))) & set(rest)
    confirm(rig, sheet, {second: other})
    assert [written(rig, task) for task in (first, second, rest[0])] == [
        [(other, 1)],
        [(other, 1)],
        [(sheet["label"], 1)],
    ]


def test_a_sample_is_never_on_a_sheet_whichever_comes_first(rig):
    before = tasks_of(deal(rig))
    sample = rig.audit(120)
    later = [task for _ in range(9) if (sheet := deal(rig)) for task in tasks_of(sheet) + sheet["examples"]]
    assert later
    assert not set(sample) & {*before, *later}


@pytest.mark.slow
def test_a_plan_draws_round_open_sheets_and_settles_what_they_kept_from_the_draw(rig):
    rig.run("finish", 1, "--accuracy", 0.9, *AS_REVIEWER)
    rig.work(until=lambda status: status.n_to_audit)
    confirmed, abandoned = deal(rig), deal(rig)
    rig.work(until=lambda status: status.n_labelled > 52)
    confirm(rig, confirmed)
    assert rig.work(size=10).plan is None
    assert not rig.audits()[-1].sample.keys() & {*tasks_of(confirmed), *tasks_of(abandoned)}
    cases = [rig.worker.loop(1).sync.latest.tasks[task].consensus for task in tasks_of(confirmed)]
    assert len(rig.export()) == 200 and all(case.votes[0].sheet and case.is_settled for case in cases)


@pytest.mark.slow
def test_sheets_that_are_left_open_cost_a_plan_no_more_than_their_images(rig, monkeypatch):
    monkeypatch.setattr(sheet_book, "PLAN_HOLD_SECONDS", 0)
    monkeypatch.setattr("rsel_backend.service.loop.finisher.PLAN_HOLD_SECONDS", 0)
    rig.studio.add_tasks(400)
    rig.settle(Wake.EVERYTHING)
    left_open = {task for _ in range(2) for task in tasks_of(deal(rig))}
    rig.run("finish", 1, "--accuracy", 0.92, *AS_REVIEWER)
    assert rig.work(size=2).n_labelled < 40 + 48 + 70
    assert not rig.audits()[-1].sample.keys() & left_open


def test_missed_honeypots_are_reported_and_never_written(rig, monkeypatch):
    monkeypatch.setattr(selection, "HONEYPOT_PROBABILITY", 1)
    monkeypatch.setattr("rsel_backend.service.actions.honeypots.TOLERATED", 0)
    for careful in (True, False, False):
        sheet = deal(rig)
        (honeypot,) = (task for task in tasks_of(sheet) if written(rig, task))
        assert (rig.studio.truth(honeypot) != sheet["label"], len(sheet["tiles"])) == (True, 24)
        odd = {min(set(tasks_of(sheet)) - {honeypot}): rig.studio.truth(honeypot)}
        assert honeypot not in confirm(rig, sheet, {honeypot: None} if careful else odd).batch
        assert len(written(rig, honeypot)) == 1
        if careful:
            assert rig.get("summary")["sheets"]["warning"] is None
    found = rig.get("summary")["sheets"]
    assert (found["n_decoys"], found["n_missed"], found["n_verdicts"]) == (3, 2, 69)
    rig.export()
    assert "missed 2 of 3 images known to be of another class" in rig.said


def test_ties_and_suspect_labels_are_settled_and_the_earlier_annotations_stay(rig):
    tied, wrong, *others = rig.studio.stream()[:30]
    for task in (tied, wrong):
        rig.studio.annotate(task, "red" if rig.studio.truth(task) != "red" else "blue")
    rig.label([tied, *others])
    rig.store.audit_book(rig.project()).set_team(Team(reviewers=frozenset({"2"})))
    (tile,) = (ties := deal(rig, 2, purpose="disputes"))["tiles"]
    assert (tile["task"], tile["answers"][1]["subject"]) == (tied, rig.studio.truth(tied))
    confirm(rig, ties, {tied: rig.studio.truth(tied)})
    suspects = deal(rig, purpose="suspects")
    assert tasks_of(suspects)[0] == wrong
    confirm(rig, suspects, {wrong: rig.studio.truth(wrong)})
    lines = rig.export()
    assert [(lines[task]["label"], lines[task]["origin"], len(written(rig, task))) for task in (tied, wrong)] == [
        (rig.studio.truth(tied), "person", 3),
        (rig.studio.truth(wrong), "sheet", 2),
    ]
    assert (rig.get("findings")["suspects"], rig.get("summary")["n_disputes"]) == ([], 0)

    rig.studio.edit(wrong, "grey" if rig.studio.truth(wrong) != "grey" else "green")
    assert wrong not in rig.export()  # a later word counts again, and here makes a tie


def test_images_that_fit_no_class_are_given_a_new_one(rig):
    rig.studio.set_classes(["red", "green", "blue", "grey", "None of these"])
    unfit = rig.studio.stream()[:3]
    for task in unfit:
        rig.studio.annotate(task, result=result("None of these"))
    rig.settle(Wake.CHANGES)
    sheet = deal(rig, purpose="group", tasks=unfit)
    assert rig.http().post(f"sheets/{sheet['id']}/confirm", json={"labels": {unfit[0]: "pink"}}).status_code == 409
    rig.post("classes", name="pink")
    confirm(rig, sheet, dict.fromkeys(unfit, "pink"))
    assert {task for task, line in rig.export().items() if line["label"] == "pink"} == set(unfit)


def test_a_round_leaves_the_images_of_an_open_sheet(rig):
    held = {task for _ in range(7) for task in tasks_of(deal(rig))}
    for _ in range(3):
        rig.label(rig.settle().batch)
        made = rig.store.rounds(rig.project())[-1]
        assert made.picks and held.isdisjoint(made.picks + made.reserve)


def test_a_sheet_that_is_dealt_during_a_round_keeps_its_images(rig, monkeypatch):
    planner, held = rig.worker.loop(1)._planner, set()
    run_round = planner.run_round

    def dealing_meanwhile(*arguments):
        run_round(*arguments)
        held.update([] if held else [task for _ in range(7) for task in tasks_of(deal(rig))])

    monkeypatch.setattr(planner, "run_round", dealing_meanwhile)
    status = rig.label(rig.settle().batch)
    assert (status.round, len(status.batch), held & set(rig.studio.stream()[:14])) == (4, 4, set())


def test_a_label_that_is_edited_meanwhile_is_not_put_back(rig):
    wrong, *others = rig.studio.stream()[:30]
    rig.studio.annotate(wrong, "red" if rig.studio.truth(wrong) != "red" else "blue")
    rig.label(others)
    sheet = deal(rig, purpose="suspects")
    rig.studio.edit(wrong, rig.studio.truth(wrong))
    confirm(rig, sheet)
    assert wrong in tasks_of(sheet)
    assert rig.export()[wrong]["label"] == rig.studio.truth(wrong)


def test_a_group_opens_whoever_holds_its_images(rig):
    rig.studio.set_classes(["red", "green", "blue", "grey", "None of these"])
    batch, held = rig.settle(Wake.CHANGES).batch, tasks_of(deal(rig, 2))
    unfit, waiting, *_ = rig.audit(20)
    rig.studio.annotate(unfit, "None of these")
    rig.settle(Wake.CHANGES)
    group = [batch[0], held[0], unfit, waiting]
    sheet = deal(rig, purpose="group", tasks=group)
    assert set(tasks_of(sheet)) == set(group) - {waiting}  # which must still be labelled blind
    assert deal(rig, purpose="group", tasks=group, besides=[sheet["id"]]) is None


def test_marks_are_saved_though_the_class_of_the_sheet_was_removed(rig):
    sheet = deal(rig)
    marked, *rest = tasks_of(sheet)
    rig.studio.set_classes(others := [name for name in sheet["classes"] if name != sheet["label"]])
    rig.settle(Wake.CHANGES)
    confirm(rig, sheet, {marked: others[0]})
    assert [written(rig, task) for task in (marked, *rest)] == [[(others[0], 1)], *[[]] * 23]
    assert rig.post(f"sheets/{sheet['id']}/confirm", labels={})["left"] == {str(task): "unlisted" for task in rest}


def test_a_task_that_is_asked_for_waits_for_the_open_sheet_that_holds_it(rig):
    task = tasks_of(sheet := deal(rig))[0]
    rig.post("queue", tasks=[task])
    assert task not in rig.settle().batch
    rig.post("sheets/release", reader="tab 1")
    assert rig.settle().batch[0] == task
    rig.post(f"sheets/{sheet['id']}/hold", reader="the page, loaded again")
    rig.settle()
    assert set(rig.studio.stream()[:14]).isdisjoint(tasks_of(sheet))


def test_what_a_sheet_queues_outlives_a_restart_but_not_an_undo(rig):
    task = tasks_of(sheet := deal(rig))[0]
    confirm(rig, sheet, {task: None}, settle=False)
    rig.restart()
    assert rig.settle().batch[0] == task
    rig.post(f"sheets/{sheet['id']}/undo")
    rig.post("sheets/release", reader="tab 1")
    rig.settle()
    assert rig.store.checkpoint(rig.project()).requested == []
