"""Second looks in the stream of the fake Label Studio, answered by scripted logins."""

import random

import pytest

from rsel_backend.labels.votes import Team
from rsel_backend.service.loop.presence import IDLE_SECONDS, REPEAT_SECONDS
from rsel_backend.service.loop.second_looks import GRACE_SECONDS, MOST_COPIES
from rsel_backend.service.loop.sync import Wake
from rsel_backend.studio.form import NoLabel
from tests.support import boxed
from tests.support.real_studio import result, tags_config

LATER, IDLE = REPEAT_SECONDS + 1, IDLE_SECONDS + 1


class Looks:
    def __init__(self, rig):
        self.rig, self.studio, self.book = rig, rig.studio, rig.store.audit_book(rig.project())
        self.studio.add_people(1)
        rig.settle()

    @property
    def synced(self):
        return self.rig.worker.loop(1).sync.latest

    def settle(self, after=0):
        assert self.rig.settle(Wake.CHANGES, after).error is None

    def submit(self, person, *tasks, label=None):
        self.studio.person = person
        for task in tasks:
            self.studio.submit(task, label)
        self.settle()

    def request(self, *tasks):
        self.book.request_looks({task: self.synced.tasks[task] for task in tasks})
        self.settle()

    def skip(self, person):
        self.studio.skip(self.studio.next_task(person))
        self.settle()

    def front(self, person):
        """The tasks that come before the picks in a login's stream, with each copy as its original."""
        shown = self.studio.shown()
        served = [task for task in self.studio.stream(person) if task in shown and shown[task]["score"] < 0.02]
        assert not any(shown[task]["result"] for task in served)
        return [self.studio.original(task) for task in served]

    def lookers(self, task):
        return [int(vote.annotator) for vote in self.synced.tasks[task].consensus.looks]

    def awaited(self):
        return self.book.ledger().awaited(self.synced.tasks)

    def skipped(self):
        return self.book.ledger().skipped(self.synced.tasks)

    def assert_nothing_left(self):
        assert self.studio.temporary_copies() == []
        overlap = self.studio.project["maximum_annotations"]
        for found in self.studio.tasks.values():
            people = {each["completed_by"] for each in found["annotations"] if not each.get("was_cancelled")}
            assert (found["overlap"], found["is_labeled"]) == (overlap, len(people) >= overlap)


@pytest.fixture
def looks(rig):
    """Login 1 has labelled tasks 1 to 8 with no form in view, so every other task has a pre-label."""
    made = Looks(rig)
    rig.label(range(1, 9))
    return made


def test_a_colleague_gets_the_task_itself_and_its_author_does_not(looks):
    looks.submit(2, 9)
    looks.request(3, 1)
    assert (looks.front(1), looks.front(2), looks.front(3), looks.awaited()) == ([], [3, 1], [3, 1], [3, 1])
    looks.submit(2, 3)
    looks.submit(3, 1)
    assert (looks.lookers(3), looks.lookers(1), looks.awaited()) == ([1, 2], [1, 3], [])
    assert looks.synced.tasks[3].consensus.is_settled
    looks.assert_nothing_left()


def test_an_answer_to_a_form_that_showed_a_prelabel_is_no_look(looks):
    shown = looks.studio.shown()[20]
    looks.studio.annotate(20, parent_prediction=shown["id"], completed_by=2)  # Its author cleared the form.
    looks.settle()
    assert (bool(shown["result"]), looks.lookers(20)) == (True, [])
    looks.request(20)
    looks.submit(1, 20)
    assert looks.lookers(20) == [1]


def test_a_withdrawn_request_shows_the_prelabel_again_and_later_answers_are_no_looks(looks):
    looks.request(20)
    assert 20 not in looks.studio.prelabels()
    looks.book.drop_looks()
    looks.settle()
    assert 20 in looks.studio.prelabels()
    looks.studio.annotate(20, parent_prediction=looks.studio.shown()[20]["id"])
    looks.settle()
    assert looks.lookers(20) == []


def test_one_login_gets_copies_which_nothing_else_sees(looks):
    rig, studio = looks.rig, looks.studio
    before, exported = rig.settle(), rig.export()
    studio.requests.clear()
    looks.request(1, 2, 3)
    assert (looks.front(1), len(studio.temporary_copies())) == ([1, 2, 3], 3)
    now = rig.settle()
    assert (now.n_tasks, now.n_embedded, now.round) == (before.n_tasks, before.n_embedded, before.round)
    for _ in range(3):
        looks.submit(1, studio.next_task(1))
        assert not looks.synced.in_full
    assert ("GET", "/api/predictions/") not in studio.requests
    moved = studio.tasks[2]["annotations"][-1]
    assert (looks.lookers(2), moved["lead_time"], looks.synced.tasks[2].consensus.is_settled) == ([1, 1], 2.0, True)
    looks.assert_nothing_left()
    looks.request(4)
    assert (len(studio.temporary_copies()), rig.export().keys()) == (1, exported.keys())


