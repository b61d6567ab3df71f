"""How far a team's drawings agree, and what its checks miss, where the promise is about the F1 of objects."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from rsel_backend.core.certify.agreement import Agreement
from rsel_backend.core.intervals import clustered_share
from rsel_backend.labels.checks import draft_of
from rsel_backend.labels.consensus import Consensus
from rsel_backend.labels.objects import Objects

# Drawings that each miss a share d of the objects differ by about d in F1. An object is then lost if two of three
# looks miss it, which is so for 3 d^2 of them, and each costs half as much F1.
COINCIDING = 1.5


def object_agreement(
    counts: Agreement, cases: Sequence[Consensus], compared: Sequence[Consensus], *, at_best: bool
) -> Agreement:
    """Add the rates to the `counts`, as shares of F1. The cases that are `compared` began with two blind looks."""

    def rate(total: float, n: int) -> float:
        found = clustered_share(np.full(n, total / max(n, 1)), np.ones(n))
        return 0.0 if found is None else found.low if at_best else found.value

    agreed = [case for case in cases if case.is_settled and not case.by_reviewer]
    differ, wrong = (rate(total, len(compared)) for total in _differences(compared))
    wrong = min(wrong + rate(sum(case.error for case in agreed), len(agreed)), 0.5)
    lost = rate(counts.n_unsettleable, max(len(compared), len(agreed) + counts.n_unsettleable))
    missed = [each for case in cases for each in _planted_errors(case)]
    return replace(
        counts,
        by_f1=True,
        looks_differ=differ,
        settled_differ=2 * wrong * (1 - wrong),
        reach=(1 - wrong) * (1 - lost),
        n_by_check=sum(case.rests_on_check for case in agreed),
        n_planted=len(missed),
        n_planted_missed=sum(missed),
    )


def _differences(compared: Sequence[Consensus]) -> tuple[float, float]:
    """Sum the F1 that the first two looks lack beside each other, and the error that this leaves in settled answers.

    Each class has a rate of its own, since mistakes coincide more often where they crowd into one class.
    """
    by_class: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
    for case in compared:
        tallies = case.looks[0].answer.tallies(case.looks[1].answer)
        n_all = sum(each.n_given + each.n_true for each in tallies.values())
        for name, (n_right, n_given, n_true) in tallies.items():
            by_class[name] += np.array([n_given + n_true - 2 * n_right, n_given + n_true]) / max(n_all, 1)
    differ, weights = np.reshape(list(by_class.values()), (-1, 2)).T
    # A settled answer is no worse than one look, which has half of the differences to answer for.
    return float(differ.sum()), float(differ @ np.minimum(COINCIDING * differ / np.maximum(weights, 1e-9), 0.5))


def _planted_errors(case: Consensus) -> list[bool]:
    """Whether each was missed. Leaving out an object that the first person made up has planted no error."""
    drafts = [draft_of(look.answer) for look in case.looks if isinstance(look.answer, Objects) and look.is_blind]
    planted = {draft.digest: draft for draft in drafts if draft.has_error}
    settled = cast(Objects, case.answer) if case.is_settled else None
    missed = [vote for vote in case.void if not (settled and planted[vote.check_of].error_is_in(settled))]
    return [True] * len(missed) + [False for look in case.looks if look.check_of in planted]
