"""The dashboard's pages, and the data that they fetch."""

import io
import threading
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from fastapi.responses import FileResponse, Response
from PIL import Image
from pydantic import BaseModel, Field

from rsel_backend.core.estimator import Spot
from rsel_backend.encoders.units import Units
from rsel_backend.errors import RselError
from rsel_backend.hints import IN_SETTINGS, completed
from rsel_backend.media.close_up import close_up
from rsel_backend.media.video import MAX_SECONDS
from rsel_backend.service.actions.fields import field_names
from rsel_backend.service.loop.planner import MOST_REQUESTED
from rsel_backend.service.loop.sync import Wake
from rsel_backend.service.loop.worker import Worker
from rsel_backend.service.state.store import Store
from rsel_backend.service.web.dashboard import findings
from rsel_backend.service.web.dashboard.project_view import Card, Conditions, view_of
from rsel_backend.service.web.dashboard.search import search
from rsel_backend.service.web.dashboard.summary import label_counts, loading_summary, summary
from rsel_backend.service.web.responses import Json
from rsel_backend.text import count

THUMBNAIL_SIDE, ZOOM_SIDE, CLOSE_UP_SIDE = 256, 1_600, 2_000
N_THUMBNAILS = 4_000
MAX_SEARCH = 300
STUCK_SECONDS = 120
STATIC = {file.name: file for file in (Path(__file__).parent / "static").iterdir()}

Share = Annotated[float, Field(ge=0, le=1)]
Where = Annotated[Conditions, Query(default_factory=list)]


class Tasks(BaseModel):
    tasks: list[int] = Field(max_length=MOST_REQUESTED)


class Dismissal(BaseModel):
    label: str  # as it was shown


def pages(store: Store) -> APIRouter:
    """Serve the pages, their scripts and the list of projects."""
    router, plotly = APIRouter(), find_spec("plotly")
    assert plotly and plotly.origin
    files = STATIC | {"plotly.js": Path(plotly.origin).parent / "package_data" / "plotly.min.js"}

    @router.get("/static/{name}")
    def static(name: str) -> FileResponse:
        if name not in files:
            raise HTTPException(404)
        # A browser would otherwise mix cached scripts with those of a newer release. Plotly is too large to resend.
        return FileResponse(files[name], headers={"Cache-Control": "no-cache"} if name in STATIC else None)

    @router.get("/projects")
    def projects() -> list[Json]:
        return [each.model_dump(include={"id", "title", "n_tasks", "n_labelled"}) for each in store.statuses()]

    @router.get("/")
    def home() -> FileResponse:
        return static("projects.html")

    @router.get("/projects/{project_id}")
    def dashboard_page(project_id: int) -> FileResponse:
        return static("project.html")

    @router.get("/sheets/{project_id}")
    def sheets_page(project_id: int) -> FileResponse:
        return static("sheets.html")

    @router.get("/team/{project_id}")
    def team_page(project_id: int) -> FileResponse:
        return static("team.html")

    @router.get("/releases/{project_id}")
    def releases_page(project_id: int) -> FileResponse:
        return static("releases.html")

    return router


def as_jpeg(pixels: Image.Image, side: int) -> bytes:
    pixels.thumbnail((side, side))
    pixels.save(file := io.BytesIO(), "JPEG", quality=80)
    return file.getvalue()


