"""Precision, recall and advice for each class, for kinds such as tags whose labels can be partly right."""

from collections import Counter
from collections.abc import Mapping

from rsel_backend.core.intervals import ClassScore, share
from rsel_backend.kinds.kind import Use
from rsel_backend.service.state.records import Round
from rsel_backend.service.web.dashboard.project_view import ProjectView
from rsel_backend.service.web.responses import Json
from rsel_backend.text import count

FEW_EXAMPLES, WEAK_SCORE = 5, 0.7
WIDE_INTERVAL = 0.5  # An interval wider than this cannot tell a good class from a weak one.
RECENT_ROUNDS = 10


def class_scores(view: ProjectView, rounds: list[Round], n_labelled: Mapping[str, int]) -> list[Json]:
    """A pick counts for a class if its label or its pre-label has that class, and is right if both have it."""
    if (kind := view.kind) is None or not kind.aspects:
        return []
    n_unknown = Counter(name for task in view.tasks.values() if task.label for name in kind.form.unknown_in(task.label))
    n_picks, n_right = Counter[str](), Counter[str]()
    for task, text in {task: text for made in rounds[-RECENT_ROUNDS:] for task, text in made.guesses.items()}.items():
        if task in view.tasks and (answer := view.tasks[task].label):
            given, wanted = (guess := kind.form.answer.from_text(text)).classes, answer.classes
            n_picks.update((given | wanted).difference(kind.form.unknown_in(answer)))
            n_right.update((given & wanted).difference(kind.faults(guess, answer)))
    return [
        {
            "label": name,
            **(score := view.class_scores.get(name, ClassScore(None, None, None)))._asdict(),
            "on_picks": share(n_right[name], n_picks[name]),
            "n_unknown": n_unknown[name],
            "advice": _advice(view, score, n_labelled[name], n_unknown[name]) if view.status.n_labelled else "",
        }
        for name in kind.aspects
    ]


def _advice(view: ProjectView, score: ClassScore, n_labelled: int, n_unknown: int) -> str:
    if n_unknown:
        return f"Unknown in {count(n_unknown, 'label')}: complete them."
    if n_labelled < FEW_EXAMPLES:
        remedy = "search for some" if view.can(Use.SEARCH) else "label more"
        return f"{'Few examples' if n_labelled else 'No example yet'}: {remedy}."
    if score.recall is not None and score.recall.value < WEAK_SCORE:
        return f"Often missed: {'review its sheets' if view.can(Use.SEARCH) else 'label more'}."
    if score.precision is not None and score.precision.value < WEAK_SCORE:
        return "Often wrong: review its sheets."
    is_vague = any(each is None or each.high - each.low > WIDE_INTERVAL for each in (score.precision, score.recall))
    return "Too few images to tell: label more." if is_vague else ""
