"""Audit, cancel, label, edit, delete, accept, undo, export and restart in any order, while model and people both err.

The test keeps its own account of what people did and saw, and holds each acceptance to it. ORDER_SEEDS runs more.
"""

import copy
import os
import random
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest

from rsel_backend.core.certify.bound import most_wrong
from rsel_backend.errors import RselError
from rsel_backend.service.loop.sync import Wake
from tests.support.data import COLOURS

N_STEPS, P_SLIP, PEOPLE = 60, 0.06, (1, 2, 3)
STEPS = {
    "audit": 4, "cancel": 1, "label_audit": 7, "label": 2, "edit": 2, "delete_annotation": 2, "delete_task": 1,
    "replace_image": 1, "draft": 1, "accept": 7, "undo": 2, "restart": 1, "work": 6,
}  # fmt: skip


class Walk:
    def __init__(self, rig, seed):
        self.rig, self.studio, self.rng = rig, rig.studio, random.Random(seed)
        self.book = rig.store.audit_book(rig.project())
        self.people = self.peoples_work()
        self.sighted = set()  # annotations that began from a pre-label
        self.cancelled, self.tried = set(), set()
        self.proven = {}  # by task: its audit, label and image

    @property
    def tasks(self):
        """The project's own tasks, without the backend's temporary copies."""
        return {task: data for task, data in self.studio.tasks.items() if self.studio.original(task) == task}

    def peoples_work(self):
        return {
            task: copy.deepcopy((own, data["drafts"]))
            for task, data in self.tasks.items()
            if (own := [each for each in data["annotations"] if each["lead_time"]]) or data["drafts"]
        }

    def some(self, tasks, most):
        return self.rng.sample(sorted(tasks), min(len(tasks), self.rng.randint(1, most)))

    def having(self, annotations):
        return [task for task, data in self.tasks.items() if bool(data["annotations"]) == annotations]

    def answer(self, tasks):
        """Anybody may answer, also someone who has answered the task before."""
        for task in tasks:
            self.studio.person, slips = self.rng.choice(PEOPLE), self.rng.random() < P_SLIP
            if self.rng.random() < 0.02:
                self.studio.skip(task)
                continue
            made = self.studio.submit(task, self.rng.choice(list(COLOURS)) if slips else None)
            if made["result"][0]["origin"] != "manual":
                self.sighted.add(made["id"])

    def run(self, *arguments):
        """A command may refuse, but with one of our own errors, and without touching people's work."""
        with suppress(RselError):
            return self.rig.run(*arguments).stdout
        return ""

    def audit(self):
        self.run("audit", 1, "--size", self.rng.choice([15, 30]), "--exclude", self.rng.choice(list(COLOURS)))
        if self.rng.random() < 0.8:
            self.work()

    def cancel(self):
        if (said := self.run("audit", 1, "--cancel")).startswith("Audit"):
            self.cancelled.add(int(said.split()[1]))

    def label_audit(self):
        for audit in self.book.audits()[-1:]:
            for _ in range(self.rng.randint(1, 4)):
                left = [task for task in audit.sample if task in self.studio.tasks and not self.settled_answer(task)]
                self.answer(left if self.rng.random() < 0.7 else self.some(left, 10))
                self.people = self.peoples_work()

    def label(self):
        self.answer(self.some(self.tasks, 5))

    def edit(self):
        for task in self.some(self.having(True), 3):
            self.studio.edit(task, self.rng.choice(list(COLOURS)))

    def delete_annotation(self):
        for task in self.some(self.having(True), 10):
            self.studio.set_annotations(task, [])

    def delete_task(self):
        for task in self.some(self.tasks, 3):
            self.studio.delete_task(task)

    def replace_image(self):
        for task in self.some(self.tasks, 3):
            self.studio.replace_image(task)

    def draft(self):
        for task in self.some(self.tasks, 3):
            self.studio.draft(task)

    def restart(self):
        self.rig.restart()

    def work(self):
        assert self.rig.settle(Wake.EVERYTHING, after=self.rng.choice([0, 40])).error is None
        hidden = {task for audit in self.book.audits() if audit.state.is_blind for task in audit.sample}
        assert not [each for each in self.studio.predictions.values() if each["task"] in hidden and each["result"]]
        for data in (each for each in self.tasks.values() if not each["drafts"]):
            answers = [bool(each["lead_time"]) for each in data["annotations"] if each["result"]]
            assert len(set(answers)) < 2, "an accepted annotation stands beside a person's"
        self.check_counts()

    def check_counts(self):
        """The dashboard, the status and an export count the same labels, and the same tasks with none."""
        status, totals = self.rig.store.statuses()[0], self.rig.get("summary")["totals"]
        lines = self.rig.export() if status.n_labelled or status.n_accepted else {}  # an empty export is refused
        origins = Counter(line["origin"] for line in lines.values())
        assert origins["person"] == status.n_labelled == totals["labelled"]
        assert origins["accepted"] == status.n_accepted == totals["accepted"]
        assert origins.total() + status.coverage.n_missing == len(self.tasks)

    def undo(self):
        assert "Removed" in self.run("accept", 1, "--undo", "--yes")
        self.proven = {}

    def accept(self):
        before, precision = self.book.audits(), self.rng.choice([0.6, 0.6, 0.6, 0.8])
        which = ["--audit", self.rng.randint(1, len(before))] if before and self.rng.random() < 0.3 else []
        self.run("accept", 1, "--yes", "--precision", precision, self.rng.choice(["--write", "--no-write"]), *which)
        ledger = self.book.ledger()
        for was, audit in zip(before, ledger.audits, strict=True):
            self.tried |= {(audit.number, each.promise.precision) for each in audit.attempts}
            if audit.acceptance and not was.acceptance:
                assert audit.number not in self.cancelled
                self.check_proof(audit, ledger.labels_of(audit), precision)

    def check_proof(self, audit, labels, precision):
        """Step 3 of the proof of an audit in docs/method.md, from our own account of the settled answers."""
        frozen = self.book.frozen(audit)
        end = max(map(frozen.tasks.index, labels)) + 1
        verdicts = Counter(
            self.settled_answer(task) and self.settled_answer(task) == label
            for task, label in zip(frozen.tasks[:end], frozen.labels, strict=False)
            if task in audit.sample
        )
        bounds = [*most_wrong(len(frozen.tasks), len(audit.sample), precision, 1 - 0.95), np.inf]
        n_doubted = min(verdicts[False] + verdicts[None], len(bounds) - 1)
        assert bounds[n_doubted] - verdicts[False] <= (1 - precision) * len(labels)
        for task in labels:
            assert (task not in audit.sample, task not in self.people) == (True, True)
            self.proven[task] = (
                audit.number,
                frozen.labels[frozen.tasks.index(task)],
                self.studio.tasks[task]["data"]["photo"],
            )

    def settled_answer(self, task):
        """What at least two people said last, blind, and more than said anything else. Someone alone can repeat it."""
        given = self.people.get(task, ([], []))[0]
        blind = [each for each in given if each["id"] not in self.sighted and each["result"]]
        latest = {each["completed_by"]: each for each in blind}
        counted = latest.values() if len(latest) > 1 else blind
        top = Counter(each["result"][0]["value"]["choices"][0] for each in counted).most_common(2)
        (answer, n), (_, n_other), *_ = *top, (None, 0), (None, 0)
        return answer if n > max(n_other, 1) else None

    def check_export(self):
        try:
            lines = self.rig.export("--prelabels")
        except RselError as error:
            assert "no labels to export" in str(error)
            return
        covered = {task: each["audit"] for each in self.rig.certificate["certificates"] for task in each["tasks"]}
        for task, line in lines.items():
            if line["origin"] == "accepted":
                assert (covered.pop(task), line["label"], line["image"]) == self.proven[task]
            elif line["origin"] == "person":
                assert line["label"] in [
                    each["result"][0]["value"]["choices"][0] for each in self.people[task][0] if each["result"]
                ]
        assert (covered, self.rig.certificate["n_accepted_without_certificate"]) == ({}, 0)
        listed = {
            (audit["audit"], each["precision"])
            for audit in self.rig.certificate["audits"]
            for each in audit["attempts"]
        }
        assert listed == self.tried
        assert self.rig.certificate["overall_risk"] >= min(1, 0.05 * len(listed)) - 1e-9

    def step(self, name):
        getattr(self, name)()
        if name in ("audit", "cancel", "accept", "undo", "restart", "work"):
            assert self.peoples_work() == self.people
        self.people = self.peoples_work()
        self.check_export()


