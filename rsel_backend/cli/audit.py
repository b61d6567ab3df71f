"""`rsel audit`."""

from typing import Annotated

import typer

from rsel_backend.cli.options import DataDir, EachClass, ProjectId
from rsel_backend.cli.text import say, split_names
from rsel_backend.cli.visiting import visiting
from rsel_backend.errors import InputError
from rsel_backend.progress import Bar
from rsel_backend.text import count


def audit(
    project_id: ProjectId,
    size: Annotated[int, typer.Option(min=1, max=10_000, help="How many tasks to audit.")] = 300,
    exclude: Annotated[
        list[str] | None, typer.Option(help="Classes to leave out, as in cat,dog: they will not be accepted.")
    ] = None,
    cancel: Annotated[bool, typer.Option("--cancel", help="Drop an audit. It can then never be accepted.")] = False,
    number: Annotated[
        int | None, typer.Option("--audit", min=1, help="Which to cancel. [default: the one in the queue]")
    ] = None,
    data_dir: DataDir = None,
    precision: Annotated[
        float | None,
        typer.Option(help="Stop as soon as this share is proven of all the pre-labels, or plainly none can be."),
    ] = None,
    level: Annotated[
        float, typer.Option("--confidence", help="With --precision: the least probability that it holds.")
    ] = 0.95,
    each_class: EachClass = False,
) -> None:
    """Freeze the pre-labels, and queue a random sample to label blind."""
    from rsel_backend.core.certify.proof import Promise
    from rsel_backend.service.actions.auditing import cancel_audit, start_audit, wait_until_hidden

    if number and not cancel:
        raise InputError("--audit says which one to cancel: give --cancel too, or leave it out to start a new one")
    promise = None if precision is None else Promise(precision, level)
    with visiting(project_id, data_dir) as visit:
        if cancel:
            if cancelled := cancel_audit(visit, number):
                say(f"Audit {cancelled.number} is cancelled, and will certify nothing. Its labels stay.")
            else:
                say(f"Audit {number} was cancelled before." if number else "No audit is in the queue.")
            return
        excluded = [name for each in exclude or [] for name in split_names(each)]
        started = start_audit(visit, size, excluded, promise, each_class)
        say(
            f"Audit {started.number}: froze {count(started.n_frozen, 'pre-label')} of round {started.round}, "
            f"and drew {len(started.sample):,} of them at random."
        )
        if n_drafted := len(visit.drafted & visit.saved.prelabels.keys()):
            say(f"Left out {count(n_drafted, 'task')} with someone's draft.")
        if n_held := len(visit.store.sheet_book(visit.project).held() & visit.saved.prelabels.keys()):
            say(f"Left out {count(n_held, 'task')} on sheets of the last 15 minutes, which can still be changed.")
        if visit.kind.aspects:
            wording = visit.kind.wording()
            say(f"It is to prove a share of them right. {wording.each if each_class else wording.right}")
        if len(started.sample) == started.n_frozen:
            say(
                "That is all of them, so none will be left to accept. "
                f"To leave some, run `rsel audit {project_id} --cancel`, and give a smaller --size."
            )
        with Bar("Hiding their pre-labels") as bar:
            hidden = wait_until_hidden(visit, started, bar.update)
        say(
            "They come first in Label All Tasks, with a blank form. Reload any task that is already open."
            if hidden
            else "The backend is not serving this project now: see `rsel status`. It will queue them when it does. "
            "Label none before, since an answer given with its pre-label in view does not count."
        )
        until = "until the dashboard or `rsel status` says that it has stopped, and skip none" if promise else "all"
        say(f"Label them {until}, since a skipped one counts as wrong. Then run `rsel accept {project_id}`.")
