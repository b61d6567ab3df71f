"""`rsel finish`."""

from rsel_backend.cli.project_flags import FinishFlags
from rsel_backend.cli.reviewers import apply_reviewers
from rsel_backend.cli.text import printable, say
from rsel_backend.core.certify.plan import Goal
from rsel_backend.service.actions.context import open_project
from rsel_backend.service.actions.finishing import plan_warning, start_plan, stop_plan
from rsel_backend.service.actions.plan_inputs import PlanInputs
from rsel_backend.service.state.coverage import RIGHT_MEANS, Coverage
from rsel_backend.text import percent


def finish(flags: FinishFlags) -> None:
    goal = Goal.of(flags.accuracy, flags.level, flags.each_class)
    with open_project(flags.project_id, flags.data_dir) as context:
        if flags.reviewer or flags.no_reviewer or not flags.stop:
            apply_reviewers(context, flags)
        if flags.stop:
            say("The plan is stopped. Its labels stay." if stop_plan(context) else "No plan is under way.")
            return
        start_plan(context, goal, writes=flags.write)
        status, address = context.store.status(flags.project_id), context.store.address()
        wording = context.kind.wording()
        in_each, meaning = (f" {wording.in_each}", "") if flags.each_class else ("", wording.right)
        say(
            f"The queue now follows a plan. When it ends, at least {percent(flags.accuracy)} of the labels"
            f" will be right{in_each}, with {percent(flags.level)} confidence. {meaning}".rstrip()
        )
        say(RIGHT_MEANS)
        items, agreement = PlanInputs.of(context).items(goal, None)
        warning = plan_warning(goal, items, agreement)
        for text in filter(None, [warning, Coverage(unsettleable=sorted(items.unsettleable)).given_up]):
            say(printable(f"Warning: {text}"))
        outlooks = status.outlooks if status and not warning and not flags.each_class and flags.level == 0.95 else []
        for each in outlooks if flags.accuracy in [each.accuracy for each in outlooks] else ():
            say(f"  For {percent(each.accuracy)}: {each}.")
        written = " and written to Label Studio" if flags.write else ""
        say(f"Keep to Label All Tasks. Once that is proven, the rest is accepted{written}.")
        if not context.store.locks.is_claimed():
            say("The backend is not running. The plan begins when it is.")
        elif address:
            say(f"`rsel status` and {address.dashboard(flags.project_id)} show how far it is.")