SEEDS = [0, *(pytest.param(each, marks=pytest.mark.slow) for each in range(1, int(os.getenv("ORDER_SEEDS", 6))))]


@pytest.mark.parametrize("seed", SEEDS)
def test_no_accepted_label_lacks_a_valid_certificate_and_no_persons_label_changes(started, monkeypatch, seed):
    draws, default_rng = np.random.default_rng(seed), np.random.default_rng
    monkeypatch.setattr(np.random, "default_rng", lambda *given: default_rng(*given) if given else draws)
    started.studio.misleading = set(range(seed % 9, 200, 9))
    walk = Walk(started, seed)
    for name in ("work", *walk.rng.choices(list(STEPS), list(STEPS.values()), k=N_STEPS)):
        print(name)
        walk.step(name)
    # Whatever came before, a clean audit can still be accepted.
    walk.step("undo")
    started.studio.add_tasks(120)
    started.studio.misleading = set()
    walk.answer(list(walk.tasks)[-8:])
    walk.people = walk.peoples_work()
    for name in ("cancel", "cancel", "cancel", "work"):
        walk.step(name)
    started.agree(started.audit(40))
    walk.people, before = walk.peoples_work(), walk.book.audits()[-1]
    assert "Wrote" in started.run("accept", 1, "--yes", "--precision", 0.3, "--audit", before.number).stdout
    assert started.accepted()
