"""The dashboard's views of single images and groups."""

from collections import Counter, defaultdict
from typing import get_args

from rsel_backend.kinds.review import Member
from rsel_backend.service.actions.served_files import image_path
from rsel_backend.service.web.dashboard.board import Board
from rsel_backend.service.web.dashboard.models import (
    Card,
    Explanation,
    Findings,
    Group,
    Origin,
    Pick,
    PoolMap,
    SuspectCard,
)
from rsel_backend.studio.form import NoLabel

MAX_POINTS = 200_000
MAX_PICKS, MAX_GROUPS, MAX_SUSPECTS = 100, 24, 50
CARDS_PER_GROUP, CARDS_PER_PICK = 1_000, 5


def pool_map(board: Board) -> PoolMap:
    if board.review is None:
        return PoolMap()
    points = [point for point in board.review.points(MAX_POINTS) if point.task in board.tasks]
    answers, origins = [board.answer(point.task) for point in points], get_args(Origin)
    places = {name: place for place, name in enumerate(board.classes)}
    named = {answer: answer.classes & places.keys() for answer, _ in set(answers) if answer and board.kind}
    sizes = Counter(name for answer, _ in answers if answer for name in named[answer])
    # An answer with several classes takes the colour of its rarest.
    codes = {answer: places[min(sorted(own), key=sizes.__getitem__)] for answer, own in named.items() if own}
    return PoolMap(
        n_all=len(board.review),
        tasks=[point.task for point in points],
        x=[point.x for point in points],
        y=[point.y for point in points],
        classes=board.classes,
        labels=[codes.get(answer, -1) if answer else -1 for answer, _ in answers],
        origins=[origins.index(origin) for _, origin in answers],
        confidence=[round(each.confidence, 2) if (each := board.prelabel(point.task)) else 0 for point in points],
        novelty=[0 if point.task in board.audited else point.novelty for point in points],
    )


def batch(board: Board) -> list[Pick]:
    if board.round is None:
        return []
    if board.review is None:
        return [
            Pick(
                pick=Card(task=each.task, label=each.label, origin="pre-label", at=(each.start + each.end) / 2),
                start=each.start,
            )
            for each in board.round.segments[:MAX_PICKS]
            if board.showable([each.task])
        ]
    picks, copies = [], defaultdict(list)
    for copy, original in board.originals.items():
        copies[original].append(copy)
    for task, members in list(board.review.members(filter(board.tasks.__contains__, board.round.picks)).items())[
        :MAX_PICKS
    ]:
        members = members + [copy for each in (task, *members) for copy in copies[each]]
        shown = board.showable(members)[:CARDS_PER_PICK] if board.showable([task]) else []
        picks.append(Pick(pick=board.card(task), size=len(members), members=list(map(board.card, shown))))
    return picks


def amiss(board: Board) -> Findings:
    shares_labels = board.kind is not None and board.kind.learner_type.shares_labels
    if (review := board.review) is None:
        return Findings()

    def is_split(tasks: list[int]) -> bool:
        answers = [answer for task in board.showable(tasks) if (answer := board.tasks[task].answer)]
        return len(set(map(board.name, answers))) > 1 if not shares_labels else len(set(answers)) > 1

    def groups(found: list[list[Member]]) -> list[Group]:
        shown = ([each for each in members if board.showable([each.task])] for members in found)
        return [
            Group(
                size=len(members),
                cards=[board.card(*each) for each in members[:CARDS_PER_GROUP]],
                split=is_split([each.task for each in members]),
            )
            for members in shown
            if len(members) > 1
        ]

    unfit = classless(board)
    marked = Group(size=len(unfit), marked=True, cards=list(map(board.card, unfit[::-1][:CARDS_PER_GROUP])))
    duplicates, doubted = sorted(board.copies, key=is_split, reverse=True), suspects(board)
    return Findings(
        novel=[marked] * bool(unfit) + groups(review.novel_groups()[:MAX_GROUPS]),
        suspects=doubted[:MAX_SUSPECTS],
        merged=board.merged,
        shared=shares_labels,
        n_suspects=len(doubted),
        duplicates=groups([list(map(Member, tasks)) for tasks in duplicates[:MAX_GROUPS]]),
        n_duplicates=len(duplicates),
    )


def suspects(board: Board) -> list[SuspectCard]:
    if not (board.review and board.kind):
        return []
    claims = board.kind.claims
    return [
        SuspectCard(
            **dict(board.card(task, claims.spot(likelier))),
            likelier=claims.subject(likelier),
            standing=standing,
            score=round(score, 2),
        )
        for task, given, likelier, score, standing in board.review.suspects()
        # The model's doubt about an audit's answer is its pre-label. Another label may have been mended since.
        if task in board.tasks
        and task not in board.audited
        and board.card(task).label == given != board.dismissed.get(task)
        and not any(vote.settles for vote in board.tasks[task].votes)
    ]


def classless(board: Board) -> list[int]:
    return [task for task, found in board.tasks.items() if found.no_label in (NoLabel.NONE_FITS, NoLabel.UNLISTED)]


def explanation(board: Board, task: int) -> Explanation:
    """Why a task has its pre-label."""
    failure = next((each.reason for each in board.status.failures if each.task == task), None)
    found = Explanation(**dict(board.card(task)), path=image_path(board.tasks[task].image)[:200], failure=failure)
    if not (prelabel := board.prelabel(task)) or not board.review:
        return found
    found.prelabel, found.confidence = board.name(prelabel.answer), prelabel.confidence
    answered = [each for each, own in board.tasks.items() if own.votes or own.no_label is NoLabel.SKIPPED]
    if task in board.originals:
        found.original = next(map(board.card, board.showable([board.originals[task]])), None)
    elif reasons := board.review.reasons(task, answered, CARDS_PER_PICK):
        found.novelty, found.overruled = reasons.novelty, reasons.overruled
        if reasons.representative is not None:
            found.representative = next(map(board.card, board.showable([reasons.representative])), None)
        found.nearest = list(map(board.card, board.showable(reasons.nearest)))
    return found
