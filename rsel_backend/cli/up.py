"""`rsel up`."""

import itertools
import random
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from pydantic import SecretStr

from rsel_backend.cli import demo, importing
from rsel_backend.cli.inputs import images_to_label
from rsel_backend.cli.label_files.matching import FileIndex
from rsel_backend.cli.options import given_options
from rsel_backend.cli.project_flags import UpFlags
from rsel_backend.cli.serve import until_stopped
from rsel_backend.cli.text import note, say, split_names, warn_of_spellings
from rsel_backend.encoders.embedding import BATCH_SIZE, Embedder, ImageRequest
from rsel_backend.encoders.pretrained.own_detector import OwnDetector
from rsel_backend.encoders.pretrained.own_model import OwnModel
from rsel_backend.errors import InputError, RselError
from rsel_backend.formats.feature_files import features_by_path
from rsel_backend.kinds.kind import Kind
from rsel_backend.kinds.registry import kind_named, read_kind
from rsel_backend.media.sources import read_file
from rsel_backend.progress import Bar
from rsel_backend.service.actions.connection import connect
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.actions.coverage import coverage_of
from rsel_backend.service.actions.finishing import count_taken_back, usual_goal
from rsel_backend.service.actions.folder_project import NO_CLASSES, FolderProject, new_config
from rsel_backend.service.actions.served_files import image_path
from rsel_backend.service.links import Links
from rsel_backend.service.listener import listen
from rsel_backend.service.settings import Settings, load_settings
from rsel_backend.service.state.records import Status
from rsel_backend.service.state.store import Store
from rsel_backend.studio.client import StudioError
from rsel_backend.studio.config_writing import HOW_TO_CLICK
from rsel_backend.studio.embedded import USERNAME, EmbeddedStudio
from rsel_backend.studio.project import read_project
from rsel_backend.text import count

START_SECONDS = 900
SCAN_SECONDS = 5  # The time between scans for new and deleted files. A large folder adds to it.


