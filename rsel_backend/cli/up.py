"""`rsel up`."""

import itertools
import random
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rsel_backend.cli.options import (
    KINDS,
    KINDS_HELP,
    BatchSize,
    Budget,
    DataDir,
    EncoderName,
    GoalAccuracy,
    ImportAs,
    MergeCopies,
    SelectorName,
    Yes,
    given,
)
from rsel_backend.cli.serve import until_stopped
from rsel_backend.cli.text import note, say, split_names, warn_of_spellings
from rsel_backend.errors import InputError, RselError
from rsel_backend.progress import Bar

if TYPE_CHECKING:
    from rsel_backend.encoders.embedding import Embedder
    from rsel_backend.service.loop.worker import Worker
    from rsel_backend.studio.embedded import EmbeddedStudio

START_SECONDS = 900
LOOK_SECONDS = 5  # between looks for files that have come or gone; longer in a large folder


def up(
    folder: Annotated[Path | None, typer.Argument(help="Images, at any depth. Leave it out for a demo.")] = None,
    labels: Annotated[
        str | None, typer.Option(help="The classes or tags, as in cat,dog,bird. A later run can add more.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Label Studio's port. [default: 8080, or a free one]")
    ] = None,
    backend_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The backend's port. [default: 9090, or a free one]")
    ] = None,
    batch_size: BatchSize = None,
    selector: SelectorName = None,
    budget: Budget = None,
    merge_copies: MergeCopies = None,
    data_dir: DataDir = None,
    encoder: EncoderName = None,
    kind: Annotated[str | None, typer.Option(metavar=KINDS, help=f"{KINDS_HELP} [default: classes]")] = None,
    source: Annotated[
        Path | None, typer.Option("--import", exists=True, help="Labels that you have, as for `rsel import`.")
    ] = None,
    trust: ImportAs = None,
    accuracy: GoalAccuracy = None,
    yes: Yes = False,
) -> None:
    """Start Label Studio and the backend on a folder of images.

    Ctrl-C stops both, and running it again resumes.
    """
    from pydantic import SecretStr

    from rsel_backend.cli import demo, importing
    from rsel_backend.cli.file_index import FileIndex
    from rsel_backend.encoders.embedding import Embedder
    from rsel_backend.kinds.registry import kind_named, read_kind
    from rsel_backend.media.folders import find_images
    from rsel_backend.service.actions.connection import connect
    from rsel_backend.service.actions.folder_project import NO_CLASSES, FolderProject
    from rsel_backend.service.actions.served_files import image_path
    from rsel_backend.service.actions.visit import Visit
    from rsel_backend.service.links import Links
    from rsel_backend.service.listener import listen
    from rsel_backend.service.settings import load_settings
    from rsel_backend.service.state.store import Store
    from rsel_backend.studio.client import StudioError
    from rsel_backend.studio.embedded import USERNAME, EmbeddedStudio
    from rsel_backend.studio.project import read_project

    settings = load_settings(data_dir=data_dir, encoder=encoder)
    options = given(batch_size=batch_size, selector=selector, budget=budget, merge_copies=merge_copies)
    settings.options(options)
    importing.check_flags(source, trust, accuracy)
    if trust and not source:
        raise InputError("--as is about imported labels: give --import too")
    classes = split_names(labels or "")
    wanted = kind_named(kind) if kind else None
    (wanted or kind_named()).form_type.new_config(classes)
    warn_of_spellings("--labels", dict.fromkeys(classes))
    store = Store(settings.data_dir)
    if folder is None:
        folder, classes = demo.write_digits(settings.data_dir / "demo-digits"), demo.CLASSES + classes
    images = find_images(folder)
    if source:
        index = FileIndex.of_folder(folder, images, source.parent)
        brought = importing.read_given(source, index, wanted or kind_named(), trust, classes=classes)
    with until_stopped(), store.locks.claimed():
        listener = listen("127.0.0.1", backend_port or 9090, or_any=backend_port is None)
        with listen("127.0.0.1", port or 8080, or_any=port is None) as probe:
            studio = EmbeddedStudio(settings.studio_dir, probe.getsockname()[1])
        project = FolderProject(folder, studio.files, wanted)
        if source and not project.may_exist:  # in one that does, they wait for the user's yes
            spelt = {name.casefold() for name in classes}
            classes += [name for name in brought.classes if name.casefold() not in spelt]
        if len(classes) < project.kind.least_classes() and not project.may_exist:
            raise InputError(NO_CLASSES)
        settings = settings.model_copy(update={"studio_url": studio.url, "studio_token": SecretStr(studio.token)})
        embedder = Embedder.for_settings(settings)
        with studio, closing(settings.client()) as client:
            note("Starting Label Studio. Its first start takes a minute or two.")
            _embed_until_ready(studio, embedder, [folder / image for image in images])
            project_id = project.open(client, store, embedder, list(dict.fromkeys(classes)), images)
            if classes:
                listed = read_kind(read_project(client, project_id).label_config).classes
                if len(listed) > len(classes):
                    warn_of_spellings("the project", dict.fromkeys(listed))
            if source:
                visit = Visit(settings, client, project_id)
                by_path = {images[at]: each for at, each in brought.answers.items()}
                if visit.kind.name != project.kind.name:
                    raise InputError(
                        f"this folder's project is one of {visit.kind.name}: give --kind {visit.kind.name}"
                    )
                paths = {task: image_path(found.image) for task, found in visit.tasks.items()}
                by_task = {task: by_path[path] for task, path in paths.items() if path in by_path}
                importing.bring_in(visit, source, brought._replace(answers=by_task), trust, yes=yes)

            from rsel_backend.service.server import running

            with running(settings, store, embedder, listener) as worker:
                address = store.address()
                assert address is not None
                connect(client, store, settings, project_id, address.url, options)
                if accuracy is not None:
                    visit = Visit(settings, client, project_id)
                    if any(each.accepted for each in visit.tasks.values()):
                        note(
                            "This project has accepted labels, so --accuracy starts no plan. To prove it anew, "
                            f"run `rsel accept {project_id} --undo` and `rsel finish {project_id}`."
                        )
                    else:
                        importing.aim_at(visit, accuracy)
                _wait_for_batch(studio, worker, project_id)
                say(
                    f"\nOpen {studio.url}/projects/{project_id}/data and press Label All Tasks.\n"
                    f"  Email:    {USERNAME}\n  Password: {studio.password}\n"
                    + f"In a new project, the form is blank until {project.kind.presenter.wording.blank_until}.\n"
                    * (not source)
                    + f"The dashboard is at {Links(settings.data_dir).link(address.dashboard(project_id))}"
                    + " - press Finish the set there." * (accuracy is None)
                    + "\nCtrl-C stops Label Studio and the backend. The same command resumes.\n"
                )
                for second in itertools.count(1):
                    studio.check_alive()
                    time.sleep(1)
                    if second % (LOOK_SECONDS + len(images) // 1_000) == 0:
                        with suppress(StudioError):  # the worker reports that
                            project.look_again()


def _embed_until_ready(studio: "EmbeddedStudio", embedder: "Embedder", files: list[Path]) -> None:
    """Spend the wait on filling the cache. The worker finds the features there, and reports unreadable images."""
    from rsel_backend.encoders.embedding import BATCH_SIZE, ImageRequest, read_file

    deadline = time.monotonic() + START_SECONDS
    random.Random(0).shuffle(files)  # an early batch must be drawn from a fair sample
    with (
        closing(embedder.embed(ImageRequest(partial(read_file, file)) for file in files)) as outcomes,
        Bar("Embedding images while it starts") as bar,
    ):
        for done, _ in enumerate(outcomes, 1):
            bar.update(done, len(files))
            if done % (4 * BATCH_SIZE) == 0 and studio.is_ready():
                return
    while not studio.is_ready():
        if time.monotonic() > deadline:
            raise RselError(f"Label Studio did not start within {START_SECONDS // 60} minutes. Its log is {studio.log}")
        time.sleep(0.5)


def _wait_for_batch(studio: "EmbeddedStudio", worker: "Worker", project_id: int) -> None:
    """Hold the address back until the stream is in our order, or the worker has said why it is not."""
    while True:
        studio.check_alive()
        loop = worker.loop(project_id)
        if loop and (
            (loop.status.round and not loop.status.loading)
            or loop.status.error
            or (loop.status.failures and len(loop.status.failures) == loop.status.n_tasks)
        ):
            return
        time.sleep(0.2)
