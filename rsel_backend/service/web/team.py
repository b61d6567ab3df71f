"""The team page's data, and the owner's changes to the team."""

import threading

from fastapi import APIRouter, HTTPException, Request
from pydantic import BaseModel, Field

from rsel_backend.kinds.kind import Use
from rsel_backend.labels.reliability import Confusion
from rsel_backend.service.actions.team import Role, set_role
from rsel_backend.service.actions.team_report import Member, TeamReport, team_report
from rsel_backend.service.links import OWNER
from rsel_backend.service.loop.sync import Wake
from rsel_backend.service.loop.worker import Worker
from rsel_backend.service.web.dashboard.project_view import ProjectView, view_of
from rsel_backend.service.web.guard import OwnerLink
from rsel_backend.service.web.responses import Json
from rsel_backend.studio.form import NoLabel
from rsel_backend.studio.verdicts import list_people

MOST_CONFUSIONS, CARDS_PER_CONFUSION = 4, 6


class RoleChange(BaseModel):
    person: str = Field(pattern=r"^[1-9][0-9]{0,17}$")  # a user's id
    role: Role
    holds: bool


def add_team(router: APIRouter, worker: Worker, studio_url: str) -> None:
    resources = worker.resources
    # Several tabs would otherwise each start the same slow work, and two changes could overwrite each other.
    reporting, changing = threading.Lock(), threading.Lock()
    reports: dict[int, tuple[object, TeamReport]] = {}  # by project, with what each was made from

    @router.get("/team")
    def get_team(project_id: int, request: Request) -> Json:
        view = view_of(worker, project_id)
        if view.kind is None or view.ledger is None:
            raise HTTPException(503, "The backend is still reading this project.")
        # The store knows of a change to the team before the loop does.
        ledger, tasks = resources.store.audit_book(view.project).ledger(), view.all_tasks
        if ledger.team != view.ledger.team:
            form = view.kind.form
            tasks = {
                key: each.with_votes(each.votes, form, ledger.team, by_f1=ledger.settles_by_f1(key))
                for key, each in tasks.items()
                if each.votes
            }
        people = list_people(resources.client)
        with reporting:
            inputs = view.project.key, tasks, view.kind, ledger.revision, view.opinions, people
            if project_id not in reports or reports[project_id][0] != inputs:
                rounds = resources.store.rounds(view.project)
                reports[project_id] = inputs, team_report(tasks, view.kind, ledger, rounds, view.opinions, people)
            report = reports[project_id][1]
        # Somebody who is yet to look at a task must not find its answers here.
        awaited = set(ledger.owed(tasks))
        return {
            "title": view.project.title,
            "studio": f"{studio_url}/projects/{project_id}/data",
            "is_owner": request.state.holder == OWNER,
            "members": [_member(view, each, awaited) for each in report.members],
            "agreement": report.agreement,
            "is_measured": report.is_measured,
            "summary": report.summary,
            "has_sheets": view.can(Use.REVIEW),
            "n_disputes": sum(each.is_disputed and not each.outside for each in tasks.values()),
            "n_set_aside": sum(each.no_label is NoLabel.SET_ASIDE for each in tasks.values()),
        }

    @router.post("/team")
    def post_role(project_id: int, body: RoleChange, _: OwnerLink) -> None:
        with changing:
            set_role(
                resources.store.audit_book(view_of(worker, project_id).project), body.person, body.role, body.holds
            )
        worker.wake(project_id, Wake.CHANGES)


def _member(view: ProjectView, member: Member, awaited: set[int]) -> Json:
    def images(confusion: Confusion) -> list[Json]:
        """Each has the outlines that this person drew."""
        tasks = [task for task in reversed(confusion.items) if task not in awaited][:CARDS_PER_CONFUSION]
        said = ({vote.annotator: vote.answer for vote in view.all_tasks[task].votes}[member.id] for task in tasks)
        return [{"task": task, "drawn": view.outlines(answer)} for task, answer in zip(tasks, said, strict=True)]

    copied = member.copying
    return member._asdict() | {
        "accuracy": member.accuracy and member.accuracy._asdict(),
        "copying": copied and {"in_view": copied.in_view._asdict(), "hidden": copied.hidden._asdict()},
        "n_mistakes": len({item for each in member.confusions for item in each.items}),
        "confusions": [
            {"words": _words(each, view), "n": len(each.items), "images": images(each)}
            for each in member.confusions[:MOST_CONFUSIONS]
        ],
    }


def _words(confusion: Confusion, view: ProjectView) -> str:
    true, given = confusion.true, confusion.given
    if not (view.kind and view.kind.aspects):
        return f"Said {given or 'none of these'} for {true or 'none of these'}"
    if true and given:
        return f"Misplaced {true}" if true == given else f"Said {given} for {true}"
    return f"Missed {true}" if true else f"Added {given}"
