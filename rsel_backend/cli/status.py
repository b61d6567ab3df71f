"""`rsel status` and `rsel link`, which read the store and need no running backend."""

import json
from contextlib import closing

import typer

from rsel_backend.cli.project_flags import LinkFlags, StatusFlags
from rsel_backend.cli.text import note, printable, say
from rsel_backend.errors import InputError
from rsel_backend.service.actions.served_files import shown_address
from rsel_backend.service.links import OWNER, Links
from rsel_backend.service.settings import load_settings
from rsel_backend.service.state.drift import Alert, DriftStatus
from rsel_backend.service.state.records import Status
from rsel_backend.service.state.store import Store
from rsel_backend.studio.verdicts import find_person
from rsel_backend.text import count, first_few, percent

FAILURES_SHOWN, TASKS_SHOWN = 20, 5


def status(flags: StatusFlags) -> None:
    folder = load_settings(data_dir=flags.data_dir).data_dir
    store = Store(folder)
    statuses, running = store.statuses(), store.locks.is_claimed()
    address = store.address() if running else None
    pages = {each.id: address.dashboard(each.id) for each in statuses} if address else {}
    links = {project_id: Links(folder).link(page) for project_id, page in pages.items()}
    if flags.as_json:  # Monitors poll and log this output, so it holds no token.
        projects = [
            each.model_dump() | {"dashboard": pages.get(each.id), "release": _last_release(store, each.id)}
            for each in statuses
        ]
        typer.echo(json.dumps({"running": running, "projects": projects}, indent=2))
        return
    say(f"The backend for {folder} is {'running' if running else 'not running'}.")
    if not statuses:
        say("No project is connected. Run `rsel up`, or `rsel serve` and `rsel connect`.")
    for each in statuses:
        say(
            "\n"
            + "\n".join(printable(line) for line in _describe(each, links.get(each.id), _last_release(store, each.id)))
        )


def _last_release(store: Store, project_id: int) -> int | None:
    project = store.known_project(project_id)
    return max(store.releases(project).numbers(), default=None) if project else None


def _alert(drift: DriftStatus, alert: Alert) -> str:
    tasks = first_few(list(dict.fromkeys(alert.representatives + alert.tasks)), TASKS_SHOWN)
    return f"{alert.summary} {drift.advice_on(alert)}" + (f" See tasks {tasks}." if tasks else "")


def _describe(status: Status, link: str | None, release: int | None) -> list[str]:
    """Describe a project's status. `link` leads to the dashboard, and is None if the backend is not running."""
    proof, shortfalls, plan = status.coverage.proof, status.coverage.shortfalls, status.plan
    unwritten = f" ({count(status.n_unwritten, 'update')} to write)" if status.n_unwritten else ""
    facts = [
        ("Now", status.activity if link and not status.error else ""),
        ("Error", status.error or ""),
        ("Note", status.notice or ""),
        ("Background", (status.background or "") if link else ""),
        ("Warning", status.warning or ""),
        ("In use", ", ".join(status.views)),
        ("Tasks", f"{status.n_tasks:,}, of which {status.n_embedded:,} embedded"),
        ("Labelled", f"{status.n_labelled:,}"),
        ("Pre-labelled", f"{status.n_prelabelled:,}{unwritten}"),
        ("Accepted", f"{status.n_accepted:,}" if status.n_accepted else ""),
        ("Suggestions", str(status.suggestions or "")),
        ("Plan", f"to {plan.scope.target(plan.accuracy)}, now {plan.stage}" if plan else ""),
        ("Critical", plan.scope.on_recall.strip() if plan else ""),
        ("Standing", status.standing or ""),
        ("Goal", (status.plan and status.plan.warning) or ""),
        ("Unsettleable", status.coverage.given_up),
        ("Proven" if status.coverage.is_whole else "Proof", str(proof or "")),
        *(("No label" if each in status.coverage.missing else "Incomplete", str(each)) for each in shortfalls),
        ("Last release", str(release or "")),
        ("Arrivals", str(status.drift)),
        *(("Drift", _alert(status.drift, each)) for each in status.drift.alerts),
        ("Storage", status.storage or ""),
        *((f"To {percent(each.accuracy)}", str(each)) for each in status.outlooks),
        ("Audit", f"{status.audit}, with {count(status.n_to_audit, 'task')} to settle" if status.audit else ""),
        ("Val and test", str(status.val_and_test or "")),
        ("Round", f"{status.round}, with {count(len(status.batch), 'pick')} to label" if status.round else "none yet"),
    ]
    if status.budget is not None:
        spent = ": the budget is spent" if status.budget_spent >= status.budget else ""
        facts.append(("Budget", f"{status.budget_spent:,} of {status.budget:,} labels{spent}"))
    for task in status.batch:
        if starts := sorted(each.start for each in status.segments if each.task == task):
            facts.append(("Look at", f"task {task}, at {', '.join(f'{start:g}' for start in starts)} s"))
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


def link(flags: LinkFlags) -> None:
    settings, holder = load_settings(data_dir=flags.data_dir).or_embedded(), OWNER
    address, links = Store(settings.data_dir).address(), Links(settings.data_dir)
    if not (url := flags.url or (address.url if address else None)):
        raise InputError(f"no backend has run on {settings.data_dir}: start `rsel up` or `rsel serve` first")
    if not url.startswith(("http://", "https://")):
        raise InputError(f"--url must look like https://rsel.example.com, not {url!r}")
    if flags.email is not None:
        with closing(settings.client()) as client:
            holder = find_person(client, flags.email).email
    if flags.revoke_all:
        links.revoke_all()
        note("Every earlier link has stopped working.")
    typer.echo(links.link(f"{url.rstrip('/')}/", holder))
