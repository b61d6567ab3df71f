"""`rsel status`."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from rsel_backend.cli.options import DataDir
from rsel_backend.cli.text import printable, say
from rsel_backend.text import count, percent

if TYPE_CHECKING:
    from rsel_backend.service.state.records import Status

FAILURES_SHOWN = 20


def status(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every unreadable image.")] = False,
    data_dir: DataDir = None,
) -> None:
    """Show each project's progress."""
    from rsel_backend.service.links import Links
    from rsel_backend.service.settings import load_settings
    from rsel_backend.service.state.store import Store

    folder = load_settings(data_dir=data_dir).data_dir
    store = Store(folder)
    statuses, running = store.statuses(), store.locks.is_claimed()
    address = store.address() if running else None
    pages = {each.id: address.dashboard(each.id) for each in statuses} if address else {}
    links = {project_id: Links(folder).link(page) for project_id, page in pages.items()}
    if as_json:  # which monitors poll and log, so it holds no token
        projects = [each.model_dump() | {"dashboard": pages.get(each.id)} for each in statuses]
        typer.echo(json.dumps({"running": running, "projects": projects}, indent=2))
        return
    say(f"The backend for {folder} is {'running' if running else 'not running'}.")
    if not statuses:
        say("No project is connected. Run `rsel up`, or `rsel serve` and `rsel connect`.")
    for each in statuses:
        say("\n" + "\n".join(printable(line) for line in _describe(each, links.get(each.id))))


def _describe(status: "Status", link: str | None) -> list[str]:
    """`link` is the dashboard's, while the backend runs."""
    from rsel_backend.service.actions.served_files import shown_address

    proof, shortfalls = status.coverage.proof, status.coverage.shortfalls
    facts = [
        ("Now", status.activity if link and not status.error else ""),
        ("Error", status.error or ""),
        ("Note", status.notice or ""),
        ("Behind that", (status.background or "") if link else ""),
        ("Warning", status.warning or ""),
        ("In use", ", ".join(status.views)),
        ("Tasks", f"{status.n_tasks:,}, of which {status.n_embedded:,} embedded"),
        ("Labelled", f"{status.n_labelled:,}"),
        (
            "Pre-labelled",
            f"{status.n_prelabelled:,}"
            + (f" ({count(status.n_unwritten, 'update')} to write)" if status.n_unwritten else ""),
        ),
        ("Accepted", f"{status.n_accepted:,}" if status.n_accepted else ""),
        ("Suggestions", str(status.suggestions or "")),
        ("Plan", f"to {percent(status.plan.accuracy)}, now {status.plan.stage}" if status.plan else ""),
        ("Proven" if status.coverage.is_whole else "Proof", str(proof or "")),
        *(("No label" if each in status.coverage.missing else "Incomplete", str(each)) for each in shortfalls),
        *((f"To {percent(each.accuracy)}", str(each)) for each in status.outlooks),
        ("Audit", f"{status.audit}, with {count(status.n_to_audit, 'task')} to label" if status.audit else ""),
        ("Round", f"{status.round}, with {count(len(status.batch), 'pick')} to label" if status.round else "none yet"),
    ]
    if status.budget is not None:
        spent = status.budget_spent >= status.budget
        facts.append(
            (
                "Budget",
                f"{status.budget_spent:,} of {status.budget:,} labels" + (": the budget is spent" if spent else ""),
            )
        )
    for task in status.batch:
        starts = sorted(each.start for each in status.segments if each.task == task)
        facts += [("Look at", f"task {task}, at {', '.join(f'{start:g}' for start in starts)} s")] * bool(starts)
    told = {each.reason for each in shortfalls}
    facts += [("Not used", f"{count(n, 'task')} {why}") for why, n in status.left_out.items() if why not in told]
    facts += [
        ("Unreadable", f"task {each.task}, {shown_address(each.image)}: {each.reason}")
        for each in status.failures[:FAILURES_SHOWN]
    ]
    if len(status.failures) > FAILURES_SHOWN:
        facts.append(("Unreadable", f"{len(status.failures) - FAILURES_SHOWN:,} more, which --json lists"))
    facts.append(("Dashboard", link or ""))
    return [f"Project {status.id}: {status.title}", *(f"  {name:<14}{value}" for name, value in facts if value)]
