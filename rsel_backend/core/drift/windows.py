"""Check again and again as more rows arrive, with one false alarm rate for all the checks together."""

from collections.abc import Sequence

from rsel_backend.core.drift.changes import FALSE_ALARM_RATE

# A check waits for this many arrivals that no check has seen.
LEAST_UNSEEN = 10
RECENT = 200


def windows(sizes: Sequence[int], n_checks: int) -> list[tuple[int, float]]:
    """Return the comparisons of the next check: how many of the latest arrivals each takes, and its risk.

    A sudden change is clearest in the latest arrivals, and a slight one in all of them. No window splits a batch, since
    a batch is often sorted by class, and a part of it would then seem to have other shares.

    Args:
        sizes: How many arrivals came before each check, oldest first. The last entry is for this check.
        n_checks: How many checks there have been. The j-th gets 1 / (j (j + 1)) of the false alarm rate, and
            those shares add up to 1.
    """
    totals = [sum(sizes[-n:]) for n in range(1, min(len(sizes), RECENT) + 1)]
    lengths = sorted({sizes[-1], next((each for each in totals if each >= RECENT), sum(sizes)), sum(sizes)})
    return [(length, FALSE_ALARM_RATE / ((n_checks + 1) * (n_checks + 2) * len(lengths))) for length in lengths]
