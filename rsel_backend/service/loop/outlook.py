"""What a finished set would still cost, in decisions and in minutes."""

from collections.abc import Mapping
from datetime import datetime

import numpy as np

from rsel_backend.core.certify.plan import Forecast, Goal, Situation
from rsel_backend.service.state.records import Outlook
from rsel_backend.studio.tasks import Task

USUAL_GOAL = Goal.of(0.95, 0.95)
ACCURACIES = (0.9, 0.95, 0.98)
RECENT_LABELS, LEAST_LABELS = 200, 10
BREAK_SECONDS = 60


def outlooks(situation: Situation, tasks: Mapping[int, Task]) -> list[Outlook]:
    """None before the first label, since nothing has checked the doubts then."""
    if not situation.labelled or not len(situation.doubts):
        return []
    goal, seconds, found = situation.goal, pace(tasks), []
    # A forecast for each class is slow where there are many.
    for accuracy in sorted({goal.promise.precision, *(() if goal.each_class else ACCURACIES)}):
        forecast = Forecast(*map(_rounded, situation.forecast(accuracy)))
        minutes = None if seconds is None else round(forecast.decisions * seconds / 60)
        found.append(Outlook(accuracy=accuracy, minutes=minutes, **forecast._asdict()))
    return found


def _rounded(number: int) -> int:
    return int(float(f"{number:.2g}"))


def pace(tasks: Mapping[int, Task]) -> float | None:
    """Seconds from one label to the next, over all annotators together. Breaks, sheets and imports do not count."""
    stamps = sorted(
        vote.at for task in tasks.values() for vote in task.votes if vote.at and not (vote.sheet or vote.imported)
    )
    gaps = np.diff([datetime.fromisoformat(each).timestamp() for each in stamps[-RECENT_LABELS:]])
    gaps = np.abs(gaps[gaps < BREAK_SECONDS])
    return float(gaps.mean()) if len(gaps) >= LEAST_LABELS else None
