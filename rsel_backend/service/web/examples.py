"""List the examples of classes and the settled disputes that can become one, and add or remove an example."""

import threading
from collections.abc import Callable
from itertools import islice

from fastapi import APIRouter, HTTPException, Request
from pydantic import BaseModel, Field

from rsel_backend.kinds.kind import Kind
from rsel_backend.service.actions import examples as actions
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.links import OWNER
from rsel_backend.service.loop.sync import Wake
from rsel_backend.service.loop.worker import Worker
from rsel_backend.service.state.records import Example
from rsel_backend.service.web.dashboard.project_view import view_of
from rsel_backend.service.web.guard import LinkHolder
from rsel_backend.service.web.login import People
from rsel_backend.service.web.responses import Json
from rsel_backend.studio.tasks import Task

MOST_SETTLED = 36


class Chosen(BaseModel):
    task: int
    label: str = Field(max_length=1_000)


def add_examples(router: APIRouter, worker: Worker, people: People) -> None:
    resources = worker.resources
    # Each change reads the label config and writes it back.
    changing = threading.Lock()

    def is_reviewer(project_id: int, holder: str | None) -> bool:
        team = resources.store.audit_book(view_of(worker, project_id).project).team()
        return holder is not None and str(people.last_known(holder).id) in team.reviewers - team.set_aside

    def change(project_id: int, body: Chosen, holder: str, action: Callable[..., None]) -> None:
        tasks = view_of(worker, project_id).all_tasks
        if holder != OWNER and not is_reviewer(project_id, holder):
            raise HTTPException(403, "Only the owner or a reviewer can change the examples.")
        with changing:
            action(ProjectContext(resources.settings, resources.client, project_id), tasks, body.task, body.label)
        worker.wake(project_id, Wake.CHANGES)

    @router.get("/examples")
    def get_examples(project_id: int, request: Request) -> Json:
        if (kind := (view := view_of(worker, project_id)).kind) is None:
            raise HTTPException(503, "The backend is still reading this project.")
        examples, holder = resources.store.examples(view.project), request.state.holder
        taken = {(each.task, each.label) for each in examples}

        def shown(example: Example) -> Json:
            claim = actions.claim_of(example, view.all_tasks.get(example.task), kind)
            shape = {"spot": claim and kind.claims.spot(claim), "outline": claim and kind.claims.outline(claim)}
            return example.model_dump() | shape | {"holds": claim is not None}

        settled = [(task, found) for task, found in view.tasks.items() if len(found.votes) > 1]
        settled.sort(key=lambda each: each[1].votes[-1].annotation, reverse=True)
        offered = ((task, name) for task, found in settled for name in _once_disputed(found, kind))
        latest = islice((each for each in offered if each not in taken), MOST_SETTLED)
        reviews = is_reviewer(project_id, holder)
        return {
            "is_reviewer": reviews,
            "can_change": holder == OWNER or reviews,
            "examples": [shown(each) for each in sorted(examples, key=lambda each: each.label)],
            "settled": [shown(Example.of(task, name, view.tasks[task].image)) for task, name in latest],
        }

    @router.post("/examples")
    def post_example(project_id: int, body: Chosen, holder: LinkHolder) -> None:
        change(project_id, body, holder, actions.add_example)

    @router.post("/examples/remove")
    def post_remove(project_id: int, body: Chosen, holder: LinkHolder) -> None:
        change(project_id, body, holder, actions.remove_example)


def _once_disputed(task: Task, kind: Kind) -> list[str]:
    """The classes of a settled label that somebody was wrong about."""
    if not (task.consensus.is_settled and (label := task.label)):
        return []
    wrong = [vote.answer for vote in task.valid_votes if not kind.agrees(vote.answer, label)]
    missed = {name for answer in wrong for name in (kind.faults(answer, label) if kind.aspects else label.classes)}
    return sorted(missed.intersection(label.classes, kind.classes))
