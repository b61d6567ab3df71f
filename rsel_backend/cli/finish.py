"""`rsel finish`."""

from typing import Annotated

import typer

from rsel_backend.cli.options import DataDir, EachClass, ProjectId
from rsel_backend.cli.text import say
from rsel_backend.cli.visiting import visiting
from rsel_backend.text import percent


def finish(
    project_id: ProjectId,
    accuracy: Annotated[float, typer.Option(help="The least share of all the labels that are right.")] = 0.95,
    level: Annotated[float, typer.Option("--confidence", help="The least probability that this holds.")] = 0.95,
    each_class: EachClass = False,
    write: Annotated[bool, typer.Option(help="At the end, write the accepted labels to Label Studio.")] = True,
    stop: Annotated[bool, typer.Option("--stop", help="Stop the plan. Its labels stay.")] = False,
    data_dir: DataDir = None,
) -> None:
    """Have the queue follow a plan until the whole set is proven."""
    from rsel_backend.core.certify.plan import Goal
    from rsel_backend.service.actions.finishing import start_plan, stop_plan

    goal = Goal.of(accuracy, level, each_class)
    with visiting(project_id, data_dir) as visit:
        if stop:
            say("The plan is stopped. Its labels stay." if stop_plan(visit) else "No plan is under way.")
            return
        start_plan(visit, goal, writes=write)
        status, address = visit.store.status(project_id), visit.store.address()
        wording = visit.kind.wording()
        in_each, meaning = (f" {wording.in_each}", "") if each_class else ("", wording.right)
        say(
            f"The queue now follows a plan. When it ends, at least {percent(accuracy)} of the labels"
            f" will be right{in_each}, with {percent(level)} confidence. {meaning}".rstrip()
        )
        outlooks = status.outlooks if status and not each_class and level == 0.95 else []
        for each in outlooks if accuracy in [each.accuracy for each in outlooks] else ():
            say(f"  For {percent(each.accuracy)}: {each}.")
        written = " and written to Label Studio" if write else ""
        say(f"Keep to Label All Tasks. Once that is proven, the rest is accepted{written}.")
        if not visit.store.locks.is_claimed():
            say("The backend is not running. The plan begins when it is.")
        elif address:
            say(f"`rsel status` and {address.dashboard(project_id)} show how far it is.")
