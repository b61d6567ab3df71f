"""Start and stop a project's plan, and accept what it has proved. The backend does all that lies between."""

from rsel_backend.core.certify.plan import Goal
from rsel_backend.errors import InputError
from rsel_backend.hints import worded
from rsel_backend.kinds.kind import Use
from rsel_backend.service.actions import acceptance
from rsel_backend.service.actions.auditing import cancel
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.state.audits import Audit, StoredPlan
from rsel_backend.studio.tasks import count_untouched
from rsel_backend.text import count


def start_plan(context: ProjectContext, goal: Goal, *, writes: bool = True) -> None:
    """Start a plan, or change the goal of the one under way. A new accuracy keeps the proof so far."""
    _check_start(context)
    if n_accepted := sum(bool(each.accepted) for task, each in context.tasks.items() if task in goal.cohort):
        raise InputError(
            f"the project has {count(n_accepted, 'accepted label')}, and a plan must prove the whole set itself. "
            + worded(
                f"Take them back first, with `rsel accept {context.project.id} --undo`.", "Press Finish the set again."
            )
        )
    if context.ledger.plan != StoredPlan(goal, writes):
        context.book.set_plan(context.ledger, StoredPlan(goal, writes))


def start_again(context: ProjectContext, goal: Goal) -> None:
    """Take back the accepted labels, and start a plan for the whole set. If none can start, they stay."""
    _check_start(context)
    acceptance.undo(context)
    context.book.set_plan(context.book.ledger(), StoredPlan(goal, writes=True))


def _check_start(context: ProjectContext) -> None:
    project, ledger = context.project.id, context.ledger
    context.check_known()
    context.check_use(Use.AUDIT)
    if context.store.connection(context.project) is None:
        raise InputError(
            f"project {project} is not connected under {context.store.folder}: run `rsel connect {project}`"
        )
    if (
        (queued := ledger.queued(context.tasks))
        and not queued.is_planned
        and count_untouched(context.tasks, queued.sample)
    ):
        raise InputError(
            f"audit {queued.number} is in the queue. Finish it, or "
            + worded(f"cancel it with `rsel audit {project} --cancel`.", "press Cancel the audit.")
        )


def stop_plan(context: ProjectContext) -> bool:
    """Stop the plan and return whether there was one. Its labels stay, and its proof so far is lost."""
    if running := context.ledger.plan is not None:
        context.book.set_plan(context.ledger, None)
    ledger = context.book.ledger()
    if attempt := next((each for each in ledger.audits if each.is_planned and each.state.is_blind), None):
        cancel(context.book, ledger, attempt, context.tasks)
    return running


def conclude(context: ProjectContext, audit: Audit) -> int | None:
    """Accept the plan's labels, and return how many. Return None if the tasks as they are now are not proven."""
    if (plan := context.ledger.plan) is None:
        return None
    if (offer := acceptance.offer(context, audit, plan.goal.promise)).whole_set is None:
        return None
    accepted = acceptance.accept(context, offer, to_write=plan.writes)
    if plan.writes:
        acceptance.write(context, accepted)
    return len(offer.labels)
