"""Start and stop a project's plan, and accept what it has proved. The backend does all that lies between."""

from rsel_backend.core.certify.plan import Goal
from rsel_backend.errors import InputError
from rsel_backend.hints import worded
from rsel_backend.kinds.kind import Use
from rsel_backend.service.actions import acceptance
from rsel_backend.service.actions.auditing import cancel
from rsel_backend.service.actions.visit import Visit
from rsel_backend.service.state.audits import Audit, StoredPlan
from rsel_backend.studio.tasks import count_untouched
from rsel_backend.text import count


def start_plan(visit: Visit, goal: Goal, *, writes: bool = True) -> None:
    """Start a plan, or change the goal of the one under way. A new accuracy keeps the proof so far."""
    _check_start(visit)
    if n_accepted := sum(bool(each.accepted) for task, each in visit.tasks.items() if task in goal.cohort):
        raise InputError(
            f"the project has {count(n_accepted, 'accepted label')}, and a plan must prove the whole set itself. "
            + worded(
                f"Take them back first, with `rsel accept {visit.project.id} --undo`.", "Press Finish the set again."
            )
        )
    if visit.ledger.plan != StoredPlan(goal, writes):
        visit.book.set_plan(visit.ledger, StoredPlan(goal, writes))


def start_again(visit: Visit, goal: Goal) -> None:
    """Take back the accepted labels, and start a plan for the whole set. If none can start, they stay."""
    _check_start(visit)
    acceptance.undo(visit)
    visit.book.set_plan(visit.book.ledger(), StoredPlan(goal, writes=True))


def _check_start(visit: Visit) -> None:
    project, ledger = visit.project.id, visit.ledger
    visit.check_known()
    visit.check_use(Use.AUDIT)
    if visit.store.wiring(visit.project) is None:
        raise InputError(f"project {project} is not connected under {visit.store.folder}: run `rsel connect {project}`")
    if (queued := ledger.queued(visit.tasks)) and not queued.is_planned and count_untouched(visit.tasks, queued.sample):
        raise InputError(
            f"audit {queued.number} is in the queue. Finish it, or "
            + worded(f"cancel it with `rsel audit {project} --cancel`.", "press Cancel the audit.")
        )


def stop_plan(visit: Visit) -> bool:
    """Stop the plan and return whether there was one. Its labels stay, and its proof so far is lost."""
    if running := visit.ledger.plan is not None:
        visit.book.set_plan(visit.ledger, None)
    ledger = visit.book.ledger()
    if attempt := next((each for each in ledger.audits if each.is_planned and each.state.is_blind), None):
        cancel(visit.book, ledger, attempt, visit.tasks)
    return running


def conclude(visit: Visit, audit: Audit) -> int | None:
    """Accept the plan's labels, and return how many. Return None if the tasks as they are now are not proven."""
    if (plan := visit.ledger.plan) is None:
        return None
    if (offer := acceptance.offer(visit, audit, plan.goal.promise)).whole_set is None:
        return None
    accepted = acceptance.accept(visit, offer, to_write=plan.writes)
    if plan.writes:
        acceptance.write(visit, accepted)
    return len(offer.labels)
