"""What a finished set would still cost, in decisions and in minutes."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

import numpy as np

from rsel_backend.core.certify.plan import Goal, Situation
from rsel_backend.service.state.ledger import Ledger
from rsel_backend.service.state.records import Outlook
from rsel_backend.studio.tasks import Task

USUAL_GOAL = Goal.of(0.95, 0.95)
ACCURACIES = (0.9, 0.95, 0.98)
RECENT_LABELS, LEAST_LABELS = 200, 10
BREAK_SECONDS = 60


def usual_goal(ledger: Ledger) -> Goal:
    """The plan's, or that of the last one to be accepted, which Finish the set again starts from."""
    if ledger.plan:
        return ledger.plan.goal
    proven = (each.acceptance.promise for each in reversed(ledger.audits) if each.whole_set and each.acceptance)
    return next(map(Goal, proven), USUAL_GOAL)


def outlooks(situation: Situation, *, is_taught: bool) -> list[Outlook]:
    """Until the model has been taught, nothing has checked its doubts, so only an upper limit can be given."""
    goal, found = situation.goal, []
    # A forecast for each class is slow where there are many.
    accuracies = sorted({goal.promise.precision, *(() if goal.each_class else ACCURACIES)})
    for accuracy in accuracies if len(situation.doubts) else ():
        if is_taught:
            found.append(Outlook(accuracy=accuracy, **situation.forecast(accuracy)._asdict()))
        else:
            most = replace(situation, goal=Goal.of(accuracy, goal.promise.level, goal.each_class)).most_taught
            found.append(Outlook(accuracy=accuracy, decisions=most, low=0, high=most, is_limit=True))
    return found


def counted_down(outlook: Outlook, n_made: int, seconds: float | None) -> Outlook:
    """After that many decisions, each of which takes `seconds`. Only a new forecast can say that none is left."""
    least = min(outlook.decisions, 1)
    left = {name: max(getattr(outlook, name) - n_made, least) for name in ("decisions", "low", "high")}
    minutes = None if seconds is None else round(left["decisions"] * seconds / 60)
    return outlook.model_copy(update=left | {"minutes": minutes})


def pace(tasks: Mapping[int, Task]) -> float | None:
    """Seconds from one label to the next, over all annotators together. Breaks, sheets and imports do not count."""
    stamps = sorted(
        vote.at for task in tasks.values() for vote in task.votes if vote.at and not (vote.sheet or vote.imported)
    )
    gaps = np.diff([datetime.fromisoformat(each).timestamp() for each in stamps[-RECENT_LABELS:]])
    gaps = np.abs(gaps[gaps < BREAK_SECONDS])
    return float(gaps.mean()) if len(gaps) >= LEAST_LABELS else None
