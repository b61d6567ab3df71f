"""The dashboard's downloads: the labels, and a model, which is trained beside the other jobs and then waits on disk."""

import hashlib
import shutil
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field

from rsel_backend.files import atomic
from rsel_backend.jobs.worker import WorkerProcess
from rsel_backend.kinds.training import Recipe
from rsel_backend.model.card import headline
from rsel_backend.service.actions import exporting
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.actions.export_formats import Exported, Format, is_folder
from rsel_backend.service.actions.release_images import ReleaseImages
from rsel_backend.service.actions.training import train_project
from rsel_backend.service.loop.worker import Worker
from rsel_backend.service.state.splits import Split
from rsel_backend.service.web.archives import write_zip
from rsel_backend.service.web.dashboard.project_view import Conditions
from rsel_backend.service.web.jobs import JobOutcome, Jobs, PageJob
from rsel_backend.service.web.responses import Json
from rsel_backend.text import count

LABELS, MODEL = "labels.zip", "model.zip"
UNFINISHED = ".partial-"


class Export(BaseModel):
    format: Format = "csv"
    split: str | None = Field(None, max_length=100)
    release: int | None = None
    where: Conditions = []
    metadata: bool = True


def add_downloads(router: APIRouter, worker: Worker, jobs: Jobs, trainings: Jobs) -> None:
    """An export takes its turn among the `jobs`, so that it never sees half of an acceptance."""
    settings, store = worker.resources.settings, worker.resources.store
    root = settings.data_dir / "downloads"
    for left_by_a_kill in root.glob(f"*/{UNFINISHED}*"):
        shutil.rmtree(left_by_a_kill) if left_by_a_kill.is_dir() else left_by_a_kill.unlink()

    def folder(project_id: int) -> Path:
        """The name includes the project's key, since a new database can give the id to another project."""
        key = jobs.served(project_id).sync.project.key
        return root / f"{project_id}-{hashlib.sha256(key.encode()).hexdigest()[:12]}"

    @router.post("/export")
    def post_export(project_id: int, body: Export) -> PageJob:
        archive = folder(project_id) / LABELS
        if body.release is None:
            return jobs.start(project_id, body, lambda context: _export_project(context, body, archive))
        release = (book := store.releases(jobs.served(project_id).sync.project)).numbered(body.release)

        def export_release() -> JobOutcome:
            images = ReleaseImages(settings, book, worker.resources.fetcher)
            name, export = (
                f"project-{project_id}-release-{release.number}",
                partial(exporting.export_release, release, images),
            )
            return _export(export, body, archive, name, release.at)

        return jobs.start_offline(project_id, body, export_release)

    @router.get("/export")
    def get_export(project_id: int) -> FileResponse:
        archive = folder(project_id) / LABELS
        if not (job := jobs.last(project_id)) or not job.outcome or not job.outcome.download:
            raise HTTPException(404, "There is no export to download: press Download on the dashboard.")
        return FileResponse(archive, filename=job.outcome.download)

    @router.post("/model")
    def post_model(project_id: int) -> PageJob:
        # Training has its own worker process, so that embedding jobs do not wait for it and a cancel ends it at once.
        archive, executor = folder(project_id) / MODEL, WorkerProcess()
        return trainings.start(project_id, "model", lambda context: _train(context, executor, archive), executor.close)

    @router.post("/model/cancel")
    def post_cancel(project_id: int) -> None:
        trainings.cancel(project_id)

    @router.get("/model")
    def get_model(project_id: int) -> Json:
        # The job is copied first, so that one which has ended always comes with its model.
        job = trainings.last(project_id)
        return {"job": job.model_copy() if job else None, "trained": _trained(folder(project_id) / MODEL)}

    @router.get("/model.zip")
    def get_model_file(project_id: int) -> FileResponse:
        if not (archive := folder(project_id) / MODEL).is_file():
            raise HTTPException(404, "No model has been trained yet: press Download a model on the dashboard.")
        return FileResponse(archive, filename=f"project-{project_id}-model.zip")


def _export_project(context: ProjectContext, body: Export, archive: Path) -> JobOutcome:
    return _export(partial(exporting.export, context), body, archive, f"project-{context.project.id}", datetime.now())


def _export(export: Callable[..., Exported], body: Export, archive: Path, name: str, at: datetime) -> JobOutcome:
    form, split = body.format, Split.of(body.split) if body.split else None

    def write(folder: Path) -> str:
        notes, output = list[str](), folder if is_folder(Path(), form) else folder / f"labels.{form}"
        chosen = exporting.Chosen(body.where, None if body.metadata else ())
        written, _, _, n_lost = export(output, form, notes.append, split=split, chosen=chosen)
        lost = [f"{count(n_lost, 'image')} could not be fetched."] if n_lost else []
        return "\n".join([f"Exported {written}, with the votes and the certificate.", *lost, *notes[:8]])

    ending = ("-slice" if body.where else "") + ("-split" if split else "")
    return JobOutcome(message=_pack(archive, write, at), download=f"{name}-{form}{ending}.zip")


def _train(context: ProjectContext, executor: WorkerProcess, archive: Path) -> JobOutcome:
    def write(folder: Path) -> str:
        notes: list[str] = []
        with closing(executor):
            model = train_project(context, Recipe(), executor, folder, notes.append)
        return " ".join([headline(model), *model.caveats, *notes[:5]])

    return JobOutcome(message=_pack(archive, write, datetime.now()))


def _pack(archive: Path, write: Callable[[Path], str], at: datetime) -> str:
    """Zip the folder that `write` fills. The message that it returns is stored as the archive's comment."""
    archive.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=UNFINISHED, dir=archive.parent) as folder:
        message = write(Path(folder))
        with atomic(archive) as file:
            write_zip(file, Path(folder), list(Path(folder).rglob("*")), at, message)
    return message


def _trained(archive: Path) -> Json | None:
    if not archive.is_file():
        return None
    with ZipFile(archive) as packed:
        return {"at": datetime.fromtimestamp(archive.stat().st_mtime, UTC), "message": packed.comment.decode()}
