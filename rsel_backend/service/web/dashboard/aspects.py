"""Accuracy and advice for each class, where a label can be right about one and wrong about another."""

from collections import Counter
from collections.abc import Mapping

from rsel_backend.core.intervals import ClassScore, share
from rsel_backend.kinds.kind import Use
from rsel_backend.service.state.records import Round
from rsel_backend.service.web.dashboard.board import Board
from rsel_backend.service.web.dashboard.models import Aspect
from rsel_backend.text import count

FEW_EXAMPLES, WEAK = 5, 0.7
VAGUE = 0.5  # an interval wider than this cannot tell a good class from a weak one
RECENT_ROUNDS = 10


def aspects(board: Board, rounds: list[Round], n_labelled: Mapping[str, int]) -> list[Aspect]:
    if (kind := board.kind) is None or not kind.aspects:
        return []
    n_unknown = Counter(
        name for task in board.tasks.values() if task.label for name in kind.form.unknown_in(task.label)
    )
    n_picks, n_right = Counter[str](), Counter[str]()
    for task, text in {task: text for made in rounds[-RECENT_ROUNDS:] for task, text in made.guesses.items()}.items():
        if task in board.tasks and (answer := board.tasks[task].label):
            given, wanted = (guess := kind.form.answer.from_text(text)).classes, answer.classes
            n_picks.update((given | wanted).difference(kind.form.unknown_in(answer)))
            n_right.update((given & wanted).difference(kind.faults(guess, answer)))
    return [
        Aspect(
            label=name,
            **(skill := board.skills.get(name, ClassScore(None, None, None)))._asdict(),
            n_picks=n_picks[name],
            n_right=n_right[name],
            on_picks=share(n_right[name], n_picks[name]),
            n_unknown=n_unknown[name],
            advice=_advice(board, skill, n_labelled[name], n_unknown[name]) if board.status.n_labelled else "",
        )
        for name in kind.aspects
    ]


def _advice(board: Board, skill: ClassScore, n_labelled: int, n_unknown: int) -> str:
    if n_unknown:
        return f"Unknown in {count(n_unknown, 'label')}: complete them."
    if n_labelled < FEW_EXAMPLES:
        remedy = "search for some" if board.can(Use.SEARCH) else "label more"
        return f"{'Few examples' if n_labelled else 'No example yet'}: {remedy}."
    if skill.recall is not None and skill.recall.value < WEAK:
        return f"Often missed: {'review its sheets' if board.can(Use.SEARCH) else 'label more'}."
    if skill.precision is not None and skill.precision.value < WEAK:
        return "Often wrong: review its sheets."
    is_vague = any(each is None or each.high - each.low > VAGUE for each in (skill.precision, skill.recall))
    return "Too few images to tell: label more." if is_vague else ""