def up(flags: UpFlags) -> None:
    folder, source, trust, accuracy = flags.folder, flags.source, flags.trust, flags.accuracy
    own = {"own_embeddings": flags.embeddings, "own_model": flags.model}
    settings = load_settings(data_dir=flags.data_dir, encoder=flags.encoder, **own)
    options = given_options(flags, ("batch_size", "selector", "budget", "merge_copies"))
    settings.options(options)
    importing.check_flags(source, trust, accuracy)
    if trust and not source:
        raise InputError("--as is about imported labels: give --import too")
    classes = split_names(flags.labels or "")
    wanted = kind_named(flags.kind) if flags.kind else None
    new_config(wanted or kind_named(), flags.tool, classes)
    warn_of_spellings("--labels", dict.fromkeys(classes))
    store = Store(settings.data_dir)
    if folder is None:
        folder, classes = demo.write_digits(settings.data_dir / "demo-digits"), demo.CLASSES + classes
    images = images_to_label(folder, wanted or kind_named())
    _check_own(settings, wanted or kind_named(), images)
    if source:
        index = FileIndex.of_folder(folder, images, source.parent)
        imported = importing.read_given(source, index, wanted or kind_named(), trust, classes=classes)
    with until_stopped(), store.locks.claimed():
        listener = listen("127.0.0.1", flags.backend_port or 9090, or_any=flags.backend_port is None)
        with listen("127.0.0.1", flags.port or 8080, or_any=flags.port is None) as probe:
            studio = EmbeddedStudio(settings.studio_dir, probe.getsockname()[1])
        project = FolderProject(folder, studio.files, wanted, flags.tool)
        if source and not project.may_exist:  # An existing project gains classes only once the user agrees.
            spelt = {name.casefold() for name in classes}
            classes += [name for name in imported.classes if name.casefold() not in spelt]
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
                context = ProjectContext(settings, client, project_id)
                if (name := context.kind.name) != project.kind.name:
                    raise InputError(f"this folder's project is one of {name}: give --kind {name}")
                by_path = {images[at]: each for at, each in imported.answers.items()}
                paths = {task: image_path(found.image) for task, found in context.tasks.items()}
                by_task = {task: by_path[path] for task, path in paths.items() if path in by_path}
                importing.preview_and_import(context, source, imported._replace(answers=by_task), trust, yes=flags.yes)
            # This is slow to load, so it comes after Label Studio has been started.
            from rsel_backend.service.server import running

            with running(settings, store, embedder, listener) as worker:
                address = store.address()
                assert address is not None
                connect(client, store, settings, project_id, address.url, options)
                if accuracy is not None:
                    _start_plan(ProjectContext(settings, client, project_id), accuracy)
                # The address is held back until the stream is in our order, or the worker has said why it is not.
                while not ((loop := worker.loop(project_id)) and _has_started(loop.status)):
                    studio.check_alive()
                    time.sleep(0.2)
                say(f"\nOpen {studio.url}/projects/{project_id}/data and press Label All Tasks.")
                say(f"  Email:    {USERNAME}\n  Password: {studio.password}")
                synced = loop.sync.latest
                if not source:
                    wording = (synced or project).kind.presenter.wording
                    say(f"In a new project, the form is blank until {wording.blank_until}.")
                if loop.clicks and synced and synced.kind.form.prompt_tools:
                    say(HOW_TO_CLICK)
                hint = " - press Finish the set there." if accuracy is None else ""
                say(f"The dashboard is at {Links(settings.data_dir).link(address.dashboard(project_id))}{hint}")
                say("Ctrl-C stops Label Studio and the backend. The same command resumes.\n")
                for second in itertools.count(1):
                    studio.check_alive()
                    time.sleep(1)
                    if second % (SCAN_SECONDS + len(images) // 1_000) == 0:
                        with suppress(StudioError):  # The worker reports such errors.
                            project.rescan()


def _check_own(settings: Settings, kind: type[Kind], images: list[str]) -> None:
    """Refuse a team's own embeddings or model now if they cannot be used, and not minutes later in the background."""
    if not (settings.own_embeddings or settings.own_model):
        return
    if kind.learner_type.job is None:
        raise InputError(f"--embeddings and --model describe images, and {kind.name} are of videos: leave them out")
    if not (settings.view_images or kind.learner_type.needs_job):
        raise InputError("RSEL_VIEW_IMAGES=0 turns off --embeddings and --model too: set RSEL_TEXT_MODEL=none instead")
    if settings.own_embeddings:
        n_found = len(features_by_path(settings.own_embeddings, images)[0])
        note(f"{settings.own_embeddings} has a vector for {n_found:,} of the {count(len(images), 'image')}.")
    if settings.own_model:
        is_detector = (detector := OwnDetector.of(settings.own_model, "0..1")).finds_boxes
        own = OwnModel.of(settings.own_model, settings.own_model_pixels)
        (detector if is_detector and kind.learner_type.needs_job else own).check()


def _embed_until_ready(studio: EmbeddedStudio, embedder: Embedder, files: list[Path]) -> None:
    """Fill the feature cache while Label Studio starts. The worker reports unreadable images later."""
    deadline = time.monotonic() + START_SECONDS
    random.Random(0).shuffle(files)  # An early batch must be drawn from a fair sample.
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


def _start_plan(context: ProjectContext, accuracy: float) -> None:
    """The same command resumes a project, so it must neither repeat a release nor take back accepted labels."""
    usual = usual_goal(context.kind, accuracy)
    if (plan := context.ledger.plan) and (plan.goal.each_class or plan.goal.scope != usual.scope):
        note("The plan under way asks for more than an accuracy, so --accuracy leaves it as it is.")
    elif count_taken_back(context, usual):
        note(
            "This project has accepted labels, so --accuracy starts no plan. To prove them anew, "
            f"run `rsel finish {context.project.id}`."
        )
    elif (covered := coverage_of(context)).proof is None or covered.needs_plan or covered.proof.promised < accuracy:
        importing.plan_for(context, accuracy)


def _has_started(status: Status) -> bool:
    """Whether the first batch is in the queue, or the worker has found that there can be none."""
    is_unreadable = 0 < len(status.failures) == status.n_tasks
    return bool((status.round and not status.loading) or status.error or is_unreadable)
