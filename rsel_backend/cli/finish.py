"""`rsel finish`."""

from rsel_backend.cli.project_flags import FinishFlags
from rsel_backend.cli.reviewers import apply_reviewers
from rsel_backend.cli.text import printable, say
from rsel_backend.core.certify.plan import Goal, Scope
from rsel_backend.errors import InputError
from rsel_backend.service.actions.context import ProjectContext, open_project
from rsel_backend.service.actions.finishing import (
    check_start,
    count_taken_back,
    is_finished,
    last_scope,
    plan_warning,
    scope_for,
    set_standing,
    start_plan,
    stop_plan,
    usual_goal,
)
from rsel_backend.service.actions.plan_inputs import PlanInputs
from rsel_backend.service.state.audits import StoredPlan
from rsel_backend.service.state.coverage import RIGHT_MEANS, Coverage
from rsel_backend.text import count, percent


def finish(flags: FinishFlags) -> None:
    Goal.of(flags.accuracy, flags.level)  # A bad figure is refused before the project is read.
    with open_project(flags.project_id, flags.data_dir) as context:
        if flags.reviewer or flags.no_reviewer or not flags.stop:
            apply_reviewers(context, flags)
        if flags.stop:
            say("The plan is stopped. Its labels stay." if stop_plan(context) else "No plan is under way.")
            return
        check_start(context)
        goal = Goal.of(flags.accuracy, flags.level, flags.each_class, scope=(scope := _scope(context, flags)))
        settings = flags.every, flags.daily, flags.webhook
        if standing := set_standing(context, StoredPlan(goal, flags.write), *settings):
            say(printable(f"{standing} `rsel finish {flags.project_id} --stop` ends that."))
        if any(each is not None for each in settings) and is_finished(context, goal):
            say("The set is proven as it is, so no plan starts now.")
            return
        if n_taken := count_taken_back(context, goal):
            say(f"The plan takes back {count(n_taken, 'accepted label')}, since it cannot carry on their proof.")
        start_plan(context, goal, writes=flags.write)
        status, address = context.store.status(flags.project_id), context.store.address()
        wording = context.kind.wording()
        meaning = wording.f1 if scope.by_f1 else wording.right
        in_each, meaning = (f" {wording.in_each}", "") if flags.each_class else ("", meaning)
        promised = (
            f"The queue now follows a plan. When it ends, {scope.claim(flags.accuracy, 'the labels', in_future=True)}"
            f"{in_each}, with {percent(flags.level)} confidence.{scope.on_recall} {meaning}"
        )
        say(printable(promised.rstrip()))
        say(RIGHT_MEANS)
        items, agreement = PlanInputs.of(context).items(goal, None)
        warning = plan_warning(goal, items, agreement)
        for text in filter(None, [warning, Coverage(unsettleable=sorted(items.unsettleable)).given_up]):
            say(printable(f"Warning: {text}"))
        is_usual = goal == usual_goal(context.kind, flags.accuracy)
        outlooks = status.outlooks if status and is_usual and not warning else []
        for each in outlooks if flags.accuracy in [each.accuracy for each in outlooks] else ():
            say(f"  For {percent(each.accuracy)}: {each}.")
        written = " and written to Label Studio" if flags.write else ""
        say(f"Keep to Label All Tasks. Once that is proven, the rest is accepted{written}.")
        if not context.store.locks.is_claimed():
            say("The backend is not running. The plan begins when it is.")
        elif address:
            say(f"`rsel status` and {address.dashboard(flags.project_id)} show how far it is.")


def _scope(context: ProjectContext, flags: FinishFlags) -> Scope:
    """What is not given stays as it last was, since dropping it by a slip would cost the proof."""
    last = Scope() if flags.each_class else last_scope(context)
    critical = last.critical if flags.critical is None else tuple(filter(None, flags.critical))
    if flags.recall is not None and not critical:
        raise InputError("--recall is about a critical class: give --critical too")
    field, recall = (
        last.field if flags.each is None else flags.each,
        last.recall if flags.recall is None else flags.recall,
    )
    by_f1 = last.by_f1 if flags.whole_labels is None else not flags.whole_labels
    return scope_for(context, Scope(field, critical, recall, by_f1))
