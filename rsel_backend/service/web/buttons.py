"""What the dashboard's buttons do. Each calls the action that its command does."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import BaseModel, Field

from rsel_backend.core.certify.plan import Goal
from rsel_backend.core.certify.proof import Promise
from rsel_backend.errors import InputError
from rsel_backend.service.actions import acceptance, auditing, finishing
from rsel_backend.service.actions.visit import Visit
from rsel_backend.service.state.audits import State
from rsel_backend.service.web.jobs import JobOutcome, Jobs, PageJob, Question
from rsel_backend.text import count, percent

Share = Annotated[float, Field(gt=0, lt=1)]


class Finish(BaseModel):
    accuracy: Share = 0.95
    confidence: Share = 0.95
    each_class: bool = False
    again: bool = False  # whether to take back the accepted labels first


class NewAudit(BaseModel):
    size: int = Field(300, ge=1, le=10_000)
    precision: Share | None = None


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
            return jobs.start(project_id, body, lambda visit: action(visit, body))

        def without_body(project_id: int) -> PageJob:
            return jobs.start(project_id, path, action)

        router.post(path)(with_body if body_type else without_body)

    add("/plan", _start_plan, Finish)
    add("/plan/stop", _stop_plan)
    add("/audit", _start_audit, NewAudit)
    add("/audit/cancel", _cancel_audit)
    add("/accept", _accept, Accept)
    add("/rewrite", _rewrite)
    add("/requeue", _requeue)
    add("/undo", _undo, Consent)


def _start_plan(visit: Visit, body: Finish) -> JobOutcome:
    start = finishing.start_again if body.again else finishing.start_plan
    start(visit, Goal.of(body.accuracy, body.confidence, body.each_class))
    return JobOutcome()


def _stop_plan(visit: Visit) -> JobOutcome:
    finishing.stop_plan(visit)
    return JobOutcome(message="The plan is stopped. Its labels stay.")


def _start_audit(visit: Visit, body: NewAudit) -> JobOutcome:
    promise = None if body.precision is None else Promise(body.precision, 0.95)
    audit = auditing.start_audit(visit, body.size, (), promise)
    return JobOutcome(message=f"Audit {audit.number} has drawn {count(len(audit.sample), 'task')}.")


def _cancel_audit(visit: Visit) -> JobOutcome:
    audit = auditing.cancel_audit(visit)
    return JobOutcome(message=f"Audit {audit.number} is cancelled." if audit else "No audit is in the queue.")


def _accept(visit: Visit, body: Accept) -> JobOutcome:
    audits = acceptance.candidates(visit, None)
    if (audit := audits[0]).acceptance:
        tasks = acceptance.unwritten(visit, audit).tasks
        if not tasks and audit.state is State.WRITTEN:
            return JobOutcome(message=f"Audit {audit.number} is accepted already.")
        if body.n is None or body.n < len(tasks):
            text = f"Write {count(len(tasks), 'label')} to Label Studio? They were accepted before, but are not there."
            return _ask(text, len(tasks), body)
    else:
        usual = acceptance.page_promise(audit)
        promise = Promise(body.precision or usual.precision, usual.level)
        if not (offer := acceptance.best_offer(visit, audits, promise)[0]).labels:
            raise InputError(f"nothing can be accepted at {percent(promise.precision)}. {offer.proof.advice}")
        if body.n is None or body.n < len(offer.labels):
            risk = acceptance.project_risk(visit.book.audits())
            text = f"Accept {count(len(offer.labels), 'label')}, and write them to Label Studio? "
            text += offer.promised(visit)
            if risk > round(promise.risk, 12):
                text += f" Over all audits and tries, the risk is {percent(risk)}."
            return _ask(text, len(offer.labels), body)
        audit = acceptance.accept(visit, offer, to_write=True)
        tasks = acceptance.unwritten(visit, audit).tasks
    n_written = acceptance.write(visit, audit, tasks)
    return JobOutcome(message=f"Wrote {count(n_written, 'accepted label')} to Label Studio.")


def _rewrite(visit: Visit) -> JobOutcome:
    n_written = sum(acceptance.write(visit, audit, tasks) for audit, tasks in acceptance.deleted(visit))
    left = " A task with someone's draft is left alone." if visit.drafted else ""
    return JobOutcome(message=f"Wrote {count(n_written, 'accepted label')} to Label Studio.{left}")


def _requeue(visit: Visit) -> JobOutcome:
    n_removed, n_left = acceptance.remove(visit, acceptance.outdated(visit))
    return JobOutcome(message=f"Put {count(n_removed, 'task')} back in the queue.{_drafts_note(n_left)}")


def _undo(visit: Visit, body: Consent) -> JobOutcome:
    if (n_accepted := acceptance.count_accepted(visit)) > (body.n or 0):
        text = f"Take back {count(n_accepted, 'accepted label')}? People's annotations and edits stay."
        return _ask(text, n_accepted, body)
    (n_removed, n_left), n_unwritten = acceptance.undo(visit)
    return JobOutcome(message=f"Took back {count(n_removed + n_unwritten, 'accepted label')}.{_drafts_note(n_left)}")


def _drafts_note(n_left: int) -> str:
    return f" Left {count(n_left, 'task')} alone, because someone has a draft there." if n_left else ""


def _ask(text: str, n_tasks: int, body: Consent) -> JobOutcome:
    return JobOutcome(question=Question(text=text, body=body.model_dump(exclude_none=True) | {"n": n_tasks}))
