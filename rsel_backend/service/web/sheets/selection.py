"""Choose the images that go on a sheet."""

import random
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from enum import StrEnum
from functools import partial
from itertools import islice
from typing import TypeVar

from rsel_backend.kinds.claims import MOST_OFFERED, GivenAnswers
from rsel_backend.labels.answer import Answer
from rsel_backend.service.actions.examples import claim_of
from rsel_backend.service.state.prelabels import checksum
from rsel_backend.service.state.records import Example, Round
from rsel_backend.service.state.sheet_book import Slot, Taken
from rsel_backend.service.web.dashboard.findings import suspects
from rsel_backend.service.web.dashboard.project_view import ProjectView
from rsel_backend.studio.tasks import Task

SHEET_SIZE, N_EXAMPLES = 24, 4
# A dispute takes more room than a pre-label does, since it shows who said what.
N_DISPUTES = 12
# A honeypot is a labelled image of another class. How many are missed shows how carefully people look.
HONEYPOT_PROBABILITY = 1 / 3

T = TypeVar("T")
Ranking = dict[int, tuple[str, float]]  # Each task has a claim and its error probability. The highest comes first.


class Purpose(StrEnum):
    PRELABELS = "prelabels"
    GROUP = "group"
    SUSPECTS = "suspects"
    DISPUTES = "disputes"
    INCOMPLETE = "ties"  # Browsers keep unsent sheets under this name. For whole answers it means DISPUTES.


