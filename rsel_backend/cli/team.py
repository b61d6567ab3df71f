"""`rsel team`."""

from collections.abc import Sequence

from rsel_backend.cli.project_flags import TeamFlags
from rsel_backend.cli.text import note, printable, say, say_table
from rsel_backend.core.intervals import span
from rsel_backend.errors import InputError
from rsel_backend.service.actions.context import open_project
from rsel_backend.service.actions.team import Role, set_role
from rsel_backend.service.actions.team_report import Member, team_report
from rsel_backend.service.state.prelabels import load_opinions
from rsel_backend.studio.form import NoLabel
from rsel_backend.studio.verdicts import find_person, list_people
from rsel_backend.text import count


def team(flags: TeamFlags) -> None:
    with open_project(flags.project_id, flags.data_dir) as context:
        context.check_known()

        def ids(addresses: Sequence[str] | None) -> set[str]:
            """Somebody who has left Label Studio has no address any more, and is named by the table's id."""
            return {each if each.isdecimal() else str(find_person(context.client, each).id) for each in addresses or ()}

        set_aside, restored = ids(flags.set_aside), ids(flags.restore)
        if set_aside & restored:
            raise InputError("--set-aside and --restore name the same person: give only one of them")
        people, before = list_people(context.client), context.ledger.team.set_aside
        voters = {vote.annotator for task in context.written_tasks.values() for vote in task.votes}
        if unknown := (set_aside | restored) - voters - before - {str(person.id) for person in people}:
            raise InputError(f"Label Studio has no user {min(unknown)}: give an address, or an id from `rsel team`")
        for person in set_aside | restored:
            set_role(context.book, person, Role.SET_ASIDE, person in set_aside)
        ledger = context.book.ledger()
        tasks, rounds = ledger.applied(context.written_tasks, context.kind), context.store.rounds(context.project)
        opinions = load_opinions(context.settings.data_dir, context.project)
        report = team_report(tasks, context.kind, ledger, rounds, opinions, people)
    say_table([("Id", "Person", "Answers", "Pace", "Right (95% interval)", "Role"), *map(_row, report.members)])
    for sentence in [*(each for member in report.members for each in member.findings), report.summary]:
        say(f"\n{printable(sentence)}")
    if n_left := sum(task.no_label is NoLabel.SET_ASIDE for task in tasks.values()):
        note(f"Only people who are set aside have answered {count(n_left, 'task')}. Others are asked for them.")


def _row(member: Member) -> tuple[str, ...]:
    right = span(own.value, own.low, own.high) if (own := member.accuracy) else "-"
    role = "set aside" if member.is_set_aside else "reviewer" if member.is_reviewer else ""
    pace = "-" if member.seconds is None else f"{member.seconds:.1f} s"
    return member.id, member.name, f"{member.n_answers:,}", pace, right, role
