"""`--reviewer` and `--no-reviewer`, which `rsel finish` and `rsel audit` share."""

from rsel_backend.cli.project_flags import AuditFlags, FinishFlags
from rsel_backend.cli.text import printable, say
from rsel_backend.errors import InputError
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.actions.reviewers import addresses_of, set_reviewers


def apply_reviewers(context: ProjectContext, flags: AuditFlags | FinishFlags) -> None:
    """Reviewers stay from one command to the next, so each command says who they are."""
    if flags.reviewer and flags.no_reviewer:
        raise InputError("--reviewer names reviewers and --no-reviewer removes them all: give only one of the two")
    if flags.reviewer or flags.no_reviewer:
        context.check_known()
        set_reviewers(context, flags.reviewer or ())
    if names := sorted(addresses_of(context, context.ledger.team.reviewers).values()):
        say(printable(f"One blind answer settles a task if it is from {' or '.join(names)}."))
    elif flags.no_reviewer:
        say("The project has no reviewer now, so it takes two blind looks that agree to settle a task.")
