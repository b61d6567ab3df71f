"""What a lead should do next."""

from typing import Literal

from pydantic import BaseModel

from rsel_backend.core.certify.plan import Scope, Stage
from rsel_backend.core.certify.proof import Verdict
from rsel_backend.kinds.kind import Use
from rsel_backend.service.actions.evidence import gather
from rsel_backend.service.state.audits import Audit, Outcome, State
from rsel_backend.service.state.coverage import RIGHT_MEANS
from rsel_backend.service.state.records import Round
from rsel_backend.service.web.dashboard.project_view import ProjectView
from rsel_backend.text import count, percent

ROUNDS_AFTER_FAILURE = 3  # This many rounds after a failed audit, the advice no longer mentions it.
MOST_NAMED = 8
_UNSEEN = "No proof can see a mistake that the whole team shares."
_STAGES = {
    Stage.TEACHING: "Your labels are training the model.",
    Stage.MENDING: "The queue now asks for blind looks at the labels that are most likely to be wrong.",
    Stage.PROVING: "A random sample now checks the rest. Its tasks show no label on purpose, and come again until two "
    "looks agree. Each one that you skip makes the check longer.",
}


class Advice(BaseModel):
    headline: str
    reason: str
    note: str = ""
    warning: str = ""  # what stands in the way of the goal
    button: Literal["", "plan", "stop", "accept", "export"] = ""  # the one to press next
    can_finish: bool = False  # whether a plan can start, and would be of use


def advise(view: ProjectView, rounds: list[Round], n_prelabels: int, unlabelled: list[str]) -> Advice:
    """`unlabelled` are the listed classes that no label has."""
    advice = _next_step(view, rounds, n_prelabels)
    advice.warning = f"{advice.warning} {view.status.coverage.given_up}".strip()
    if unlabelled and view.status.n_labelled and not view.status.suggestions:
        more = f" and {len(unlabelled) - MOST_NAMED:,} more" if len(unlabelled) > MOST_NAMED else ""
        advice.note = f"Nobody has labelled anything as {', '.join(unlabelled[:MOST_NAMED])}{more}."
        places = ["Search"] if view.status.views and view.can(Use.SEARCH) else []
        places += ["Like no known class"] if view.kind and view.kind.presenter.wording.novel else []
        if view.review and places and advice.button != "export":
            advice.note += f" Look under {' and '.join(places)}."
    return advice


def _next_step(view: ProjectView, rounds: list[Round], n_prelabels: int) -> Advice:
    status = view.status
    failed = {failure.task for failure in status.failures}
    n_left = sum(each.untouched and task not in failed for task, each in view.tasks.items())
    if view.kind is None or not status.n_embedded or (n_left and not status.round):
        return Advice(headline="Not started yet", reason="The first batch is queued once the images are embedded.")
    if view.plan:
        return _on_plan(view, view.plan.goal.promise.precision)
    last = view.audits[-1] if view.audits else None
    if last and last.state is State.WRITING and not last.is_planned:
        reason = "Some of the accepted labels may not have been written to Label Studio yet."
        return Advice(headline="Finish accepting", reason=reason, button="accept")
    # The store may already hold an acceptance that the loop has not read, and that the status does not count yet.
    unread = view.ledger is not None and not any(each.state.is_accepted for each in view.ledger.audits)
    covered = status.coverage
    unread = unread or (last is not None and last.is_planned and not covered.proof)
    if last and (last.state is State.WRITING or (last.state.is_accepted and unread)):
        return Advice(headline="Proven", reason="The labels are being accepted. It takes a moment.")
    is_audited = last is not None and last.state.is_blind and not last.is_planned
    if last and is_audited and (n_left or status.n_to_audit) and (advice := _on_audit(view, last, rounds)):
        return advice
    is_accepted = any(each.state.is_accepted for each in view.audits)
    if not n_left or (covered.proof and is_accepted):
        return _at_the_end(view, n_left)
    if last and last.state is State.UNDONE and covered.can_accept_again:
        reason = "The accepted labels were taken back. Their proof still stands."
        return Advice(headline="Accept again, or keep labelling", reason=reason, button="accept", can_finish=True)
    if refusal := view.kind.refusals.get(Use.AUDIT):
        reason = f"{refusal.capitalize()}. Correct each pre-label, and submit it."
        reason = reason if n_prelabels else "Label the first batch. Pre-labels appear after it."
        return Advice(headline="Keep labelling", reason=reason)
    if status.n_accepted and is_accepted:
        needs = f"{count(n_left, 'task')} still {'needs' if n_left == 1 else 'need'} a label."
        return Advice(headline="Keep labelling", reason=f"{needs} Or finish the set. {_again(view)}", can_finish=True)
    reason = "Choose how accurate the labels must be. The queue then follows a plan, which ends when that is proven."
    reason = f"{reason} {view.kind.wording().f1 or view.kind.wording().right}".rstrip()
    if not status.n_labelled:
        basis = "suggestions" if status.suggestions else "class names"
        rests = f"So far, the pre-labels rest on the {basis} alone." if n_prelabels else "Pre-labels appear after it."
        reason += f" Label the first batch for a closer forecast. {rests}"
    if last and last.state is State.CANCELLED and last.attempts:
        reason = f"Audit {last.number} certified nothing. {reason}"
    return Advice(headline="Finish the set", reason=reason, button="plan", can_finish=True)


