"""The releases page's data: the list, the difference between two, their pictures, and each one's model."""

import io
import threading
import time
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from fastapi.responses import Response

from rsel_backend.errors import RselError
from rsel_backend.jobs.worker import WorkerProcess
from rsel_backend.model.folder import model_files
from rsel_backend.service.actions.release_diff import Change, Diff, diff, label_words
from rsel_backend.service.actions.release_images import ReleaseImages
from rsel_backend.service.actions.release_model import model_of, train_release
from rsel_backend.service.actions.releasing import finished_by, is_due
from rsel_backend.service.loop.worker import Worker
from rsel_backend.service.state.records import goal_fields
from rsel_backend.service.state.releases import Release, ReleaseBook
from rsel_backend.service.state.snapshot import Entry
from rsel_backend.service.web.archives import write_zip
from rsel_backend.service.web.dashboard.project_view import view_of
from rsel_backend.service.web.dashboard.routes import THUMBNAIL_SIDE, ZOOM_SIDE, as_jpeg
from rsel_backend.service.web.jobs import JobOutcome, Jobs, PageJob
from rsel_backend.service.web.responses import Json

MOST_CARDS = 1_000
# What has been learnt of where the images are is used for this long, so that a page's pictures share one search.
SEARCH_SECONDS = 60


def add_releases(router: APIRouter, worker: Worker, trainings: Jobs) -> None:
    settings, store = worker.resources.settings, worker.resources.store
    reading = threading.RLock()  # A page's pictures would otherwise each read the same large snapshot.

    def book_of(project_id: int) -> ReleaseBook:
        return store.releases(view_of(worker, project_id).project)

    @lru_cache(maxsize=2)
    def loaded(folder: Path, project_id: int, number: int) -> tuple[Release, dict[int, Entry]]:
        release = ReleaseBook(folder, project_id, store.locks).numbered(number)
        return release, {each.task: each for each in release.snapshot.entries}

    @lru_cache(maxsize=1)
    def compared(folder: Path, project_id: int, first: int, second: int) -> Diff:
        return diff(*(loaded(folder, project_id, each)[0].snapshot.entries for each in (first, second)))

    @lru_cache(maxsize=2)
    def images_of(folder: Path, project_id: int, period: float) -> ReleaseImages:
        return ReleaseImages(settings, ReleaseBook(folder, project_id, store.locks), worker.resources.fetcher)

    @router.get("/releases")
    def get_releases(project_id: int) -> Json:
        view, loop, job = view_of(worker, project_id), worker.loop(project_id), trainings.last(project_id)
        # The job is copied first, so that one which has ended always comes with its model.
        job, book = job and job.model_copy(), store.releases(view.project)
        listed = []
        for release in reversed(book.all()):
            model, record = model_of(book, release), release.record
            about = {"shares": record.rule.text, "model": model and model.text}
            is_training = job is not None and job.asked == repr(("release", release.number))
            listed.append(record.model_dump(mode="json") | about | {"job": job if is_training else None})
        is_awaited, finished, goal = is_due(view.audits, book), finished_by(view.audits), None
        if finished and not (view.plan or is_awaited):
            goal = goal_fields(finished[0].terms.goal(finished[1].promise))
        return {
            "title": view.project.title,
            "releases": listed,
            "is_due": is_awaited,
            "is_finishing": view.plan is not None,
            "goal": goal,  # that of the last plan, if the set can be finished again
            "error": loop.releaser.error if loop and is_awaited else None,
        }

    @router.get("/releases/diff")
    def get_diff(project_id: int, first: int, second: int, most: Annotated[int, Query(ge=0, le=MOST_CARDS)]) -> Json:
        view, folder = view_of(worker, project_id), book_of(project_id).folder
        with reading:
            found = compared(folder, project_id, first, second)
            kinds = [loaded(folder, project_id, each)[0].snapshot.kind for each in (first, second)]
        codes = {name: code for code, name in enumerate(dict.fromkeys([*kinds[1].classes, *kinds[0].classes]))}

        def card(change: Change) -> Json:
            return {
                side: entry
                and {"task": entry.task, "path": entry.path, "label": label_words(entry), "split": entry.split}
                | {"drawn": [(codes.get(name, -1), path) for name, path in kind.presenter.outlines(entry.answer)]}
                for side, entry, kind in zip(Change._fields, change, kinds, strict=True)
            }

        groups = {}
        for name, changes in found._asdict().items():
            # Somebody who is yet to give a blind look at a task must not find its label here.
            shown = [each for each in changes if view.audited.isdisjoint(side.task for side in each if side)]
            groups[name] = {
                "n": len(changes),
                "n_hidden": len(changes) - len(shown),
                "cards": [*map(card, shown[:most])],
            }
        return groups

    @router.get("/releases/{number}/tasks/{task}/thumbnail")
    def get_thumbnail(project_id: int, number: int, task: int, large: bool = False) -> Response:
        folder = book_of(project_id).folder
        with reading:
            release, entries = loaded(folder, project_id, number)
            images = images_of(folder, project_id, time.monotonic() // SEARCH_SECONDS)
        if task not in entries:
            raise HTTPException(404, f"Release {number} has no task {task}.")
        side, units = ZOOM_SIDE if large else THUMBNAIL_SIDE, release.snapshot.kind.learner_type.units
        try:
            data = as_jpeg(units.preview(images.fetch(entries[task]), side, None), side)
        except RselError as error:
            raise HTTPException(404, str(error)) from None
        return Response(data, 200, {"Cache-Control": "private, max-age=600"}, "image/jpeg")

    @router.post("/releases/{number}/model")
    def post_model(project_id: int, number: int) -> PageJob:
        release, executor = (book := book_of(project_id)).numbered(number), WorkerProcess()

        def train() -> JobOutcome:
            notes: list[str] = []
            with closing(executor):
                train_release(settings, book, release, executor, notes.append)
            return JobOutcome(message=" ".join(notes[-5:]))

        return trainings.start_offline(project_id, ("release", number), train, executor.close)

    @router.get("/releases/{number}/model.zip")
    def get_model_file(project_id: int, number: int) -> Response:
        release = (book := book_of(project_id)).numbered(number)
        if (model := model_of(book, release)) is None:
            raise HTTPException(404, f"The model of release {number} has not been trained yet.")
        write_zip(file := io.BytesIO(), model.folder, model_files(model.folder), release.at)
        headers = {"Content-Disposition": f'attachment; filename="project-{project_id}-release-{number}-model.zip"'}
        return Response(file.getvalue(), 200, headers, "application/zip")
