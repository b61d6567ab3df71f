"""Start and stop a project's plan, and accept what it has proved. The backend does all that lies between."""

import httpx

from rsel_backend.core.certify.agreement import Agreement
from rsel_backend.core.certify.plan import Goal, Scope
from rsel_backend.core.certify.proof import Promise
from rsel_backend.core.certify.steps import Items
from rsel_backend.errors import InputError
from rsel_backend.hints import worded
from rsel_backend.kinds.kind import Kind, Use
from rsel_backend.service.actions import acceptance
from rsel_backend.service.actions.auditing import cancel
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.actions.coverage import coverage_of
from rsel_backend.service.actions.fields import field_named, slices_of
from rsel_backend.service.state.audits import Audit, StoredPlan
from rsel_backend.service.state.coverage import SetProof, named_tasks
from rsel_backend.service.state.records import Standing, goal_fields
from rsel_backend.text import percent, plain


def scope_for(context: ProjectContext, asked: Scope) -> Scope:
    """Check a user's names against the project, and spell them as it does. Only tags and boxes have an F1."""
    listed = {name.casefold(): name for name in context.kind.classes}
    names = (name if name in listed.values() else listed.get(name.casefold(), name) for name in asked.critical)
    field, earlier = asked.field and field_named(context.tasks, asked.field), last_scope(context).field
    if field and earlier and plain(field) == plain(earlier):  # Another spelling would be another scope.
        field = earlier
    scope = Scope.of(field, names, asked.recall, asked.by_f1 and bool(context.kind.aspects))
    scope.check(context.kind.classes, slices_of(context.tasks, scope.field).values())
    return scope


def last_scope(context: ProjectContext) -> Scope:
    """That of the plan under way, or else of the last proof, or else the usual one."""
    plan, proof = context.ledger.plan, context.ledger.proof
    last = plan.goal if plan else proof.terms if proof else None
    return (usual_goal(context.kind) if last is None or last.each_class else last).scope


def usual_goal(kind: Kind, accuracy: float = 0.95) -> Goal:
    return Goal.of(accuracy, 0.95, scope=Scope(by_f1=bool(kind.aspects)))


def start_plan(context: ProjectContext, goal: Goal, *, writes: bool = True) -> None:
    """Start a plan, or change the goal of the one under way. A new accuracy keeps the proof so far."""
    check_start(context)
    if context.ledger.plan != StoredPlan(goal, writes):
        context.book.set_plan(context.ledger, StoredPlan(goal, writes))


def set_standing(
    context: ProjectContext,
    plan: StoredPlan,
    every: int | None = None,
    daily: bool | None = None,
    webhook: str | None = None,
) -> Standing | None:
    """Give the standing mode this plan's goal. A setting that is None stays, and 0 or an empty address turns it off."""
    if webhook and not _is_web_address(webhook):
        raise InputError("a webhook's address must look like https://example.com/hook")
    store, project = context.store, context.project
    goal = Standing(**goal_fields(plan.goal), writes=plan.writes)
    earlier, last = store.standing(project) or goal, max(store.releases(project).numbers(), default=0)
    settings = {
        "every": earlier.every if every is None else every or None,
        "daily": earlier.daily if daily is None else daily,
        "webhook": earlier.webhook if webhook is None else webhook or None,
    }
    # A first webhook hears only of the releases that are made from now on.
    announced = {"announced": earlier.announced if earlier.webhook else last}
    standing = goal.model_copy(update=settings | announced) if any(settings.values()) else None
    store.save_standing(project, standing)
    return standing


def _is_web_address(text: str) -> bool:
    try:
        return (url := httpx.URL(text)).scheme in ("http", "https") and bool(url.host)
    except httpx.InvalidURL:
        return False


def count_taken_back(context: ProjectContext, goal: Goal) -> int:
    """Count the accepted labels that a plan would take back, because it cannot carry on the proof that they have."""
    n_accepted = sum(bool(each.accepted) for each in context.tasks.values())
    proof = coverage_of(context).proof if n_accepted else None
    return n_accepted - (proof.n_accepted if proof and proof.can_extend and _has_terms_of(proof, goal) else 0)


def is_finished(context: ProjectContext, goal: Goal) -> bool:
    """Whether the set is proven for that very goal, so that a plan would have nothing to do."""
    covered = coverage_of(context)
    if covered.needs_plan or context.ledger.plan or (proof := covered.proof) is None:
        return False
    return _has_terms_of(proof, goal) and Promise(proof.promised, proof.confidence) == goal.promise


def _has_terms_of(proof: SetProof, goal: Goal) -> bool:
    return (proof.each_class, proof.scope) == (goal.each_class, goal.scope)


def check_start(context: ProjectContext) -> None:
    project, ledger = context.project.id, context.ledger
    context.check_known()
    context.check_use(Use.AUDIT)
    if context.store.connection(context.project) is None:
        raise InputError(
            f"project {project} is not connected under {context.store.folder}: run `rsel connect {project}`"
        )
    if (queued := ledger.queued(context.tasks)) and not queued.is_planned and ledger.n_awaited(queued, context.tasks):
        raise InputError(
            f"audit {queued.number} is in the queue. Finish it, or "
            + worded(f"cancel it with `rsel audit {project} --cancel`.", "press Cancel the audit.")
        )


def stop_plan(context: ProjectContext) -> bool:
    """Stop the plan and any standing mode, and return whether there was either.

    The labels stay. The draws so far are lost, unless they extend the proof of a finished set.
    """
    was_standing = context.store.standing(context.project) is not None
    context.store.save_standing(context.project, None)
    if running := context.ledger.plan is not None:
        context.book.set_plan(context.ledger, None)
        context.book.drop_looks()
    ledger = context.book.ledger()
    if attempt := next((each for each in ledger.audits if each.is_planned and each.state.is_blind), None):
        cancel(context.book, ledger, attempt, context.tasks)
    return running or was_standing


def plan_warning(goal: Goal, items: Items, agreement: Agreement, *, is_stuck: bool = False) -> str | None:
    """Say why the plan cannot reach its goal, or may not, and what to do."""
    accuracy = goal.promise.precision
    if items.is_out_of_reach:
        return agreement.shortfall(accuracy)
    if items.requested:
        return (
            f"Two looks at an image have differed {agreement.how_often}, so {percent(accuracy)} may "
            "be out of this team's reach. The queue now settles a random sample, to find out."
        )
    if not is_stuck:
        return None
    if len(items.unsettleable) > len(items.skipped):
        return "Too many tasks could not be settled. Have a reviewer settle them, delete them, or ask for less."
    if items.skipped:
        return (
            f"Everybody has skipped {named_tasks(sorted(items.skipped))}, which the proof needs. "
            "Open them from the table and answer them, delete them, or ask for less."
        )
    return "No task has a label or can get one. Add tasks, or label some."


def conclude(context: ProjectContext, audit: Audit) -> int | None:
    """Accept the plan's labels, and return how many. Return None if the tasks as they are now are not proven."""
    if (plan := context.ledger.plan) is None:
        return None
    if (offer := acceptance.offer(context, audit, plan.goal.promise)).whole_set is None:
        return None
    accepted = acceptance.accept(context, offer, to_write=plan.writes)
    context.book.drop_looks()
    if plan.writes:
        acceptance.write(context, accepted)
    return len(offer.labels)
