"""Where a project stands, and how good its pre-labels are."""

from collections import Counter

from rsel_backend.core.certify.plan import Scope, Stage
from rsel_backend.core.certify.proof import Verdict
from rsel_backend.core.intervals import share
from rsel_backend.kinds.kind import Use
from rsel_backend.kinds.presenter import Wording
from rsel_backend.labels.answer import Answer
from rsel_backend.service.actions.acceptance import project_risk
from rsel_backend.service.actions.certificate import Acceptance
from rsel_backend.service.actions.evidence import gather
from rsel_backend.service.actions.honeypots import sheet_quality
from rsel_backend.service.actions.served_files import shown_address
from rsel_backend.service.loop.reporter import plan_status
from rsel_backend.service.state.audits import Audit, State
from rsel_backend.service.state.coverage import Coverage
from rsel_backend.service.state.records import Round, Status
from rsel_backend.service.state.sheet_book import SheetCounts
from rsel_backend.service.web.dashboard.advice import advise
from rsel_backend.service.web.dashboard.class_scores import class_scores
from rsel_backend.service.web.dashboard.project_view import ProjectView
from rsel_backend.service.web.responses import Json
from rsel_backend.studio.form import NoLabel

# The chart draws a band this wide around the estimate of a round that has no interval, such as a round of timelines.
MODEL_ERROR = 0.06
FAILURES_SHOWN = 200


def loading_summary(status: Status) -> Json:
    """Return the part of the summary that the stored status gives while the project is being loaded."""
    return status.model_dump(include={"id", "title", "round", "error", "n_tasks"}) | {
        "loading": True,
        "activity": "loading (the figures below are from before the restart)" if status.round else "loading",
        "progress": _progress(status) if status.loading else None,
        "totals": _counts(status.n_labelled, status.n_accepted, status.n_prelabelled),
    }


def summary(view: ProjectView, rounds: list[Round], sheets: SheetCounts) -> Json:
    tasks, kind, status = view.tasks, view.kind, view.status
    counts = label_counts(view)
    labelled, n_waiting = (
        {each["label"]: each["labelled"] for each in counts["classes"]},
        counts["totals"]["prelabelled"],
    )
    has_detector = kind is not None and kind.learner_type.needs_job
    answers = tuple((task, each.answer, each.no_label) for task, each in tasks.items() if each.annotated)
    no_labels = Counter(task.no_label for task in tasks.values())
    n_incomplete = sum(n for label, n in _given(view).items() if kind and kind.form.unknown_in(label))
    failures = status.failures[:FAILURES_SHOWN]
    return status.model_dump(include={"id", "activity", "left_out", "outlooks"}) | {
        "title": view.project.title,
        "loading": False,
        "round": view.round.number if view.round else 0,
        "answers": hash(answers) % 2**32,  # so that the page can tell when anyone's answer has changed
        "slices": view.slices_stamp,
        "error": status.error or status.notice or status.warning,
        "views": status.views,
        "background": None if has_detector else status.background,
        "detector": status.background if has_detector else None,
        "budget_spent": view.is_budget_spent,
        "coverage": _coverage(view),
        "standing": status.standing,
        "progress": _progress(status),
        **counts,
        "class_scores": class_scores(view, rounds, labelled),
        "wording": (kind.wording() if kind else Wording())._asdict(),
        "layouts": {name: each.title for name, each in kind.files.layouts.items()} if kind else {},
        "can": {use.name.lower(): view.can(use) for use in Use},
        "timelines": kind is not None and Use.REVIEW in kind.refusals,  # there is no map, and no list of images
        "suggestions": str(status.suggestions or ""),
        "val_and_test": str(status.val_and_test or ""),
        "is_settling": bool(status.val_and_test and status.val_and_test.n_open),
        "arrivals": str(status.drift),
        "alerts": [status.drift.release, *(each.number for each in status.drift.alerts)],  # to tell when they change
        "storage": status.storage,
        "n_classless": no_labels[NoLabel.NONE_FITS],
        "n_incomplete": n_incomplete,
        "n_disputes": sum(task.is_disputed for task in tasks.values()),
        "n_failures": len(status.failures),
        "failures": [each.model_copy(update={"image": shown_address(each.image)}) for each in failures],
        "model_error": MODEL_ERROR,
        "rounds": [_round_line(view, made) for made in rounds if made.n_labels or made.interval or made.guesses],
        "audits": [_audit_line(view, audit) for audit in view.audits],
        "overall_risk": project_risk(view.audits),
        "advice": advise(view, rounds, n_waiting, [name for name in view.classes if not labelled[name]]),
        "plan": plan_status(view.plan, status.plan.stage if status.plan else Stage.TEACHING),
        "sheets": sheet_quality(sheets, view.all_tasks, view.plan, view.audits),
    }


