"""Each class's precision and recall in a finished set of tags or boxes."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from rsel_backend.core.certify.proof import Verdict
from rsel_backend.core.certify.status import PlanStatus
from rsel_backend.core.precision_recall import ClassEstimate, Draw, Errors, estimate_classes
from rsel_backend.labels.answer import Answer

MOST_NAMED = 8
KEY = (
    "They compare the labels with settled answers, and are estimates from the plan's sample and no promise. "
    "Brackets hold 95% intervals."
)


def class_estimates(plan: PlanStatus) -> list[ClassEstimate]:
    """The classes come in the order of their weaker measure, the worst first."""
    last, items, labels = plan.last, plan.items, cast("dict[int, Answer]", plan.items.labels)
    is_settled = np.isin(plan.verdicts, (Verdict.RIGHT, Verdict.WRONG))
    draw = Draw.of(last.trial, plan.frozen_places(last).values(), is_settled)
    errors = {
        place: _errors(last.labels[place], labels[last.items[place]])
        for place in np.flatnonzero(plan.verdicts == Verdict.WRONG).tolist()
        if last.items[place] in labels
    }
    unchecked = [(place, last.labels[place].counts) for place in np.flatnonzero(plan.is_pending).tolist()]
    unchecked += [(None, labels[item].counts) for item in (*plan.changed, *plan.given_up) if item in labels]
    settled = (item for item in plan.labelled if item not in items.unsettled and item not in items.unsettleable)
    found = estimate_classes(list(items.aspects), draw, errors, (labels[item].counts for item in settled), unchecked)
    return sorted(found, key=_weaker)


def in_words(estimates: Sequence[ClassEstimate], n_labels: int) -> str:
    named = "; ".join(
        f"{each.label} {each.precision or '-'} and {each.recall or '-'}" for each in estimates[:MOST_NAMED]
    )
    more = f" The certificate has {len(estimates) - MOST_NAMED:,} more." if len(estimates) > MOST_NAMED else ""
    return f"Precision and recall in the whole set of {n_labels:,} labels, the worst first: {named}.{more} {KEY}"


def _errors(frozen: Answer, truth: Answer) -> Errors:
    tallies = frozen.tallies(truth).items()
    return Errors(
        {name: each.n_given - each.n_right for name, each in tallies},
        {name: each.n_true - each.n_right for name, each in tallies},
    )


def _weaker(estimate: ClassEstimate) -> tuple[float, float]:
    known = filter(None, (estimate.precision, estimate.recall))
    return min(((each.low if each.value is None else each.value, each.low) for each in known), default=(2, 2))
