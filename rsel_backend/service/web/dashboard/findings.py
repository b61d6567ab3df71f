"""The dashboard's map, its lists of images, and its explanation of a pre-label."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import get_args

from pydantic import Field

from rsel_backend.kinds.review import Member
from rsel_backend.service.actions.fields import as_text
from rsel_backend.service.actions.served_files import image_path
from rsel_backend.service.web.dashboard.project_view import Card, Origin, ProjectView
from rsel_backend.service.web.responses import Json
from rsel_backend.studio.form import NoLabel

MAX_POINTS = 200_000
MAX_PICKS, MAX_GROUPS, MAX_SUSPECTS = 100, 24, 50
CARDS_PER_GROUP, CARDS_PER_PICK = 1_000, 5


class SuspectCard(Card):
    likelier: str
    standing: str | None = Field(None, exclude=True)  # See `Suspect.standing`.
    score: float


def pool_map(view: ProjectView) -> Json:
    """Return the points as columns. A label is an index into `classes`, or -1, and an origin is one into `Origin`."""
    if view.review is None:
        return {"tasks": []}
    drawn = view.review.points(MAX_POINTS)
    points = [point for point in drawn if point.task in view.tasks]
    tasks = [point.task for point in points]
    answers, origins = list(map(view.answer, tasks)), get_args(Origin)
    places = {name: place for place, name in enumerate(view.classes)}
    named = {answer: answer.classes & places.keys() for answer, _ in set(answers) if answer and view.kind}
    sizes = Counter(name for answer, _ in answers if answer for name in named[answer])
    # An answer with several classes takes the colour of its rarest.
    codes = {answer: places[min(sorted(own), key=sizes.__getitem__)] for answer, own in named.items() if own}
    return {
        "n_all": round(len(view.review) * len(points) / max(len(drawn), 1)),
        "tasks": tasks,
        "x": [point.x for point in points],
        "y": [point.y for point in points],
        "classes": view.classes,
        "labels": [codes.get(answer, -1) if answer else -1 for answer, _ in answers],
        "origins": [origins.index(origin) for _, origin in answers],
        "confidence": [round(float(each.confidence), 2) if each else 0 for each in map(view.prelabel, tasks)],
        "novelty": [0 if point.task in view.audited else point.novelty for point in points],
    }


def batch(view: ProjectView) -> list[Json]:
    """Return each pick with the images that it represents or, for a video, with the start of its segment."""
    if view.round is None:
        return []
    if view.review is None:
        return [
            {
                "pick": Card(task=each.task, label=each.label, origin="pre-label", at=(each.start + each.end) / 2),
                "start": each.start,
            }
            for each in view.round.segments[:MAX_PICKS]
            if view.showable([each.task])
        ]
    picks, copies = [], defaultdict(list)
    for copy, original in view.originals.items():
        copies[original].append(copy)
    members_of = view.review.members(task for task in view.round.picks if task in view.tasks)
    for task, members in list(members_of.items())[:MAX_PICKS]:
        members = members + [copy for each in (task, *members) for copy in copies[each]]
        shown = view.showable(members)[:CARDS_PER_PICK] if view.showable([task]) else []
        picks.append({"pick": view.card(task), "size": len(members), "members": list(map(view.card, shown))})
    return picks


def findings(view: ProjectView) -> Json:
    """Return the groups that fit no known class, the labels that may be wrong, and the groups of near-copies."""
    shares_labels = view.kind is not None and view.kind.learner_type.shares_labels
    if (review := view.review) is None:
        return {"novel": [], "suspects": [], "duplicates": [], "merged": True, "shared": True}

    def labels_differ(tasks: list[int]) -> bool:
        answers = [answer for task in view.showable(tasks) if (answer := view.tasks[task].answer)]
        return len(set(map(view.name, answers))) > 1 if not shares_labels else len(set(answers)) > 1

    def groups(found: list[list[Member]]) -> list[Json]:
        shown = ([each for each in members if view.showable([each.task])] for members in found)
        return [
            {
                "size": len(members),
                "cards": [view.card(*each) for each in members[:CARDS_PER_GROUP]],
                "split": labels_differ([each.task for each in members]),
            }
            for members in shown
            if len(members) > 1
        ]

    unfit = [task for task, found in view.tasks.items() if found.no_label in (NoLabel.NONE_FITS, NoLabel.UNLISTED)]
    marked = {"size": len(unfit), "marked": True, "cards": list(map(view.card, unfit[::-1][:CARDS_PER_GROUP]))}
    duplicates, suspect_cards = sorted(view.copies, key=labels_differ, reverse=True), suspects(view)
    return {
        "novel": ([marked] if unfit else []) + groups(review.novel_groups()[:MAX_GROUPS]),
        "suspects": suspect_cards[:MAX_SUSPECTS],
        "n_suspects": len(suspect_cards),
        "duplicates": groups([list(map(Member, tasks)) for tasks in duplicates[:MAX_GROUPS]]),
        "n_duplicates": len(duplicates),
        "merged": view.merged,  # whether each group of near-copies counts as one image
        "shared": shares_labels,  # whether the images of such a group can share a label
    }


def suspects(view: ProjectView) -> list[SuspectCard]:
    if not (view.review and view.kind):
        return []
    claims = view.kind.claims
    return [
        SuspectCard(
            **dict(view.card(task, claims.spot(likelier), claims.outline(likelier))),
            likelier=claims.subject(likelier),
            standing=standing,
            score=round(score, 2),
        )
        for task, given, likelier, score, standing in view.review.suspects()
        # For an audit's task, the likelier class would reveal the pre-label. Other labels may have been corrected.
        if task in view.tasks
        and task not in view.audited
        and view.card(task).label == given != view.dismissed.get(task)
        # A verdict here would put one person's answer, given with the model's in view, in place of the settled one.
        and not view.tasks[task].consensus.is_settled
        and not any(vote.overrules for vote in view.tasks[task].votes)
    ]


def explanation(view: ProjectView, task: int) -> Json:
    """Say why a task has its pre-label."""

    def cards(tasks: Iterable[int]) -> list[Card]:
        return list(map(view.card, view.showable(tasks)))

    failure = next((each.reason for each in view.status.failures if each.task == task), None)
    found: Json = {**dict(view.card(task)), "path": image_path(view.tasks[task].image)[:200], "failure": failure}
    found["fields"] = [(name, as_text(value)[:200]) for name, value in view.tasks[task].fields.items()]
    if not (prelabel := view.prelabel(task)) or not view.review:
        return found
    found |= {"prelabel": view.name(prelabel.answer), "confidence": float(prelabel.confidence)}
    answered = [each for each, own in view.tasks.items() if own.votes or own.no_label is NoLabel.SKIPPED]
    if task in view.originals:
        found["original"] = next(iter(cards([view.originals[task]])), None)
    elif reasons := view.review.reasons(task, answered, CARDS_PER_PICK):
        found |= {"novelty": reasons.novelty, "overruled": reasons.overruled, "nearest": cards(reasons.nearest)}
        if reasons.representative is not None:
            found["representative"] = next(iter(cards([reasons.representative])), None)
    return found