def label_counts(view: ProjectView) -> Json:
    """Count the view's tasks by the origin of their labels, in all and for each class."""
    tasks = view.tasks
    waiting = (view.prelabel(task) for task, found in tasks.items() if found.untouched)
    given = (
        _given(view),
        Counter(task.accepted for task in tasks.values() if task.accepted),
        Counter(each.answer for each in waiting if each),
    )
    by_class = [_by_class(view, answers) for answers in given]
    return {
        "n_tasks": len(tasks),
        "totals": _counts(*(each.total() for each in given)),
        "classes": [{"label": name, **_counts(*(each[name] for each in by_class))} for name in view.classes],
    }


def _given(view: ProjectView) -> Counter[Answer]:
    return Counter(task.label for task in view.tasks.values() if task.label)


def _counts(labelled: int, accepted: int, prelabelled: int) -> dict[str, int]:
    return {"labelled": labelled, "accepted": accepted, "prelabelled": prelabelled}


def _coverage(view: ProjectView) -> Json:
    covered = view.status.coverage
    # The store knows of an undo or a new plan before the loop does.
    if (proof := covered.proof) and not view.audits[proof.audit - 1].acceptance:
        covered, proof = Coverage(), None
    return {
        "proof": str(proof or ""),
        "promised": proof.promised if proof else None,
        "is_whole": covered.is_whole,
        "class_estimates": proof.class_estimates if proof else [],
        "each_class": bool(proof and proof.each_class),
        "scope": proof.scope if proof else Scope(by_f1=bool(view.kind and view.kind.aspects)),
        "n_extendable": proof.n_accepted if proof and proof.can_extend else 0,
        "shortfalls": [] if view.plan else list(map(str, covered.shortfalls)),
        "n_deleted": 0 if view.plan else covered.n_deleted,
        "n_replaced": covered.n_replaced,
    }


def _by_class(view: ProjectView, answers: Counter[Answer]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for answer, n_tasks in answers.items():
        counts.update(dict.fromkeys(answer.classes if view.kind else (), n_tasks))
    return counts


def _round_line(view: ProjectView, made: Round) -> Json:
    right = [
        view.kind.agrees(view.kind.form.answer.from_text(made.guesses[task]), answer)
        for task in made.picks
        if view.kind and task in made.guesses and task in view.tasks and (answer := view.tasks[task].answer)
    ]
    line = made.model_dump(include={"number", "n_labels", "interval"})
    return line | {"expected": made.mean_confidence, "picks": share(sum(right), len(right))}


def _audit_line(view: ProjectView, audit: Audit) -> Json:
    checked = None
    # A plan samples uncertain pre-labels more often than others, so the share that is right would mislead.
    if view.kind and audit.state is not State.CANCELLED and not audit.is_planned:
        evidence = gather(audit, view.all_tasks, view.kind)
        n_right = len(evidence.tasks(Verdict.RIGHT))
        checked = share(n_right, n_right + len(evidence.tasks(Verdict.WRONG)))
    return {
        "number": audit.number,
        "state": audit.state,
        "round": audit.round,
        "size": len(audit.sample),
        "checked": checked,
        "by_plan": audit.is_planned,
        "excluded": audit.excluded,
        "acceptance": Acceptance.of(audit),
    }


def _progress(status: Status) -> Json | None:
    if (n_tried := status.n_embedded + len(status.failures)) < status.n_tasks:
        return {"done": n_tried, "total": status.n_tasks}
    if status.n_unwritten:
        return {"done": max(0, status.n_to_write - status.n_unwritten), "total": status.n_to_write}
    return None