def test_a_withdrawn_copy_leaves_the_stream_at_once_but_can_still_be_submitted(looks):
    looks.request(1, 2, 3)
    copy = looks.studio.next_task(1)
    looks.book.drop_looks()
    looks.settle()
    assert looks.front(1) == []
    looks.submit(1, copy)
    assert looks.lookers(1) == [1, 1]
    looks.request(2)
    assert (looks.front(1), len(looks.studio.temporary_copies())) == ([2], 2)
    looks.submit(1, looks.studio.next_task(1))
    looks.settle(after=GRACE_SECONDS)
    looks.assert_nothing_left()


def test_a_repeat_waits_for_another_answer_or_a_pause(looks):
    looks.request(8)
    assert looks.front(1) == []
    looks.submit(1, 9)
    looks.request(9)
    assert looks.front(1) == [8]
    looks.settle(after=LATER)
    assert looks.front(1) == [8, 9]


def test_copies_are_few_at_a_time(looks):
    looks.rig.label(range(9, 41))
    looks.request(*range(1, 40))
    assert len(looks.studio.temporary_copies()) == MOST_COPIES
    looks.rig.work(until=lambda _: not looks.awaited(), size=15)
    assert all(looks.lookers(task) == [1, 1] for task in range(1, 40))
    looks.assert_nothing_left()


def test_people_join_and_leave(looks):
    looks.request(1)
    assert looks.front(1) == [1]
    looks.submit(2, 9)
    looks.request(2)
    assert (looks.front(1), looks.front(2)) == ([], [2, 1])
    looks.settle(after=IDLE)
    assert looks.front(1) == looks.front(2) == [1, 2]
    looks.submit(1, looks.studio.next_task(1))
    looks.submit(2, looks.studio.next_task(2))
    assert (looks.lookers(1), looks.lookers(2)) == ([1, 1], [1, 2])
    looks.assert_nothing_left()


def test_a_copy_goes_to_whoever_has_looked_least(looks):
    looks.submit(2, 20)
    looks.request(20)
    looks.submit(1, 20, 21)
    looks.submit(2, 22)
    looks.request(20)
    assert (looks.front(1), looks.front(2)) == ([], [20])
    looks.submit(2, looks.studio.next_task(2))
    assert looks.lookers(20) == [1, 2]
    assert not any(each.get("was_cancelled") for each in looks.studio.tasks[20]["annotations"])


def test_a_task_that_somebody_has_left_open_goes_to_another(looks):
    looks.submit(2, 9)
    looks.request(1)
    assert (looks.studio.next_task(3), looks.front(2)) == (1, [])
    for task in (10, 11):
        looks.rig.skipped_seconds += IDLE / 2
        looks.submit(2, task)
    looks.submit(2, looks.studio.next_task(2))
    assert looks.lookers(1) == [1, 2]
    looks.assert_nothing_left()


def test_a_skip_passes_the_look_on_until_nobody_is_left(looks):
    looks.submit(2, 9)
    looks.request(1)
    looks.skip(2)
    assert (looks.front(1), looks.front(2), looks.awaited(), looks.skipped()) == ([1], [], [1], set())
    looks.skip(1)
    assert (looks.front(1), looks.awaited(), looks.skipped(), looks.studio.temporary_copies()) == ([], [], {1}, [])
    assert looks.synced.tasks[1].label
    looks.rig.restart()
    looks.settle(after=IDLE)
    assert looks.skipped() == {1}
    looks.submit(3, looks.studio.next_task(3))
    assert (looks.lookers(1), looks.skipped()) == ([1, 3], set())
    looks.assert_nothing_left()


def test_an_empty_form_counts_as_a_skip(looks):
    looks.request(1)
    looks.studio.annotate(looks.studio.next_task(1), result=[])
    looks.settle(after=LATER)
    assert (looks.skipped(), looks.front(1)) == ({1}, [])


def test_people_who_are_set_aside_are_not_waited_for(looks):
    looks.submit(2, 9)
    looks.book.set_team(Team(set_aside=frozenset("2")))
    looks.request(1)
    assert looks.synced.tasks[9].no_label is NoLabel.SET_ASIDE
    assert (sorted(looks.front(1)), looks.front(2)) == ([1, 9], [])


def test_a_reviewer_who_has_answered_before_is_reached(looks):
    looks.submit(3, 20, 21)
    looks.book.set_team(Team(reviewers=frozenset("3")))
    looks.settle(after=IDLE)
    looks.submit(3, 22)
    looks.request(20)
    looks.submit(3, looks.studio.next_task(3))
    assert looks.synced.tasks[20].consensus.by_reviewer


def test_an_import_is_looked_at_by_the_login_that_it_was_written_under(rig):
    looks = Looks(rig)
    rig.studio.annotate(1, import_id=7, ground_truth=True, lead_time=None)
    looks.settle()
    looks.request(1)
    looks.submit(1, rig.studio.next_task(1))
    assert looks.lookers(1) == [1]


