"""The routes that Label Studio calls. Each answers at once, from memory, except to a click that asks for a mask.

Bodies hold tokens and passwords, so they are neither logged nor echoed.
"""

import json
import logging
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Header, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from pydantic import BaseModel, BeforeValidator, Field
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from rsel_backend.errors import InputError, RselError
from rsel_backend.kinds.registry import read_kind
from rsel_backend.service.links import Links
from rsel_backend.service.loop.sync import Wake
from rsel_backend.service.loop.worker import Worker
from rsel_backend.service.web.buttons import add_buttons
from rsel_backend.service.web.classes import add_classes
from rsel_backend.service.web.dashboard.drift import add_drift
from rsel_backend.service.web.dashboard.routes import add_dashboard, pages
from rsel_backend.service.web.downloads import add_downloads
from rsel_backend.service.web.examples import add_examples
from rsel_backend.service.web.guard import Guard, PageToken
from rsel_backend.service.web.jobs import Jobs
from rsel_backend.service.web.login import People, login
from rsel_backend.service.web.releases import add_releases
from rsel_backend.service.web.responses import refusal
from rsel_backend.service.web.sheets.routes import add_sheets
from rsel_backend.service.web.team import add_team
from rsel_backend.studio.backend import PROBE, PROJECT_HEADER

logger = logging.getLogger(__name__)

# A deleted task needs no entry, since the project's count of tasks shows it. We delete our temporary copies often.
_WAKES = {
    "START_TRAINING": Wake.ROUND,
    "ANNOTATIONS_DELETED": Wake.EVERYTHING,
}


def _project_id(value: object) -> object:
    """A project comes as "<id>.<creation time>", or as an object in webhooks."""
    if isinstance(value, dict):
        return value.get("id")
    return value.partition(".")[0] if isinstance(value, str) else value


ProjectId = Annotated[int, Field(ge=1, lt=2**63), BeforeValidator(_project_id)]
NamedProject = Annotated[int | None, Header(alias=PROJECT_HEADER, ge=1, lt=2**63)]


class Setup(BaseModel):
    project: ProjectId
    label_config: str | None = Field(None, alias="schema")
    extra_params: Any = None


class TaskRef(BaseModel):
    id: int | None = None
    drafts: Any = None


class Params(BaseModel):
    context: Any = None  # Only a smart tool in the editor sends one.


class Predict(BaseModel):
    project: ProjectId | None = None
    tasks: list[TaskRef]
    params: Params | None = None


class Event(BaseModel):
    action: str
    project: ProjectId | None = None


def create_app(worker: Worker, *, local: bool = True) -> FastAPI:
    """With `local`, the routes that Label Studio calls need no login."""
    # The interactive docs are off because they load scripts from the internet.
    app = FastAPI(title="rsel-backend", docs_url=None, redoc_url=None)
    settings, client = worker.resources.settings, worker.resources.client
    links, people, token = Links(settings.data_dir), People(client), PageToken()
    studio_url = (settings.studio_public_url or client.address).rstrip("/")
    app.add_middleware(Guard, secret=settings.read_secret(), links=links, local=local)
    app.include_router(login(links, client, people, token, studio_url), include_in_schema=False)
    app.include_router(pages(worker.resources.store), include_in_schema=False)
    project, jobs = APIRouter(prefix="/projects/{project_id}", dependencies=[Depends(token)]), Jobs(worker)
    add_dashboard(project, worker, studio_url)
    add_drift(project, worker)
    add_buttons(project, jobs)
    trainings = Jobs(worker)  # These take minutes, so the other jobs do not wait for them.
    add_downloads(project, worker, jobs, trainings)
    add_releases(project, worker, trainings)
    add_classes(project, worker)
    add_sheets(project, worker, people, studio_url)
    add_team(project, worker, studio_url)
    add_examples(project, worker, people)
    app.include_router(project, include_in_schema=False)

    @app.exception_handler(HTTPException)
    @app.exception_handler(RequestValidationError)
    @app.exception_handler(RselError)
    async def refuse(request: Request, error: Exception) -> Response:
        accept = request.headers.get("Accept", "")
        if isinstance(error, HTTPException):
            return refusal(accept, error.status_code, error.detail, error.headers)
        if isinstance(error, RequestValidationError):
            faults = [f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:5]]
            return refusal(accept, 422, "; ".join(faults))
        return refusal(accept, 409 if isinstance(error, InputError) else 503, str(error))

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "UP"}

    @app.post("/setup", response_model=None)
    async def setup(body: Setup) -> dict[str, str] | JSONResponse:
        known = worker.loop(body.project) is not None
        version = worker.setup(body.project, body.extra_params)
        try:
            options = settings.options(body.extra_params)
            if body.label_config is not None:
                read_kind(body.label_config, options.control, options.none_class, options.kind)
        except InputError as error:
            # Label Studio shows no more than the status code, and sends people to our log.
            if not known and body.extra_params not in (PROBE, json.dumps(PROBE)):
                logger.error("Project %d: %s", body.project, error)
            return JSONResponse({"detail": str(error)}, 422)
        return {"model_version": version}

    @app.post("/predict")
    async def predict(body: Predict, request: Request) -> JSONResponse:
        loop = worker.loop(body.project) if body.project and request.state.admitted else None
        if body.params and body.params.context and len(body.tasks) == 1:
            [task] = body.tasks
            result: list[Any] = []
            if loop and loop.clicks and task.id:
                result = await run_in_threadpool(loop.clicks.answer, task.id, body.params.context, task.drafts)
            return JSONResponse({"results": [{"result": result}]})
        # An empty list abstains: Label Studio stores nothing, and the pre-label arrives with a later round.
        results: list[Any] = [(loop and task.id and loop.publisher.prediction(task.id)) or [] for task in body.tasks]
        return JSONResponse({"results": results})

    @app.post("/webhook")
    async def webhook(body: Event, named: NamedProject = None) -> dict[str, str]:
        for project_id in [only] if (only := body.project or named) else worker.project_ids():
            worker.wake(project_id, _WAKES.get(body.action, Wake.CHANGES))
        return {"status": "accepted"}

    return app
