"""What a lead should do next."""

import numpy as np

from rsel_backend.core.certify.proof import Verdict
from rsel_backend.kinds.kind import Use
from rsel_backend.service.actions.evidence import gather
from rsel_backend.service.state.audits import Audit, Outcome, State
from rsel_backend.service.state.records import Round
from rsel_backend.service.web.dashboard.board import Board
from rsel_backend.service.web.dashboard.models import Advice
from rsel_backend.studio.tasks import count_untouched

AUDIT_SIZE = 300
# An audit of that size passes at 95% about where the pre-labels are this often right.
CERTIFIABLE_ACCURACY = 0.975
SETTLED_ROUNDS = 3


def advise(board: Board, rounds: list[Round], confidence: np.ndarray) -> Advice:
    """`confidence` is that of each pre-label that is neither labelled nor accepted."""
    status = board.status
    failed = {failure.task for failure in status.failures}
    n_left = sum(each.untouched and task not in failed for task, each in board.tasks.items())
    if board.kind is None or not status.n_embedded or (n_left and not status.round):
        return Advice(
            headline="Not started yet", reason="The first batch is queued once there are images, and they are embedded."
        )
    if not n_left:
        return Advice(
            headline="Done",
            reason="No readable task is waiting for a label.",
            command=f"rsel export {status.id} -o labels.csv",
        )
    if board.audits and board.audits[-1].state.is_blind and (advice := _on_audit(board, board.audits[-1], rounds)):
        return advice
    if not len(confidence):
        return _keep_labelling("Label the first batch. Pre-labels appear after it.")
    if not status.n_labelled:
        return _keep_labelling("Label the first batch. So far, the pre-labels rest on the class names alone.")
    if refusal := board.kind.refusals.get(Use.AUDIT):
        return _keep_labelling(f"{refusal.capitalize()}. Correct each pre-label, and submit it.")
    recent = [made for made in rounds if made.n_labels][-SETTLED_ROUNDS:]
    running = np.cumsum(np.sort(confidence)[::-1]) / np.arange(1, len(confidence) + 1)
    share = float((running >= CERTIFIABLE_ACCURACY).mean())
    if share * (n_left - AUDIT_SIZE) < AUDIT_SIZE / 2 and n_left < 3 * AUDIT_SIZE:
        return _keep_labelling(f"With {n_left:,} tasks left, an audit would save little of the work.")
    if len(recent) < SETTLED_ROUNDS or recent[-1].n_classes > recent[0].n_classes:
        return _keep_labelling("It is too early to audit: wait for two batches in a row that turn up no new class.")
    expected = f"By the model's own confidence, an audit now would certify about {share:.0%} of the pre-labels"
    if share < 0.5:
        return _keep_labelling(f"{expected}. More batches should raise that.")
    return Advice(headline="Audit now", reason=f"{expected}.", command=f"rsel audit {status.id} --size {AUDIT_SIZE}")


def _on_audit(board: Board, audit: Audit, rounds: list[Round]) -> Advice | None:
    """None once the project has moved on from it."""
    assert board.kind is not None
    accept, size = f"rsel accept {board.status.id}", len(audit.sample)
    if n_waiting := count_untouched(board.all_tasks, audit.sample):
        if audit.state is State.DRAWN:
            return Advice(
                headline="Wait for the audit",
                reason="Its pre-labels are being hidden. An answer given before then does not count.",
            )
        return Advice(
            headline="Finish the audit",
            reason=f"{n_waiting:,} of its {size:,} tasks are left. They come first in the queue.",
        )
    evidence = gather(audit, board.all_tasks, board.kind)
    n_unanswered = len(evidence.tasks(Verdict.PENDING) + evidence.tasks(Verdict.LOST))
    # A try made before the last answers came in says nothing of the audit as it is.
    tried = [each.outcome for each in audit.attempts if each.n_unanswered <= n_unanswered]
    since = audit.attempts[-1].at if tried else None
    if since and sum(made.at > since for made in rounds) >= SETTLED_ROUNDS:
        return None
    if evidence.to_answer:
        return Advice(
            headline="Finish the audit",
            reason=f"{evidence.to_answer} Or accept what it certifies without them:",
            command=accept,
        )
    if not tried or Outcome.CERTIFIED in tried:
        reason = "The audit is labelled. This shows what it certifies, and asks before writing:"
        return Advice(headline="Accept now", reason=f"{evidence.lost} {reason}".strip(), command=accept)
    return _keep_labelling(f"Audit {audit.number} certified nothing. Label a few more batches before the next.")


def _keep_labelling(reason: str) -> Advice:
    return Advice(headline="Keep labelling", reason=reason)