def test_a_project_that_wants_two_annotations(looks):
    looks.submit(2, 9)
    looks.request(1)
    looks.studio.set_overlap(2)
    looks.submit(2, 1, label="blue" if looks.studio.truth(1) != "blue" else "red")
    looks.submit(3, 10)
    looks.request(1, 2)
    assert (looks.front(3), looks.studio.tasks[1]["overlap"], looks.studio.tasks[2]["overlap"]) == ([1, 2], 3, 2)
    looks.book.drop_looks()
    looks.settle()
    looks.assert_nothing_left()


@pytest.mark.parametrize("lost", ["/api/tasks/", "/api/tasks/1/annotations/", "/api/dm/actions", "/api/predictions/"])
def test_a_lost_response_doubles_nothing(looks, lost):
    looks.studio.lose_answer_to = lost
    looks.book.request_looks({1: looks.synced.tasks[1]})
    looks.rig.settle()
    looks.settle(after=6)
    assert len(looks.studio.temporary_copies()) == 1
    looks.studio.submit(looks.studio.next_task(1))
    looks.rig.settle(Wake.CHANGES)
    looks.settle(after=6)
    assert (looks.studio.lose_answer_to, looks.lookers(1)) == (None, [1, 1])
    looks.assert_nothing_left()


@pytest.mark.parametrize("change", ["delete_task", "replace_image"])
def test_a_copy_of_an_image_that_is_gone_is_dropped(looks, change):
    looks.request(1)
    looks.studio.submit(looks.studio.next_task(1))
    getattr(looks.studio, change)(1)
    looks.settle()
    assert len(looks.studio.tasks.get(1, {"annotations": [None]})["annotations"]) == 1
    looks.assert_nothing_left()


@pytest.mark.parametrize("by_command", [True, False])
def test_disconnecting_leaves_nothing_and_keeps_the_answers(looks, by_command):
    studio = looks.studio
    looks.request(1, 2)
    looks.submit(2, 9)
    looks.request(3)
    studio.submit(studio.temporary_copies()[0])
    studio.backends = []
    if by_command:
        assert "Removed 2 temporary tasks" in looks.rig.run("disconnect", 1).stdout
    else:
        looks.rig.settle(Wake.OPTIONS)
    assert [each["completed_by"] for each in studio.tasks[1]["annotations"]] == [1, 2]
    looks.assert_nothing_left()


def test_disconnecting_keeps_an_answered_copy_of_a_task_whose_data_has_changed(looks):
    looks.request(1)
    looks.studio.submit(copy := looks.studio.temporary_copies()[0])
    looks.studio.tasks[1]["data"] = looks.studio.tasks[1]["data"] | {"note": "added since"}
    looks.studio.backends = []
    assert f"Left 1 task (#{copy})" in looks.rig.run("disconnect", 1).stdout
    assert looks.studio.temporary_copies() == [copy]


@pytest.mark.parametrize(
    ("config", "answer"),
    [
        (tags_config(["red", "green"]), result("red", "green")),
        (tags_config(["red", "green"]), []),
        (boxed.boxes_config(["red"]), boxed.boxes_result([("red", 0.1, 0.1, 0.5, 0.5)])),
    ],
    ids=["tags", "no tags", "boxes"],
)
def test_other_kinds(rig, config, answer):
    rig.studio.project["label_config"] = config
    looks = Looks(rig)
    rig.studio.annotate(1, result=answer)
    looks.settle()
    looks.request(1)
    looks.settle(after=LATER)
    rig.studio.annotate(rig.studio.next_task(1), result=answer)
    looks.settle()
    assert looks.synced.tasks[1].consensus.is_settled
    looks.assert_nothing_left()


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 20))])
def test_any_order_of_events_loses_no_answer_and_leaves_nothing(looks, seed):
    rng, studio, n_answers = random.Random(seed), looks.studio, 8
    for _ in range(60):
        event = rng.choices(["answer", "skip", "open", "request", "wait", "restart", "drop"], [12, 1, 2, 4, 2, 1, 0.5])[
            0
        ]
        if event in ("answer", "skip", "open") and (task := studio.next_task(rng.choice([1, 1, 2, 3]))):
            if event == "answer":
                studio.submit(task, rng.choice([None, None, "red"]))
                n_answers += 1
            elif event == "skip":
                studio.skip(task)
        elif event == "request":
            looks.book.request_looks({task: looks.synced.tasks[task] for task in rng.sample(range(1, 15), 3)})
        elif event == "drop":
            looks.book.drop_looks()
        elif event == "restart":
            looks.rig.restart()
        if event in ("wait", "restart") or rng.random() < 0.6:
            looks.settle(after=IDLE * (event == "wait"))
    for _ in range(30):  # Only login 1 stays.
        looks.settle(after=IDLE)
        while looks.front(1):
            looks.submit(1, studio.stream(1)[0])
            n_answers += 1
        if not looks.awaited():
            break
    assert looks.awaited() == []
    looks.book.drop_looks()
    looks.settle()
    looks.settle(after=GRACE_SECONDS)
    assert sum(len(task.votes) for task in looks.synced.tasks.values()) == n_answers
    looks.assert_nothing_left()
