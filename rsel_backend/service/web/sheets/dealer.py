"""Which images go on a sheet."""

import random
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from enum import StrEnum
from functools import partial
from itertools import islice
from typing import TypeVar

from rsel_backend.service.state.prelabels import checksum
from rsel_backend.service.state.records import Round
from rsel_backend.service.state.sheet_book import Slot, Taken
from rsel_backend.service.web.dashboard.board import Board
from rsel_backend.service.web.dashboard.findings import suspects
from rsel_backend.studio.form import NoLabel

SHEET_SIZE, N_EXAMPLES = 24, 4
DECOY_CHANCE = 1 / 3

T = TypeVar("T")
Doubted = dict[int, tuple[str, float]]  # tasks, the most doubtful first, each with a claim and its doubt


class Purpose(StrEnum):
    PRELABELS = "prelabels"
    GROUP = "group"
    SUSPECTS = "suspects"
    TIES = "ties"


class Dealer:
    def __init__(self, board: Board, rounds: list[Round], verdicts: Iterable[tuple[int, int, str]]) -> None:
        assert board.kind is not None
        self._board, self._kind, self._claims = board, board.kind, board.kind.claims
        self._guesses = {task: text for made in rounds for task, text in made.guesses.items()}
        self._said = {(task, self._claims.question(claim)) for task, _, claim in verdicts}
        self._labelled = {
            task: found.label
            for task, found in board.tasks.items()
            if found.label and task not in board.audited
            # A verdict on one aspect leaves the rest of a label as good as it was.
            if not found.glanced or board.kind.aspects
        }

    def chooser(self, purpose: Purpose, group: Sequence[int]) -> Callable[[Taken], dict[int, Slot]]:
        """The slow part is done here, since the chooser runs while the store is locked."""
        tasks = self._board.tasks
        if purpose is Purpose.PRELABELS:
            by_subject = self._by_subject(self._by_prelabel())
            return lambda taken: self._most_doubtful(
                by_subject, taken.reserved | taken.sampled | taken.seen, decoys=True
            )
        if self._kind.aspects:
            choose = partial(self._most_doubtful, self._by_subject(self._by_aspect(purpose)), decoys=False)
            return lambda taken: choose((barred := self._barred(taken)) | taken.open) or choose(barred)
        if purpose is Purpose.SUSPECTS:
            wanted = {each.task: self._slot(each.task, each.label) for each in suspects(self._board)}
        elif purpose is Purpose.TIES:
            wanted = {task: self._slot(task, None) for task, found in tasks.items() if found.no_label is NoLabel.TIED}
        else:
            wanted = {task: self._slot(task, None) for task in group if task in tasks and not tasks[task].label}
        # The dashboard lists these, so they are dealt even if they are in the batch or on someone else's sheet.
        return lambda taken: dict(
            _first(sorted(wanted.items(), key=lambda each: each[0] in taken.open), self._barred(taken), SHEET_SIZE)
        )

    def examples(self, subject: str, unless: Container[int]) -> dict[int, str]:
        """Tasks, each with a true claim. The earliest, since those were picked for being typical."""
        own = self._instances(subject, unless, truly=True)
        return {
            task: own[task] for task in sorted(own, key=lambda task: self._board.tasks[task].votes[0].at)[:N_EXAMPLES]
        }

    def _instances(self, subject: str, unless: Container[int], *, truly: bool) -> dict[int, str]:
        labels = (pair for pair in self._labelled.items() if pair[0] not in unless)
        return {task: claim for task, label in labels if (claim := self._claims.instance(subject, label, truly))}

    def _slot(self, task: int, shown: str | None, doubt: float = 0.0) -> Slot:
        found = self._board.tasks[task]
        return Slot(checksum(found.image), shown, doubt, len(found.votes))

    def _barred(self, taken: Taken) -> set[int]:
        """A sample's task may be settled once it has an answer, since an audit reads only the answers given blind."""
        tasks = self._board.tasks
        unread = {task for task, n_votes in taken.judged.items() if task in tasks and len(tasks[task].votes) == n_votes}
        return taken.seen | unread | {task for task in taken.sampled if task in tasks and not tasks[task].votes}

    def _by_prelabel(self) -> dict[str, list[tuple[int, float]]]:
        """Each claim's tasks with their doubts, the highest first."""
        board = self._board
        if board.doubts is not None:
            free = {task for task, found in board.tasks.items() if found.untouched} - board.audited
            return {
                claim: [
                    each
                    for each in own
                    if each[0] in free and (each[0], self._claims.question(claim)) not in self._said
                ]
                for claim, own in board.doubts.items()
            }
        by_label = defaultdict(list)
        for task, found in self._board.tasks.items():
            if found.untouched and (each := self._board.prelabel(task)):
                by_label[each.answer.text].append((task, 1 - each.confidence))
        return {label: sorted(own, key=lambda each: -each[1]) for label, own in by_label.items()}

    def _by_aspect(self, purpose: Purpose) -> dict[str, list[tuple[int, float]]]:
        """Claims about people's labels: those that are suspect, or that the labels leave open."""
        board, by_claim = self._board, defaultdict(list)
        if purpose is Purpose.SUSPECTS:
            for each in suspects(board):
                by_claim[each.standing or ""].append((each.task, each.score))
        elif purpose is Purpose.TIES:
            for claim, own in (board.doubts or {}).items():
                labels = ((task, doubt, board.tasks[task].label) for task, doubt in own if task in board.tasks)
                by_claim[claim] = [
                    (task, doubt)
                    for task, doubt, label in labels
                    if label and task not in board.audited and self._claims.holds(claim, label) is None
                ]
        return by_claim

    def _by_subject(self, by_claim: Mapping[str, list[tuple[int, float]]]) -> dict[str, Doubted]:
        """A task is on a sheet once, with its most doubtful claim."""
        found: defaultdict[str, Doubted] = defaultdict(dict)
        subjects = {claim: self._claims.subject(claim) for claim in by_claim}
        every = [(task, doubt, claim) for claim, own in by_claim.items() for task, doubt in own]
        for task, doubt, claim in sorted(every, key=lambda each: -each[1]):
            found[subjects[claim]].setdefault(task, (claim, doubt))
        return found

    def _most_doubtful(self, by_subject: Mapping[str, Doubted], taken: set[int], *, decoys: bool) -> dict[int, Slot]:
        tops = {subject: top for subject, own in by_subject.items() if (top := _first(own.items(), taken, SHEET_SIZE))}
        if not tops:
            return {}
        subject = max(tops, key=lambda each: sum(doubt for _, (_, doubt) in tops[each]))
        slots = [(task, self._slot(task, claim, doubt)) for task, (claim, doubt) in tops[subject]]
        if decoys and random.random() < DECOY_CHANCE and (decoy := self._decoy(subject, taken)):
            slots[SHEET_SIZE - 1 :] = [(decoy[0], self._slot(*decoy)._replace(decoy=True))]
        random.shuffle(slots)
        return dict(slots)

    def _decoy(self, subject: str, taken: set[int]) -> tuple[int, str] | None:
        """If possible one that the model once took for this class, since that is how real errors look."""
        others = self._instances(subject, taken, truly=False)
        guessed = (
            (task, self._kind.form.answer.from_text(self._guesses[task])) for task in others if task in self._guesses
        )
        alike = [(task, others[task]) for task, guess in guessed if self._claims.holds(others[task], guess)]
        return random.choice(alike or list(others.items())) if others else None


def _first(pairs: Iterable[tuple[int, T]], taken: set[int], n: int) -> list[tuple[int, T]]:
    return list(islice((pair for pair in pairs if pair[0] not in taken), n))
