"""Where a project stands, and how good its pre-labels are."""

from collections import Counter

from rsel_backend.core.certify.plan import Stage
from rsel_backend.core.certify.proof import Verdict
from rsel_backend.core.intervals import share
from rsel_backend.kinds.kind import Use
from rsel_backend.kinds.presenter import Wording
from rsel_backend.labels.answer import Answer
from rsel_backend.service.actions.acceptance import project_risk
from rsel_backend.service.actions.certificate import Acceptance
from rsel_backend.service.actions.evidence import gather
from rsel_backend.service.actions.glances import glances
from rsel_backend.service.actions.served_files import shown_address
from rsel_backend.service.loop.reporter import plan_status
from rsel_backend.service.state.audits import Audit, State
from rsel_backend.service.state.coverage import Coverage
from rsel_backend.service.state.records import Round, Status
from rsel_backend.service.state.sheet_book import SheetCounts
from rsel_backend.service.web.dashboard.advice import advise
from rsel_backend.service.web.dashboard.aspects import aspects
from rsel_backend.service.web.dashboard.board import Board
from rsel_backend.service.web.dashboard.models import (
    AuditLine,
    Checked,
    ClassCounts,
    Counts,
    CoverageSummary,
    Glimpse,
    Progress,
    RoundLine,
    Summary,
)
from rsel_backend.studio.form import NoLabel

# For rounds that have no interval of their own, such as those of timelines.
MODEL_ERROR = 0.06
FAILURES_SHOWN = 200


def glimpse(status: Status, studio_url: str) -> Glimpse:
    return Glimpse(
        **status.model_dump(include={"id", "title", "round", "error", "n_tasks"}),
        studio=studio_url,
        loading=True,
        activity="loading, and this is how things last stood" if status.round else "loading",
        progress=_progress(status) if status.loading else None,
        totals=Counts(labelled=status.n_labelled, accepted=status.n_accepted, prelabelled=status.n_prelabelled),
    )


def summary(board: Board, rounds: list[Round], tally: SheetCounts, studio_url: str) -> Summary:
    tasks, status = board.tasks, board.status
    waiting = [each for task, found in tasks.items() if found.untouched and (each := board.prelabel(task))]
    given = (
        Counter(task.label for task in tasks.values() if task.label),
        Counter(task.accepted for task in tasks.values() if task.accepted),
        Counter(each.answer for each in waiting),
    )
    labelled, accepted, prelabelled = (_by_class(board, answers) for answers in given)
    has_detector = board.kind is not None and board.kind.learner_type.needs_job
    return Summary(
        id=status.id,
        title=board.project.title,
        studio=studio_url,
        round=board.round.number if board.round else 0,
        answers=hash(tuple((task, each.answer, each.no_label) for task, each in tasks.items() if each.annotated))
        % 2**32,
        unreviewed=board.kind is not None and Use.REVIEW in board.kind.refusals,
        activity=status.activity,
        error=status.error or status.notice or status.warning,
        views=status.views,
        background=None if has_detector else status.background,
        detector=(status.background or "") * has_detector,
        budget_spent=status.budget is not None and status.budget_spent >= status.budget,
        standing=_standing(board),
        progress=_progress(status),
        n_tasks=len(tasks),
        totals=Counts(labelled=given[0].total(), accepted=given[1].total(), prelabelled=given[2].total()),
        classes=[
            ClassCounts(label=name, labelled=labelled[name], accepted=accepted[name], prelabelled=prelabelled[name])
            for name in board.classes
        ],
        aspects=aspects(board, rounds, labelled),
        wording=(board.kind.wording() if board.kind else Wording())._asdict(),
        foldered=board.can(Use.CLASS_FOLDERS),
        layouts={name: each.title for name, each in board.kind.files.layouts.items()} if board.kind else {},
        searchable=board.can(Use.SEARCH),
        trainable=board.can(Use.MODEL),
        suggestions=str(status.suggestions or ""),
        n_classless=sum(task.no_label is NoLabel.NONE_FITS for task in tasks.values()),
        left_out=status.left_out,
        n_failures=len(status.failures),
        failures=[
            each.model_copy(update={"image": shown_address(each.image)}) for each in status.failures[:FAILURES_SHOWN]
        ],
        model_error=MODEL_ERROR,
        rounds=[_round_line(board, made) for made in rounds if made.n_labels or made.interval or made.guesses],
        audits=[_audit_line(board, audit) for audit in board.audits],
        overall_risk=project_risk(board.audits),
        advice=advise(board, rounds, len(waiting), [name for name in board.classes if not labelled[name]]),
        plan=plan_status(board.plan, status.plan.stage if status.plan else Stage.TEACHING),
        outlooks=status.outlooks,
        auditable=board.can(Use.AUDIT),
        n_ties=sum(task.no_label is NoLabel.TIED for task in tasks.values())
        + sum(n for label, n in given[0].items() if board.kind and board.kind.form.unknown_in(label)),
        sheets=glances(tally, board.all_tasks, board.plan, board.audits),
    )


def _standing(board: Board) -> CoverageSummary:
    covered = board.status.coverage
    # The store knows of an undo or a new plan before the loop does.
    if (proof := covered.proof) and not board.audits[proof.audit - 1].acceptance:
        covered, proof = Coverage(), None
    return CoverageSummary(
        proof=str(proof or ""),
        promised=proof.promised if proof else None,
        is_whole=covered.is_whole,
        shortfalls=[] if board.plan else list(map(str, covered.shortfalls)),
        n_deleted=0 if board.plan else covered.n_deleted,
        n_replaced=covered.n_replaced,
    )


def _by_class(board: Board, answers: Counter[Answer]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for answer, n_tasks in answers.items():
        counts.update(dict.fromkeys(answer.classes if board.kind else (), n_tasks))
    return counts


def _round_line(board: Board, made: Round) -> RoundLine:
    right = [
        board.kind.agrees(board.kind.form.answer.from_text(made.guesses[task]), answer)
        for task in made.picks
        if board.kind and task in made.guesses and task in board.tasks and (answer := board.tasks[task].answer)
    ]
    return RoundLine(
        number=made.number,
        n_labels=made.n_labels,
        expected=made.mean_confidence,
        interval=made.interval,
        picks=_checked(sum(right), len(right)),
    )


def _audit_line(board: Board, audit: Audit) -> AuditLine:
    checked = None
    # A plan's sample leans to the doubtful, so its share says little.
    if board.kind and audit.state is not State.CANCELLED and not audit.is_planned:
        evidence = gather(audit, board.all_tasks, board.kind)
        n_right = len(evidence.tasks(Verdict.RIGHT))
        checked = _checked(n_right, n_right + len(evidence.tasks(Verdict.WRONG)))
    return AuditLine(
        number=audit.number,
        state=audit.state,
        round=audit.round,
        size=len(audit.sample),
        checked=checked,
        by_plan=audit.is_planned,
        excluded=audit.excluded,
        acceptance=Acceptance.of(audit),
    )


def _checked(n_right: int, n: int) -> Checked | None:
    found = share(n_right, n)
    return Checked(n=n, share=found.value, low=found.low, high=found.high) if found else None


def _progress(status: Status) -> Progress | None:
    if (n_tried := status.n_embedded + len(status.failures)) < status.n_tasks:
        return Progress(done=n_tried, total=status.n_tasks)
    if status.n_unwritten:
        return Progress(done=max(0, status.n_to_write - status.n_unwritten), total=status.n_to_write)
    return None