def add_dashboard(router: APIRouter, worker: Worker, studio_url: str) -> None:
    """These routes run on threads of their own, so a slow one holds up neither Label Studio nor the worker."""
    resources = worker.resources
    # Several tabs would otherwise each start the same slow work.
    heavy = threading.Lock()

    def picture(
        task: int, image: str, units: Units, at: float | None, spot: Spot | None, outline: str | None, side: int
    ) -> bytes:
        data = resources.fetcher.fetch(task, image)
        pixels = units.preview(data, CLOSE_UP_SIDE if spot else side, at)
        return as_jpeg(close_up(pixels, spot, side, outline) if spot else pixels, side)

    @lru_cache(maxsize=N_THUMBNAILS)
    def thumbnail(
        project_key: str, task: int, image: str, units: Units, at: float | None, spot: Spot | None, outline: str | None
    ) -> bytes:
        """The cache key includes the project's key, since another database may use the same ids and addresses."""
        return picture(task, image, units, at, spot, outline, THUMBNAIL_SIDE)

    @router.get("/summary")
    def get_summary(project_id: int, where: Where) -> Json:
        store, loop = resources.store, worker.loop(project_id)
        status = loop.status if loop else store.status(project_id) if worker.is_joining(project_id) else None
        if status and (not loop or status.loading or not loop.sync.latest):
            made = loading_summary(status)
        else:
            view = view_of(worker, project_id)
            made = summary(view, store.rounds(view.project), store.sheet_book(view.project).counts())
            made["slice"] = label_counts(view.sliced(where)) if where else None
        if (seconds := worker.step_seconds(project_id)) > STUCK_SECONDS:
            made["error"] = (
                f"The backend has been at one step for {count(int(seconds // 60), 'minute')}, and takes no new labels "
                "meanwhile. A very large project can take that long. Otherwise, check Label Studio, and restart it."
            )
        error = made["error"] and completed(made["error"])
        return made | {"error": error, "studio": f"{studio_url}/projects/{project_id}/data"}

    @router.get("/map")
    def get_map(project_id: int, where: Where) -> Json:
        with heavy:
            return findings.pool_map(view_of(worker, project_id).sliced(where))

    @router.get("/batch", response_model_exclude_unset=True)
    def get_batch(project_id: int, where: Where) -> list[Json]:
        return findings.batch(view_of(worker, project_id).sliced(where))

    @router.get("/findings")
    def get_findings(project_id: int, where: Where) -> Json:
        with heavy:
            return findings.findings(view_of(worker, project_id).sliced(where))

    @router.get("/slices")
    def get_slices(project_id: int, where: Where) -> Json:
        view, store = view_of(worker, project_id), resources.store
        if (scorer := view.slice_scorer(store.audit_book(view.project), store.rounds(view.project))) is None:
            return {"fields": [], "chosen": None, "first": []}
        with heavy:
            return {
                "fields": list(map(scorer.by, field_names(view.tasks))),
                "chosen": scorer.score(view.sliced(where).tasks) if where else None,
                "first": store.requests(view.project).first,
            }

    @router.get("/search", response_model_exclude_unset=True)
    def get_search(
        project_id: int, text: Annotated[str, Query(max_length=MAX_SEARCH, pattern=r"\S")], where: Where
    ) -> Json:
        view, loop = view_of(worker, project_id).sliced(where), worker.loop(project_id)
        return search(view, loop.job_runner.output if loop else None, resources.encoders, text.strip())

    @router.post("/queue")
    def post_queue(project_id: int, body: Tasks) -> Json:
        view, loop = view_of(worker, project_id), worker.loop(project_id)
        if view.is_budget_spent:
            raise HTTPException(409, f'The budget is spent. Raise "budget" {IN_SETTINGS}.')
        tasks = [task for task in view.showable(dict.fromkeys(body.tasks)) if view.tasks[task].untouched]
        if loop:
            loop.request(tasks)
            worker.wake(project_id, Wake.NOTHING)
        return {"n_queued": len(tasks)}

    @router.post("/tasks/{task}/dismiss")
    def post_dismiss(project_id: int, task: int, body: Dismissal) -> None:
        if task not in (view := view_of(worker, project_id)).tasks or view.card(task).label != body.label:
            raise HTTPException(409, f"Task {task} no longer has that label.")
        resources.store.dismiss(view.project, task, body.label)

    @router.post("/tasks/{task}/restore")
    def post_restore(project_id: int, task: int) -> None:
        if task in (view := view_of(worker, project_id)).tasks:
            resources.store.restore(view.project, task)

    @router.get("/dismissed", response_model_exclude_unset=True)
    def get_dismissed(project_id: int) -> list[Card]:
        """List the suspect labels that were marked as right and have not changed since, newest first."""
        view = view_of(worker, project_id)
        cards = (view.card(task) for task in reversed(list(view.dismissed)) if task in view.tasks)
        return [card for card in cards if card.label == view.dismissed[card.task]][: findings.MAX_SUSPECTS]

    @router.get("/tasks/{task}", response_model_exclude_unset=True)
    def get_explanation(project_id: int, task: int) -> Json:
        if task not in (view := view_of(worker, project_id)).tasks:
            raise HTTPException(404, f"This project has no task {task}.")
        return findings.explanation(view, task)

    @router.get("/tasks/{task}/thumbnail")
    def get_thumbnail(
        project_id: int,
        task: int,
        at: Annotated[float | None, Query(ge=0, le=MAX_SECONDS)] = None,
        large: bool = False,
        spot: Annotated[tuple[Share, Share, Share, Share] | None, Query()] = None,
        outline: Annotated[str | None, Query(max_length=4_000, pattern="^[A-Za-z0-9_-]*$")] = None,
    ) -> Response:
        loop = worker.loop(project_id)
        if (synced := loop.sync.latest if loop else None) is None or task not in synced.tasks:
            raise HTTPException(404)
        try:
            shown = task, synced.tasks[task].image, synced.kind.learner_type.units, at, spot, outline
            data = picture(*shown, ZOOM_SIDE) if large else thumbnail(synced.project.key, *shown)
            return Response(data, 200, {"Cache-Control": "private, max-age=600"}, "image/jpeg")
        except RselError as error:
            raise HTTPException(404, str(error)) from None
