"""Who of a campaign's annotators has been asked about which row, and who should take each second look."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from rsel_backend.labels.consensus import Consensus
from rsel_backend.labels.votes import VoteOrigin

# Nobody waits for a colleague who has neither asked nor answered during this many of their own turns.
PATIENCE = 3

Name = str | None
# What a row's form starts from: one of these, or for a check the digest of the drawing.
BLANK, PRELABEL = "", "pre-label"


@dataclass
class Roster:
    asked: dict[int, Name] = field(default_factory=dict)
    """The rows that await a look, each with whom it was given to. Anybody may answer one that has no name."""
    _turns_without: defaultdict[Name, Counter] = field(default_factory=lambda: defaultdict(Counter))
    _last_batch: dict[Name, set[int]] = field(default_factory=dict)
    _starts: dict[int, dict[Name, str]] = field(default_factory=dict)  # by row and by whom it was given to, latest last

    def saved(self) -> dict[str, Any]:
        return {
            "asked": list(self.asked.items()),
            "turns": [[name, list(turns.items())] for name, turns in self._turns_without.items()],
            "last_batches": [[name, sorted(rows)] for name, rows in self._last_batch.items()],
            "starts": [[row, list(own.items())] for row, own in self._starts.items()],
        }

    @classmethod
    def loaded(cls, document: Mapping[str, Any]) -> "Roster":
        turns = defaultdict(Counter, {name: Counter(dict(own)) for name, own in document.get("turns", [])})
        last_batches = {name: set(rows) for name, rows in document.get("last_batches", [])}
        starts = {row: dict(own) for row, own in document.get("starts", [])}
        return cls(dict(document["asked"]), turns, last_batches, starts)

    def give(self, rows: Iterable[int], annotator: Name) -> None:
        self.asked |= dict.fromkeys(rows, annotator)

    def offer(self, starts: Mapping[int, str], annotator: Name) -> None:
        """Note what each row's form starts from. A colleague who was given the row earlier may still answer theirs."""
        for row, start in starts.items():
            others = {name: each for name, each in self._starts.get(row, {}).items() if name != annotator}
            self._starts[row] = others | {annotator: start}

    def latest_start(self, row: int) -> str | None:
        return next(reversed(self._starts.get(row, {}).values()), None)

    def start(self, row: int, annotator: Name) -> str | None:
        """What that person's form started from, or None if they have not been given the row since they answered it."""
        own = self._starts.get(row, {})
        return own.get(annotator, own.get(None))

    def take_answers(self, rows: Iterable[int], annotator: Name, cases: Mapping[int, Consensus]) -> set[int]:
        """Return the rows whose answers are new looks. Any other answer is unasked, or corrects an earlier one."""
        self._note_present(annotator)
        self._last_batch[annotator] = set(rows)
        looks = {
            row
            for row in self._last_batch[annotator] & self.asked.keys()
            if self.asked[row] in (annotator, None) or not any(cases.get(row, Consensus()).times_seen(annotator))
        }
        self.asked = {row: name for row, name in self.asked.items() if row not in looks}
        for row in self._last_batch[annotator] & self._starts.keys():
            self._starts[row].pop(annotator if annotator in self._starts[row] else None, None)
            if not self._starts[row]:
                del self._starts[row]
        return looks

    def start_turn(
        self, annotator: Name, cases: Mapping[int, Consensus], ignored: Iterable[Name]
    ) -> Iterator[set[int]]:
        """Yield the rows to keep from this annotator: first all that anybody else could do better, and then fewer.

        The second set is for when the first leaves nothing to do. It keeps only what a present colleague will take.
        """
        self._note_present(annotator)
        self.asked = {row: None if name == annotator else name for row, name in self.asked.items()}
        votes = (vote for case in cases.values() for vote in case.votes)
        voters = {vote.annotator for vote in votes if vote.annotator or vote.origin is VoteOrigin.ASKED}
        turns = self._turns_without[annotator]
        turns.update(others := (voters | self._turns_without.keys()) - {annotator, *ignored})
        # A second look of one's own must come later, when the first is forgotten.
        yield self._left_to(others, annotator, cases) | self._last_batch.get(annotator, set())
        yield self._left_to({name for name in others if turns[name] <= PATIENCE}, annotator, cases)

    def _left_to(self, others: set[Name], annotator: Name, cases: Mapping[int, Consensus]) -> set[int]:
        taken = {row for row, name in self.asked.items() if name is not None and name in others}
        return taken | {
            row
            for row, case in cases.items()
            if not case.is_settled
            and any(own := case.times_seen(annotator))
            and any(case.times_seen(name) < own for name in others)
        }

    def _note_present(self, annotator: Name) -> None:
        for turns in self._turns_without.values():
            del turns[annotator]
