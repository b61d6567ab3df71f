"""Tell a plan's driver what the votes say. `Campaign.finish` and the backend both go through this."""

from collections.abc import Callable, Collection, Iterable, Mapping

from rsel_backend.core.certify.agreement import Agreement
from rsel_backend.core.certify.plan import Goal
from rsel_backend.core.certify.proof import Verdict
from rsel_backend.core.certify.steps import Drawing, Items, Unsettled
from rsel_backend.labels.agreement import LEAST_BLIND_PAIRS, agreement, check_reach, to_compare
from rsel_backend.labels.answer import Answer
from rsel_backend.labels.checks import BLIND_SHARE, LEAST_OBJECTS, Draft
from rsel_backend.labels.consensus import LOOKS_TO_SETTLE, Consensus
from rsel_backend.labels.reliability import USUAL_ERROR, USUAL_WEIGHT, Reliability, ways_to_err

# Only the first batches have no pre-label to show. With more labels than this, the votes say whether people see drafts.
FIRST_LABELS = 60


def verdict_of(frozen: Answer, case: Consensus) -> Verdict:
    """Only a settled answer says whether a frozen label is right. Until then it is pending while it is the label."""
    if case.answer is not None and case.is_settled:
        return Verdict.RIGHT if frozen.agrees(case.answer) else Verdict.WRONG
    stands = case.answer is not None and case.answer.judged_by(frozen.standard).text == frozen.text
    return Verdict.PENDING if stands and not case.is_unsettleable else Verdict.LOST


def offered_drafts(
    goal: Goal, cases: Mapping[int, Consensus], items: Iterable[int], frozen: Mapping[int, Answer]
) -> dict[int, Draft]:
    """Return the draft of each of the `items` whose next look is a check. A `frozen` label is never a draft."""
    drafts = {
        item: draft
        for item in items
        if item in cases and (draft := cases[item].draft) and frozen.get(item) != cases[item].looks[0].answer
    }
    if not drafts:
        return {}
    own = [case for item, case in cases.items() if item in goal.cohort]
    n_classes = len({name for case in own if case.answer for name in case.answer.classes})
    if not agreement(own, n_classes).allows_checks(goal.promise.precision):
        return {}
    n_blind = sum(sum(look.is_blind for look in case.looks) >= LOOKS_TO_SETTLE for case in own)
    return dict(list(drafts.items())[max(LEAST_BLIND_PAIRS - n_blind, 0) :])


def plan_items(
    goal: Goal,
    cases: Mapping[int, Consensus],
    unanswered: Iterable[int],
    frozen: Iterable[tuple[int, Answer]],
    is_label: Callable[[Answer], bool],
    n_classes: int,
    skipped: Collection[int] = (),
    reliability: Reliability | None = None,
) -> tuple[Items, Agreement]:
    """Return what the votes alone say, and the team's agreement. The caller adds what the model and the queue say.

    Args:
        goal: What the plan is to prove.
        cases: The consensus of each item that anybody has answered, even if none of its votes counts.
        unanswered: The other items, which are to get their label from the plan.
        frozen: The items of the last attempt, each with its frozen label.
        is_label: Whether an answer is a label. An item whose answer is "none of these" is not in the set.
        n_classes: How many classes there are.
        skipped: The items that nobody will look at.
        reliability: It only steers the plan, so whether a goal is proven can be asked without it.
    """
    labels = {item: case.answer for item, case in cases.items() if case.answer is not None and is_label(case.answer)}
    unsettleable = {item for item, case in cases.items() if case.is_unsettleable}
    unsettled = {
        item: Unsettled(reliability.p_wrong(item, label) if reliability else USUAL_ERROR, cases[item].n_looks_needed)
        for item, label in labels.items()
        if not cases[item].is_settled and item not in unsettleable
    }
    verdicts, faults, errors = {}, {}, {}
    for item, label in frozen:
        if (case := cases.get(item)) is not None:
            verdicts[item] = verdict_of(label, case) if item in labels or case.is_settled else Verdict.LOST
            if verdicts[item] is Verdict.WRONG and case.answer is not None:
                faults[item] = label.faults(case.answer) or label.classes ^ case.answer.classes
            if goal.scope.by_f1 and item in labels:
                errors[item] = label.error(labels[item])
    own, unanswered = {item: case for item, case in cases.items() if item in goal.cohort}, list(unanswered)
    found = agreement(own.values(), n_classes)
    members = [item for item in [*own, *unanswered] if item in goal.cohort and item not in skipped]
    reach = check_reach(own, members, n_classes, goal.promise.precision, found)
    # While few images are settled, the annotators' records say more about how often slips will agree.
    p_slip = reliability.p_slip if reliability else USUAL_ERROR
    n_ways = next((ways_to_err(label, n_classes) for label in labels.values()), 1)
    items = Items(
        labels,
        unanswered,
        verdicts=verdicts,
        faults=faults,
        errors=errors,
        unsettled=unsettled,
        disputed={item for item, case in cases.items() if case.answer is None} - unsettleable,
        unsettleable=unsettleable,
        n_settled_wrongly=found.n_settled_wrongly(len(unanswered)),
        p_slip=p_slip,
        p_settled_wrongly=max(found.settled_differ / 2, min(3 * p_slip**2 / n_ways, p_slip)),
        requested=reach.to_settle,
        is_out_of_reach=reach.short is not None,
        skipped=skipped,
    )
    if any(label.is_drawn for label in labels.values()):
        items = items._replace(drawing=_drawing(goal, cases, labels, found))
    if found.by_f1:
        # Most drawings have a slip somewhere, which says little about what settling costs or leaves wrong.
        items = items._replace(
            p_slip=_share_of_extra_looks(own.values()),
            p_settled_wrongly=found.settled_differ / 2,
            to_compare=to_compare(own, goal.promise.precision, found),
        )
    return items, reach.short or found


def _drawing(goal: Goal, cases: Mapping[int, Consensus], labels: Mapping[int, Answer], found: Agreement) -> Drawing:
    votes = (vote for case in cases.values() for vote in (*case.votes, *case.void))
    sees_drafts = len(labels) <= FIRST_LABELS or any(vote.saw_prelabel or vote.check_of for vote in votes)
    p_check = (1 - BLIND_SHARE) * (sees_drafts and goal.scope.by_f1 and found.allows_checks(goal.promise.precision))
    return Drawing(sum(label.n_parts for label in labels.values()) / len(labels), sees_drafts, p_check, LEAST_OBJECTS)


def _share_of_extra_looks(cases: Iterable[Consensus]) -> float:
    """The share of the looks at finished images that came after the second, or were void."""
    over = (case for case in cases if case.is_unsettleable or (case.is_settled and not case.by_reviewer))
    sizes = [len(case.looks) + len(case.void) for case in over]
    return (sum(sizes) - LOOKS_TO_SETTLE * len(sizes) + USUAL_WEIGHT * USUAL_ERROR) / (sum(sizes) + USUAL_WEIGHT)
