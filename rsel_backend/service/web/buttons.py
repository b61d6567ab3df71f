"""What the dashboard's buttons do. Each calls the action that its command does."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import BaseModel, Field

from rsel_backend.core.certify.plan import Goal, Scope
from rsel_backend.core.certify.proof import Promise
from rsel_backend.errors import InputError
from rsel_backend.service.actions import acceptance, auditing, finishing, settling, slices
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.state.audits import State, StoredPlan
from rsel_backend.service.state.splits import Split
from rsel_backend.service.web.dashboard.project_view import Conditions
from rsel_backend.service.web.jobs import JobOutcome, Jobs, PageJob, Question
from rsel_backend.text import count, percent

Share = Annotated[float, Field(gt=0, lt=1)]


class Finish(BaseModel):
    accuracy: Share = 0.95
    confidence: Share = 0.95
    each_class: bool = False
    scope: Scope = Scope(by_f1=True)
    # These set the standing mode, as the flags of `rsel finish` do. Only that command can set a webhook.
    every: int | None = Field(None, ge=0, le=10**9)
    daily: bool | None = None


class NewAudit(BaseModel):
    size: int = Field(300, ge=1, le=10_000)
    precision: Share | None = None


class Settle(BaseModel):
    split: str = Field("80,10,10", max_length=100)


class First(BaseModel):
    where: Conditions = []


class Consent(BaseModel):
    """A job goes ahead if it would change at most `n` tasks. Otherwise it returns a question for the person."""

    n: int | None = None


class Accept(Consent):
    precision: Share | None = None


def add_buttons(router: APIRouter, jobs: Jobs) -> None:
    @router.get("/job")
    def get_job(project_id: int) -> PageJob | None:
        return jobs.last(project_id)

    def add(path: str, action: Callable[..., JobOutcome], body_type: Any = None) -> None:
        """Add a route that runs `action(visit)` as a job, or `action(visit, body)` if the button sends a body."""

        def with_body(project_id: int, body: body_type) -> PageJob:
            return jobs.start(project_id, body, lambda context: action(context, body))

        def without_body(project_id: int) -> PageJob:
            return jobs.start(project_id, path, action)

        router.post(path)(with_body if body_type else without_body)

    add("/plan", _start_plan, Finish)
    add("/plan/stop", _stop_plan)
    add("/audit", _start_audit, NewAudit)
    add("/audit/cancel", _cancel_audit)
    add("/accept", _accept, Accept)
    add("/settle", _settle, Settle)
    add("/settle/stop", lambda context: JobOutcome(message=settling.stop_settling(context)))
    add("/first", lambda context, body: JobOutcome(message=slices.put_first(context, body.where)), First)
    add("/rewrite", _rewrite)
    add("/requeue", _requeue)
    add("/undo", _undo, Consent)


def _start_plan(context: ProjectContext, body: Finish) -> JobOutcome:
    scope = finishing.scope_for(context, body.scope)
    finishing.start_plan(context, goal := Goal.of(body.accuracy, body.confidence, body.each_class, scope=scope))
    finishing.set_standing(context, StoredPlan(goal, writes=True), body.every, body.daily)
    return JobOutcome()


def _stop_plan(context: ProjectContext) -> JobOutcome:
    finishing.stop_plan(context)
    return JobOutcome(message="The plan is stopped. Its labels stay.")


def _start_audit(context: ProjectContext, body: NewAudit) -> JobOutcome:
    promise = None if body.precision is None else Promise(body.precision, 0.95)
    audit = auditing.start_audit(context, body.size, (), promise)
    return JobOutcome(message=f"Audit {audit.number} has drawn {count(len(audit.sample), 'task')}.")


def _cancel_audit(context: ProjectContext) -> JobOutcome:
    audit = auditing.cancel_audit(context)
    return JobOutcome(message=f"Audit {audit.number} is cancelled." if audit else "No audit is in the queue.")


def _accept(context: ProjectContext, body: Accept) -> JobOutcome:
    audits = acceptance.candidates(context, None)
    if (audit := audits[0]).acceptance:
        tasks = acceptance.unwritten(context, audit).tasks
        if not tasks and audit.state is State.WRITTEN:
            return JobOutcome(message=f"Audit {audit.number} is accepted already.")
        if body.n is None or body.n < len(tasks):
            text = f"Write {count(len(tasks), 'label')} to Label Studio? They were accepted before, but are not there."
            return _ask(text, len(tasks), body)
    else:
        usual = acceptance.page_promise(audit)
        promise = Promise(body.precision or usual.precision, usual.level)
        if not (offer := acceptance.best_offer(context, audits, promise)[0]).labels:
            raise InputError(f"nothing can be accepted at {percent(promise.precision)}. {offer.proof.advice}")
        if body.n is None or body.n < len(offer.labels):
            risk = acceptance.project_risk(context.book.audits())
            text = f"Accept {count(len(offer.labels), 'label')}, and write them to Label Studio? "
            text += offer.promised(context)
            if risk > round(promise.risk, 12):
                text += f" Over all audits and tries, the risk is {percent(risk)}."
            return _ask(text, len(offer.labels), body)
        audit = acceptance.accept(context, offer, to_write=True)
        tasks = acceptance.unwritten(context, audit).tasks
    n_written = acceptance.write(context, audit, tasks)
    return JobOutcome(message=f"Wrote {count(n_written, 'accepted label')} to Label Studio.")


def _settle(context: ProjectContext, body: Settle) -> JobOutcome:
    notes: list[str] = []
    message = settling.settle_test_labels(context, Split.of(body.split), notes.append)
    return JobOutcome(message="\n".join([message, *notes[:8]]))


def _rewrite(context: ProjectContext) -> JobOutcome:
    n_written = sum(acceptance.write(context, audit, tasks) for audit, tasks in acceptance.deleted(context))
    left = " A task with someone's draft is left alone." if context.drafted else ""
    return JobOutcome(message=f"Wrote {count(n_written, 'accepted label')} to Label Studio.{left}")


def _requeue(context: ProjectContext) -> JobOutcome:
    n_removed, n_left = acceptance.remove(context, acceptance.outdated(context))
    return JobOutcome(message=f"Put {count(n_removed, 'task')} back in the queue.{_drafts_note(n_left)}")


def _undo(context: ProjectContext, body: Consent) -> JobOutcome:
    if (n_accepted := acceptance.count_accepted(context)) > (body.n or 0):
        text = f"Take back {count(n_accepted, 'accepted label')}? People's annotations and edits stay."
        return _ask(text, n_accepted, body)
    (n_removed, n_left), n_unwritten = acceptance.undo(context)
    return JobOutcome(message=f"Took back {count(n_removed + n_unwritten, 'accepted label')}.{_drafts_note(n_left)}")


def _drafts_note(n_left: int) -> str:
    return f" Left {count(n_left, 'task')} alone, because someone has a draft there." if n_left else ""


def _ask(text: str, n_tasks: int, body: Consent) -> JobOutcome:
    return JobOutcome(question=Question(text=text, body=body.model_dump(exclude_none=True) | {"n": n_tasks}))
