"""A sample that is drawn one label at a time, and may be judged at any moment. See docs/method.md.

Each frozen label has a rate above 1, and is drawn in proportion to it. Every draw moves a clock on. A label's error e
lies between 0 and 1. It scores e times the clock's time while it is not drawn, and from then on e times the time of its
draw plus log(1 - e / rate). The exponential of the total is a supermartingale, so the total ever reaches log(1 / risk)
with probability at most `risk`.

Labels can join later. The clock then starts again, and the earlier labels keep their scores and stay out of the draw
until the clock has caught up with them.
"""

from dataclasses import dataclass, replace

import numpy as np

from rsel_backend.core.certify.proof import Verdict

# The rate of a label that leaves the draw by choice, and not at random.
CHOSEN = np.inf
# The total is computed at about this many moments at most. Missing its peak only understates the evidence.
MOST_LOOKS = 200


def least_to_break(allowed: int, *, by_f1: bool) -> int:
    """The least total error that breaks a promise. Whole errors must pass `allowed` by one, and fractions by a hair."""
    return allowed if by_f1 else allowed + 1


@dataclass(frozen=True)
class Trial:
    """The state of the draw, with an entry for each frozen label."""

    times: np.ndarray  # when it left the draw; infinite until then
    rates: np.ndarray  # its rate at that time
    starts: np.ndarray  # the time that it had reached when the clock was last started again, or else 0

    @classmethod
    def of(cls, n: int) -> "Trial":
        return cls(np.full(n, np.inf), np.full(n, CHOSEN), np.zeros(n))

    @classmethod
    def uniform(cls, n: int, places: np.ndarray, rate: float) -> "Trial":
        """The trial after `places` were drawn in this order, with one rate for all."""
        return cls.of(n)._after(places, np.full(n, rate))

    @property
    def waiting(self) -> np.ndarray:
        """Whether each is still in the draw."""
        return np.isinf(self.times)

    @property
    def now(self) -> float:
        return float(self.times[~self.waiting].max(initial=0))

    def without(self, places: np.ndarray) -> "Trial":
        """Take these out of the draw. It costs nothing, so long as the choice comes before the next draw."""
        times = self.times.copy()
        times[places] = np.minimum(times[places], self.now)
        return replace(self, times=times)

    def restarted(self) -> "Trial":
        """Set the clock back to 0, with every score as it is now. Labels that join then start level with the clock."""
        reached = np.maximum(np.minimum(self.times, self.now), self.starts)
        return Trial(np.where(self.waiting, np.inf, 0), self.rates, reached)

    def draw(self, rates: np.ndarray, k: int, rng: np.random.Generator) -> tuple["Trial", np.ndarray]:
        """Return the new trial and the places that were drawn, in order. Each waiting label needs a finite rate."""
        trial, drawn = self, np.array([], np.intp)
        while len(drawn) < k and trial.waiting.any():
            _, taking_part, until = trial._stretch()
            places = np.flatnonzero(taking_part)
            places = places[np.argsort(rng.exponential(size=len(places)) / rates[places])[: k - len(drawn)]]
            # More labels take part from `until` on, so the draws after the one that gets there are made again.
            if np.isfinite(until):
                places = places[: np.searchsorted(trial._after(places, rates).times[places], until) + 1]
            trial, drawn = trial._after(places, rates), np.append(drawn, places)
        return trial, drawn

    def part(self, kept: np.ndarray) -> "Trial":
        """The trial of some of the labels. The bound holds for any subset that was fixed before the draw."""
        return Trial(self.times[kept], self.rates[kept], self.starts[kept])

    def merged(self, places: np.ndarray, part: "Trial") -> "Trial":
        """Put back a `part`, which has drawn further by a clock of its own."""
        after = Trial(self.times.copy(), self.rates.copy(), self.starts.copy())
        after.times[places], after.rates[places], after.starts[places] = part.times, part.rates, part.starts
        return after

    def scores(self, at: float | np.ndarray, errors: float | np.ndarray = 1.0) -> np.ndarray:
        """What each label scores at that time, if it has that error."""
        reached = np.maximum(np.minimum(self.times, at), self.starts)
        return errors * reached + np.where(self.times <= at, np.log1p(-errors / self.rates), 0)

    def evidence(self, verdicts: np.ndarray, allowed: int, errors: np.ndarray | None = None) -> float:
        """The least that the total has reached, if the errors of the labels to be kept add up to more than `allowed`.

        UNSAMPLED and PENDING labels are kept. A LOST one is not kept, and nobody knows whether it is right. If an error
        can be a fraction, `errors` has that of each WRONG label. A score is concave in the error, so the total is then
        still lowest where the unknown errors are whole.
        """
        kept = (verdicts == Verdict.UNSAMPLED) | (verdicts == Verdict.PENDING)
        if allowed < 0:
            return -np.inf
        if kept.sum() <= allowed:
            return np.inf
        n_wrong, is_wrong = least_to_break(allowed, by_f1=errors is not None), verdicts == Verdict.WRONG
        # The total is highest just before a draw that may have been of a wrong label.
        moments = np.unique(np.append(self.times[~self.waiting], 0))
        falls = self.times[(verdicts != Verdict.RIGHT) & np.isfinite(self.rates)]
        looks = np.unique(np.append(moments[np.searchsorted(moments, falls) - 1], moments[-1]))
        looks = looks[:: -(1 + len(looks) // MOST_LOOKS), None]
        wrong = self.part(is_wrong).scores(looks, 1.0 if errors is None else errors[is_wrong])
        lost, out = (self.part(each).scores(looks) for each in (verdicts == Verdict.LOST, kept & ~self.waiting))
        waiting = np.maximum(looks, np.sort(self.starts[kept & self.waiting])[:n_wrong])
        lowest = np.sort(np.hstack([out, waiting]), axis=1)
        lowest[:, n_wrong:] = np.minimum(lowest[:, n_wrong:], 0)
        return float((wrong.sum(axis=1) + np.minimum(lost, 0).sum(axis=1) + lowest.sum(axis=1)).max())

    def _stretch(self) -> tuple[float, np.ndarray, float]:
        """Return the time of the next draw's start, the labels that take part in it, and when more will join them.

        While no label takes part, the clock can move on without changing any score.
        """
        now = max(self.now, float(self.starts[self.waiting].min()))
        taking_part = self.waiting & (self.starts <= now)
        return now, taking_part, float(self.starts[self.waiting & ~taking_part].min(initial=np.inf))

    def _after(self, places: np.ndarray, rates: np.ndarray) -> "Trial":
        """The clock stops where more labels take part, since those have not earned the rest of its step."""
        (now, others, until), drawn = self._stretch(), rates[places]
        others[places] = False
        totals = rates[others].sum() + np.cumsum(drawn[::-1])[::-1]
        after = replace(self, times=self.times.copy(), rates=self.rates.copy())
        after.times[places], after.rates[places] = np.minimum(now + np.cumsum(1 / totals), until), drawn
        return after
