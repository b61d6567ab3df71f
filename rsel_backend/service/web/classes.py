"""Add classes to a project's label config from its pages, and remove those that no label has."""

from fastapi import APIRouter
from pydantic import BaseModel, Field

from rsel_backend.service.actions import classes as actions
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.loop.sync import Wake
from rsel_backend.service.loop.worker import Worker
from rsel_backend.service.web.dashboard.project_view import view_of
from rsel_backend.service.web.responses import Json
from rsel_backend.text import alike_names


class Named(BaseModel):
    name: str = Field(max_length=200, pattern=r"\S")


class NewClass(Named):
    dry_run: bool = False  # so that the page can ask first


def add_classes(router: APIRouter, worker: Worker) -> None:
    def context(project_id: int) -> ProjectContext:
        view_of(worker, project_id)  # This refuses a project that the backend does not serve.
        return ProjectContext(worker.resources.settings, worker.resources.client, project_id)

    @router.post("/classes")
    def post_class(project_id: int, body: NewClass) -> Json:
        """The reply says whether the class was there already, and which others are spelt almost the same."""
        name = actions.add_class(found := context(project_id), body.name, dry_run=body.dry_run)
        worker.wake(project_id, Wake.CHANGES)
        alike = (each for own in alike_names([*found.kind.classes, name]) if name in own for each in own)
        return {"name": name, "listed": name in found.kind.classes, "alike": sorted(set(alike) - {name})}

    @router.post("/classes/none")
    def post_none(project_id: int) -> None:
        actions.add_none_choice(context(project_id))
        worker.wake(project_id, Wake.CHANGES)

    @router.get("/classes/unused")
    def get_unused(project_id: int) -> list[str]:
        """This uses the worker's copy of the tasks, which is quick. Removing a class checks Label Studio itself."""
        return actions.unused_classes(context(project_id), view_of(worker, project_id).all_tasks.values())

    @router.post("/classes/remove")
    def post_remove(project_id: int, body: Named) -> None:
        actions.remove_class(context(project_id), body.name)
        worker.wake(project_id, Wake.CHANGES)
