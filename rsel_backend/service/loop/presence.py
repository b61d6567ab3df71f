"""Who is at work in the stream, and which of them should take a task's next look."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from rsel_backend.labels.consensus import Consensus
from rsel_backend.labels.votes import Team
from rsel_backend.studio.turns import Turns

# Nobody waits for a colleague who has submitted nothing for this long.
IDLE_SECONDS = 180
# A person is asked again once they have answered another task. If there is no other, they are asked after this long.
REPEAT_SECONDS = 15


class Assignment(NamedTuple):
    """How a task's next look is to reach a person."""

    needs_copy: bool  # The stream cannot serve the task itself to anybody who should get it.
    barred: set[str]  # the people that a copy is kept from
    is_skipped: bool  # Somebody has refused it, and nobody else is at work.


class Presence:
    """Label Studio does not say who has the stream open, so a person counts as present for a while after an answer."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._last: dict[str, tuple[datetime, float]] = {}  # by person: their last turn, by both clocks
        self._has_read = False

    def follow(self, last_turns: Mapping[str, datetime]) -> None:
        """Only the turns from before we started are dated by Label Studio's clock, which may differ from ours."""
        for person, at in last_turns.items():
            if person not in self._last or self._last[person][0] < at:
                age = 0 if self._has_read else max(0, (datetime.now(UTC) - at).total_seconds())
                self._last[person] = at, self._clock() - age
        self._has_read = True

    def __len__(self) -> int:
        """How many people have ever been at work."""
        return len(self._last)

    def assign(self, turns: Turns, case: Consensus, team: Team, *, is_outpaced: bool = False) -> Assignment:
        """A look waits for whoever has seen the task least.

        If people have run out of looks, it no longer waits for a colleague who has not seen the task at all, when one
        who has only corrected its pre-label could give it.
        """

        def exposure(person: str) -> tuple[int, ...]:
            return case.times_seen(person)[: 1 if is_outpaced else 2]

        refusers = turns.refusers.difference(team.set_aside)
        unable = refusers | {person for person in team.set_aside if person}
        present = {person for person in self._last if self._seconds_away(person) < IDLE_SECONDS}.difference(
            team.set_aside
        )
        is_skipped = bool(refusers) and present <= refusers
        if not present:  # Whoever comes first must find something to do, even if the first answer was their own.
            return Assignment(not is_skipped and self._may_repeat(turns, turns.people - unable), unable, is_skipped)
        if not (able := present - unable):
            return Assignment(False, unable, is_skipped)
        least = min(map(exposure, able))
        barred = unable | {person for person in turns.people - team.reviewers if exposure(person) > least}
        again = (able - barred) & turns.people
        return Assignment((is_outpaced or able <= turns.people) and self._may_repeat(turns, again), barred, False)

    def _may_repeat(self, turns: Turns, people: set[str]) -> bool:
        """Whether there are such people, and none of them would get the task straight after answering it."""
        last = (turn.person for turn in turns.taken if turn.at and turn.at == self._last.get(turn.person, (None,))[0])
        return bool(people) and all(
            self._seconds_away(person) >= REPEAT_SECONDS for person in people.intersection(last)
        )

    def _seconds_away(self, person: str) -> float:
        return self._clock() - self._last[person][1]