def _at_the_end(view: ProjectView, n_left: int) -> Advice:
    """Advise once the queue is empty or a plan has ended. A set is done only if it is complete and checked."""
    covered = view.status.coverage
    n_missing, proof = max(covered.n_missing, n_left), covered.proof
    can_finish, has_changed = covered.needs_plan and view.can(Use.AUDIT), proof is not None and not proof.holds
    again, is_due = _again(view), has_changed or bool(n_left)
    if n_missing:
        headline = f"{count(n_missing, 'task')} {'has' if n_missing == 1 else 'have'} no label"
        reason = f"A download would lack {'it' if n_missing == 1 else 'them'}."
    elif has_changed:
        headline, reason = "The set has changed since its proof", "Every task has a label."
        if proof and proof.to_settle:
            reason += " One that has changed counts as wrong until it is settled, so the queue asks for blind looks at"
            reason, is_due = f"{reason} those until the proof holds again.", False
    elif proof and proof.n_later:
        headline, is_due = f"The proof does not cover {count(proof.n_later, 'new label')}", True
        reason = "Every task has a label."
    elif covered.incomplete:
        headline, reason = "Some labels are incomplete", "Every task has a label."
    elif proof is None and covered.n_unsettled:
        reason = f"People make mistakes, and nothing has checked {covered.n_unsettled:,} of their labels."
        if can_finish:
            reason += f" {again}" if view.status.n_accepted else " Finish the set to prove how many are right."
        button: Literal["plan", "export"] = "plan" if can_finish and not view.status.n_accepted else "export"
        return Advice(headline="Every task has a label", reason=reason, button=button, can_finish=can_finish)
    else:
        reason = "Every task has a label."
        if proof and not proof.trusts_people:
            most = f"Up to {percent(round(1 - proof.promised, 9))} may still be wrong."
            reason += f" {'Many may still be partly wrong.' if proof.scope.by_f1 else most} {RIGHT_MEANS} {_UNSEEN}"
        return Advice(headline="Done", reason=reason, button="export")
    return Advice(
        headline=headline,
        reason=f"{reason} {again}" if can_finish else reason,
        button="plan" if can_finish and is_due else "",
        can_finish=can_finish,
    )


def _again(view: ProjectView) -> str:
    proof = view.status.coverage.proof
    if proof and proof.can_extend:
        return "Finishing the set again carries its proof on to what is new or changed, and makes the next release."
    return "Finishing the set again takes back the accepted labels, and proves the whole set anew."


def _on_plan(view: ProjectView, accuracy: float) -> Advice:
    status = view.status
    outlook = next((each for each in status.outlooks if each.accuracy == accuracy), None)
    plan, scope = status.plan, view.plan.goal.scope if view.plan else Scope()
    goal = f"The goal is {scope.target(accuracy, ' right')}.{scope.on_recall}"
    stage, warning = (Stage(plan.stage), plan.warning) if plan and plan.accuracy == accuracy else (Stage.TEACHING, None)
    if stage is Stage.STUCK:
        reason = f"{goal} More labelling will not get there. The plan goes on by itself once the cause is gone."
        return Advice(
            headline="The plan is stuck", reason=reason, warning=warning or "", button="stop", can_finish=True
        )
    return Advice(
        headline=f"Keep labelling: {outlook}" if outlook and outlook.decisions else "Keep labelling",
        reason=f"{goal} {_STAGES[stage]} Use Label All Tasks until the queue is empty.",
        warning=warning or "",
        button="stop",
    )


def _on_audit(view: ProjectView, audit: Audit, rounds: list[Round]) -> Advice | None:
    """Advise on the last audit. Return None once the project has moved on from it."""
    assert view.kind is not None and view.ledger is not None
    size = len(audit.sample)
    if n_waiting := view.ledger.n_awaited(audit, view.all_tasks):
        if audit.state is State.DRAWN:
            reason = "Its pre-labels are being hidden. An answer given before then does not count."
            return Advice(headline="Wait for the audit", reason=reason)
        at_most = ", at most" if audit.terms.promise else ""
        reason = f"It has {count(n_waiting, 'task')} left of {size:,}{at_most}. It comes first in the queue, "
        reason += "and each task comes again until two blind looks agree."
        return Advice(headline="Finish the audit", reason=reason)
    evidence = gather(audit, view.all_tasks, view.kind, view.ledger.skipped(view.all_tasks))
    n_unanswered = len(evidence.tasks(Verdict.PENDING) + evidence.tasks(Verdict.LOST))
    # An attempt to accept that was made before the last answers came in says nothing about the audit as it is now.
    tried = [each.outcome for each in audit.attempts if each.n_unanswered <= n_unanswered]
    since = audit.attempts[-1].at if tried else None
    if since and sum(made.at > since for made in rounds) >= ROUNDS_AFTER_FAILURE:
        return None
    may_certify = not tried or Outcome.CERTIFIED in tried
    if evidence.to_answer and may_certify:
        reason = f"{evidence.to_answer} Or accept what it certifies without them."
        return Advice(headline="Finish the audit", reason=reason, button="accept")
    if evidence.to_answer:
        return Advice(headline="Finish the audit", reason=evidence.to_answer)
    if may_certify:
        reason = "The audit is labelled. Accept shows what it certifies, and asks before writing."
        return Advice(headline="Accept now", reason=f"{evidence.lost} {reason}".strip(), button="accept")
    reason = f"Audit {audit.number} certified nothing. Label a few more batches before the next, or finish the set."
    return Advice(headline="Keep labelling", reason=reason, can_finish=True)
