"""Which images go on a sheet."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable
from enum import StrEnum
from itertools import islice
from typing import TypeVar

from rsel_backend.service.state.prelabels import checksum
from rsel_backend.service.state.records import Round
from rsel_backend.service.state.sheet_book import Slot
from rsel_backend.service.web.dashboard.board import Board
from rsel_backend.service.web.dashboard.findings import classless, suspects
from rsel_backend.studio.form import NoLabel

SHEET_SIZE, N_EXAMPLES = 24, 4
DECOY_CHANCE = 1 / 3

T = TypeVar("T")


class Purpose(StrEnum):
    PRELABELS = "prelabels"
    GROUP = "group"
    SUSPECTS = "suspects"
    TIES = "ties"


class Dealer:
    def __init__(self, board: Board, rounds: list[Round]) -> None:
        assert board.kind is not None
        self._board, self._kind = board, board.kind
        self._guesses = {task: text for made in rounds for task, text in made.guesses.items()}
        # Annotators may have these open.
        self._queued = {*board.round.picks, *board.round.reserve} if board.round else set()
        self._labelled = {
            task: self._kind.to_text(found.label)
            for task, found in board.tasks.items()
            if found.label and not found.glanced and task not in board.audited
        }

    def chooser(self, purpose: Purpose, member: int | None) -> Callable[[set[int]], dict[int, Slot]]:
        """The slow part is done here, since the chooser runs while the store is locked."""
        if purpose is Purpose.PRELABELS:
            by_label = self._by_prelabel()
            return lambda taken: self._most_doubtful(by_label, taken)
        tasks = self._board.tasks
        if purpose is Purpose.SUSPECTS:
            wanted = {each.task: self._slot(each.task, each.label) for each in suspects(self._board)}
        else:
            tied = (task for task, found in tasks.items() if found.no_label is NoLabel.TIED)
            wanted = {
                task: self._slot(task, None) for task in (tied if purpose is Purpose.TIES else self._group(member))
            }
        return lambda taken: dict(_first(wanted.items(), taken, SHEET_SIZE))

    def examples(self, label: str, unless: Iterable[int]) -> list[int]:
        """The earliest, since those were picked for being typical."""
        own = {task for task, text in self._labelled.items() if text == label}.difference(unless)
        return sorted(own, key=lambda task: self._board.tasks[task].votes[0].at)[:N_EXAMPLES]

    def _slot(self, task: int, shown: str | None, doubt: float = 0.0) -> Slot:
        found = self._board.tasks[task]
        return Slot(checksum(found.image), shown, doubt, len(found.votes))

    def _group(self, member: int | None) -> list[int]:
        board = self._board
        if member in (marked := classless(board)):
            return marked
        groups = board.review.novel_groups() if board.review else []
        group = next((each for each in groups if member in each), [])
        return [task for task in group if task in board.tasks and board.tasks[task].untouched]

    def _by_prelabel(self) -> dict[str, list[tuple[int, float]]]:
        """Each one's tasks with their doubts, the highest first."""
        by_label = defaultdict(list)
        for task, found in self._board.tasks.items():
            if found.untouched and task not in self._queued and (each := self._board.prelabel(task)):
                by_label[self._kind.to_text(each.answer)].append((task, 1 - each.confidence))
        return {label: sorted(own, key=lambda each: -each[1]) for label, own in by_label.items()}

    def _most_doubtful(self, by_label: dict[str, list[tuple[int, float]]], taken: set[int]) -> dict[int, Slot]:
        tops = {label: top for label, own in by_label.items() if (top := _first(own, taken, SHEET_SIZE))}
        if not tops:
            return {}
        label = max(tops, key=lambda each: sum(doubt for _, doubt in tops[each]))
        slots = [(task, self._slot(task, label, doubt)) for task, doubt in tops[label]]
        if random.random() < DECOY_CHANCE and (decoy := self._decoy(label, taken)):
            slots[SHEET_SIZE - 1 :] = [(decoy, self._slot(decoy, label)._replace(decoy=True))]
        random.shuffle(slots)
        return dict(slots)

    def _decoy(self, label: str, taken: set[int]) -> int | None:
        """If possible one that the model once took for this class, since that is how real errors look."""
        others = [task for task, text in self._labelled.items() if text != label and task not in taken]
        alike = [task for task in others if self._guesses.get(task) == label]
        return random.choice(alike or others) if others else None


def _first(pairs: Iterable[tuple[int, T]], taken: set[int], n: int) -> list[tuple[int, T]]:
    return list(islice((pair for pair in pairs if pair[0] not in taken), n))
