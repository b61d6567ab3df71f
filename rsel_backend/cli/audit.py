"""`rsel audit`."""

from rsel_backend.cli.project_flags import AuditFlags
from rsel_backend.cli.reviewers import apply_reviewers
from rsel_backend.cli.text import say, split_names
from rsel_backend.core.certify.proof import Promise
from rsel_backend.errors import InputError
from rsel_backend.progress import Bar
from rsel_backend.service.actions.auditing import cancel_audit, start_audit, wait_until_hidden
from rsel_backend.service.actions.context import open_project
from rsel_backend.text import count


def audit(flags: AuditFlags) -> None:
    number = flags.number
    if number and not flags.cancel:
        raise InputError("--audit says which one to cancel: give --cancel too, or leave it out to start a new one")
    promise = None if flags.precision is None else Promise(flags.precision, flags.level)
    with open_project(flags.project_id, flags.data_dir) as context:
        apply_reviewers(context, flags)
        if flags.cancel:
            if cancelled := cancel_audit(context, number):
                say(f"Audit {cancelled.number} is cancelled, and will certify nothing. Its labels stay.")
            else:
                say(f"Audit {number} was cancelled before." if number else "No audit is in the queue.")
            return
        excluded = [name for each in flags.exclude or [] for name in split_names(each)]
        started = start_audit(context, flags.size, excluded, promise, flags.each_class)
        say(
            f"Audit {started.number}: froze {count(started.n_frozen, 'pre-label')} of round {started.round}, "
            f"and drew {len(started.sample):,} of them at random."
        )
        if n_drafted := len(context.drafted & context.saved.prelabels.keys()):
            say(f"Left out {count(n_drafted, 'task')} with someone's draft.")
        if n_held := len(context.store.sheet_book(context.project).held() & context.saved.prelabels.keys()):
            say(f"Left out {count(n_held, 'task')} on sheets of the last 15 minutes, which can still be changed.")
        if context.kind.aspects:
            wording = context.kind.wording()
            say(f"It is to prove a share of them right. {wording.each if flags.each_class else wording.right}")
        if len(started.sample) == started.n_frozen:
            say(
                "That is all of them, so none will be left to accept. "
                f"To leave some, run `rsel audit {flags.project_id} --cancel`, and give a smaller --size."
            )
        with Bar("Hiding their pre-labels") as bar:
            hidden = wait_until_hidden(context, started, bar.update)
        say(
            "They come first in Label All Tasks, with a blank form. Reload any task that is already open."
            if hidden
            else "The backend is not serving this project now: see `rsel status`. It will queue them when it does. "
            "Label none before, since an answer given with its pre-label in view does not count."
        )
        say(
            "Each comes again until two blind looks agree, or a reviewer has answered. Until then it counts as wrong, "
            f"so skip none. Run `rsel accept {flags.project_id}` once the dashboard or `rsel status` shows none left."
        )