class SheetSelector:
    def __init__(self, view: ProjectView, rounds: list[Round], verdicts: Iterable[tuple[int, int, str]]) -> None:
        assert view.kind is not None
        self._view, self._kind, self._claims = view, view.kind, view.kind.claims
        self._guesses = {task: text for made in rounds for task, text in made.guesses.items()}
        self._answered = {(task, self._claims.question(claim)) for task, _, claim in verdicts}
        self._labelled = {
            task: found.label
            for task, found in view.tasks.items()
            if found.label and task not in view.audited
            # A label from a sheet is too weak to be an example, unless the sheet only settled one tag or box of it.
            if not found.only_on_sheets or view.kind.aspects
        }

    def chooser(self, purpose: Purpose, group: Sequence[int]) -> Callable[[Taken], dict[int, Slot]]:
        """The slow part is done here, since the chooser runs while the store is locked."""
        tasks, size = self._view.tasks, SHEET_SIZE
        if purpose is Purpose.PRELABELS:
            by_subject = self._by_subject(self._by_prelabel())
            choose = partial(self._least_certain, by_subject, honeypots=True)
            return lambda taken: choose(taken.reserved | taken.sampled | taken.seen)
        if purpose is Purpose.DISPUTES:
            wanted, size = self._disputes(), N_DISPUTES
        elif self._kind.aspects:
            choose = partial(self._least_certain, self._by_subject(self._by_label_part(purpose)), honeypots=False)
            return lambda taken: choose((excluded := self._excluded(taken)) | taken.open) or choose(excluded)
        elif purpose is Purpose.SUSPECTS:
            wanted = {each.task: self._slot(each.task, each.label) for each in suspects(self._view)}
        else:
            wanted = {task: self._slot(task, None) for task in group if task in tasks and not tasks[task].label}
        # The dashboard lists these, so they are offered even if they are in the batch or on someone else's sheet.
        return lambda taken: dict(
            _first(sorted(wanted.items(), key=lambda each: each[0] in taken.open), self._excluded(taken), size)
        )

    def examples(self, subject: str, unless: Container[int], chosen: Iterable[Example]) -> dict[int, str]:
        """Return examples with their claims: those `chosen`, and then the earliest labels, which are typical picks."""
        tasks, own = self._view.tasks, self._instances(subject, unless, truly=True)
        first = {
            each.task: claim
            for each in chosen
            if self._claims.subject_of(each.label) == subject and each.task not in unless
            if (claim := claim_of(each, tasks.get(each.task), self._kind))
        }
        earliest = sorted(own, key=lambda task: tasks[task].votes[0].at)
        return dict(islice((first | {task: own[task] for task in earliest}).items(), N_EXAMPLES))

    def _disputes(self) -> dict[int, Slot]:
        """Those that no further look will settle come first, and then those that have no label."""
        found = {task: each for task, each in self._view.tasks.items() if each.is_disputed}
        order = sorted(found, key=lambda task: (not found[task].consensus.is_unsettleable, bool(found[task].label)))
        offers = (GivenAnswers.offer(list(sides(found[task]))) if self._kind.aspects else None for task in order)
        return {task: self._slot(task, offer) for task, offer in zip(order, offers, strict=True)}

    def _instances(self, subject: str, unless: Container[int], *, truly: bool) -> dict[int, str]:
        labels = (pair for pair in self._labelled.items() if pair[0] not in unless)
        return {task: claim for task, label in labels if (claim := self._claims.instance(subject, label, truly))}

    def _slot(self, task: int, shown: str | None, p_error: float = 0.0) -> Slot:
        found = self._view.tasks[task]
        return Slot(checksum(found.image), shown, p_error, len(found.votes))

    def _excluded(self, taken: Taken) -> set[int]:
        """Return the tasks to keep off a sheet. A sampled task is kept off until somebody has answered it."""
        tasks = self._view.tasks
        unread = {task for task, n_votes in taken.judged.items() if task in tasks and len(tasks[task].votes) == n_votes}
        return taken.seen | unread | {task for task in taken.sampled if task in tasks and not tasks[task].votes}

    def _by_prelabel(self) -> dict[str, list[tuple[int, float]]]:
        """Return, for each claim that the pre-labels make, its tasks and their error probabilities, highest first."""
        view = self._view
        if view.uncertain_claims is not None:
            free = {task for task, found in view.tasks.items() if found.untouched} - view.audited
            return {
                claim: [
                    each
                    for each in own
                    if each[0] in free and (each[0], self._claims.question(claim)) not in self._answered
                ]
                for claim, own in view.uncertain_claims.items()
            }
        by_label = defaultdict(list)
        for task, found in self._view.tasks.items():
            if found.untouched and (each := self._view.prelabel(task)):
                by_label[each.answer.text].append((task, 1 - each.confidence))
        return {label: sorted(own, key=lambda each: -each[1]) for label, own in by_label.items()}

    def _by_label_part(self, purpose: Purpose) -> dict[str, list[tuple[int, float]]]:
        """Return the claims about single tags or boxes that are suspect in people's labels, or left open by them."""
        view, by_claim = self._view, defaultdict(list)
        if purpose is Purpose.SUSPECTS:
            for each in suspects(view):
                by_claim[each.standing or ""].append((each.task, each.score))
        elif purpose is Purpose.INCOMPLETE:
            for claim, own in (view.uncertain_claims or {}).items():
                labels = ((task, p_error, view.tasks[task].label) for task, p_error in own if task in view.tasks)
                by_claim[claim] = [
                    (task, p_error)
                    for task, p_error, label in labels
                    if label and task not in view.audited and self._claims.holds(claim, label) is None
                ]
        return by_claim

    def _by_subject(self, by_claim: Mapping[str, list[tuple[int, float]]]) -> dict[str, Ranking]:
        """Group claims by subject. A task appears once on a sheet, so it keeps only its least certain claim."""
        found: defaultdict[str, Ranking] = defaultdict(dict)
        subjects = {claim: self._claims.subject(claim) for claim in by_claim}
        every = [(task, p_error, claim) for claim, own in by_claim.items() for task, p_error in own]
        for task, p_error, claim in sorted(every, key=lambda each: -each[1]):
            found[subjects[claim]].setdefault(task, (claim, p_error))
        return found

    def _least_certain(self, by_subject: Mapping[str, Ranking], taken: set[int], *, honeypots: bool) -> dict[int, Slot]:
        tops = {subject: top for subject, own in by_subject.items() if (top := _first(own.items(), taken, SHEET_SIZE))}
        if not tops:
            return {}
        subject = max(tops, key=lambda each: sum(p_error for _, (_, p_error) in tops[each]))
        slots = [(task, self._slot(task, claim, p_error)) for task, (claim, p_error) in tops[subject]]
        if honeypots and random.random() < HONEYPOT_PROBABILITY and (honeypot := self._honeypot(subject, taken)):
            slots[SHEET_SIZE - 1 :] = [(honeypot[0], self._slot(*honeypot)._replace(is_honeypot=True))]
        random.shuffle(slots)
        return dict(slots)

    def _honeypot(self, subject: str, taken: set[int]) -> tuple[int, str] | None:
        """Prefer an image that the model once mistook for this class, since that is how real errors look."""
        others = self._instances(subject, taken, truly=False)
        guessed = (
            (task, self._kind.form.answer.from_text(self._guesses[task])) for task in others if task in self._guesses
        )
        alike = [(task, others[task]) for task, guess in guessed if self._claims.holds(others[task], guess)]
        return random.choice(alike or list(others.items())) if others else None


def sides(task: Task) -> dict[Answer, list[str | None]]:
    """Return the answers that count, each with who gave it. The commonest comes first."""
    found = defaultdict(list)
    for vote in task.consensus.votes:
        found[vote.answer].append(vote.annotator)
    return dict(sorted(found.items(), key=lambda each: -len(each[1]))[:MOST_OFFERED])


def _first(pairs: Iterable[tuple[int, T]], taken: set[int], n: int) -> list[tuple[int, T]]:
    return list(islice((pair for pair in pairs if pair[0] not in taken), n))
