"""The checks of `rsel doctor`. Each returns what it found, or raises an error that names the fix."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Literal, NamedTuple

import httpx
from PIL import Image

from rsel_backend.encoders.cache import FeatureCache
from rsel_backend.encoders.encoder import Encoder
from rsel_backend.errors import RselError, UnreadableImage, explain
from rsel_backend.kinds.kind import Kind
from rsel_backend.kinds.registry import left_alone
from rsel_backend.service.actions.serving import kind_of
from rsel_backend.service.listener import DEFAULT_BACKEND_URL
from rsel_backend.service.settings import Settings
from rsel_backend.service.state.store import Store, replaced_message
from rsel_backend.studio import tabs
from rsel_backend.studio.backend import BackendRecord
from rsel_backend.studio.client import StudioClient, StudioError
from rsel_backend.studio.project import QUEUE_SAMPLING, VERSION_PATTERN, find_backend, read_project
from rsel_backend.studio.tasks import image_of
from rsel_backend.text import count

LEAST_FREE_BYTES = 500 * 10**6
IMAGES_TRIED = 3


class CheckResult(NamedTuple):
    subject: str
    state: Literal["ok", "warning", "FAILED", "skipped"]
    text: str


def check_up(settings: Settings, project_ids: list[int], backend_url: str | None) -> Iterator[CheckResult]:
    """Run every check, without changing Label Studio. With no `project_ids`, check the connected projects."""
    yield (disk := _run("Disk", partial(_check_disk, settings)))
    yield _run("Model", partial(_check_model, settings))
    yield (stored := _run("Store", partial(_check_store, settings), disk))
    yield _run("Cache", partial(_check_cache, settings), disk)
    store = Store(settings.data_dir) if stored.state == "ok" else None
    yield _run("Backend", partial(_check_backend, store), *([stored] if disk.state == "ok" else []))
    yield (address := _run("Address", partial(_check_address, settings)))
    yield (token := _run("Token", partial(_check_token, settings), address))
    project_ids = project_ids or (store.connected() if store else [])
    if token.state != "ok" or not project_ids:
        reason = "fix the above first" if token.state != "ok" else "none is connected: name one, as in `rsel doctor 1`"
        yield CheckResult("Projects", "skipped", reason)
        return
    with closing(settings.client()) as client:
        for project_id in project_ids:
            yield from _ProjectCheck(settings, store, client, project_id, backend_url).run()


def _run(subject: str, check: Callable[[], str], *needs: CheckResult) -> CheckResult:
    if failed := [each.subject for each in needs if each.state != "ok"]:
        return CheckResult(subject, "skipped", f"fix {failed[0]} first")
    try:
        return CheckResult(subject, "ok", check())
    except (RselError, OSError) as error:
        return CheckResult(subject, "FAILED", explain(error))


def _check_disk(settings: Settings) -> str:
    folder = settings.data_dir
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"x")
    except OSError as error:
        raise RselError(f"cannot write in {folder}: {error.strerror}. Fix that, or set RSEL_DATA_DIR.") from error
    if (free := shutil.disk_usage(folder).free) < LEAST_FREE_BYTES:
        raise RselError(f"{folder} has only {free // 10**6} MB free. Make room, or set RSEL_DATA_DIR.")
    return f"{folder} has {free / 10**9:.1f} GB free"


def _check_store(settings: Settings) -> str:
    database = Store(settings.data_dir).database
    database.check()
    return f"{database.path} is whole"


def _check_cache(settings: Settings) -> str:
    with closing(FeatureCache(settings.data_dir)) as cache:
        n_files, n_bytes = cache.usage()
    return f"{n_bytes / 10**6:,.1f} MB, for {count(n_files, 'embedded file')}. `rsel prune` drops what no task shows."


def _check_model(settings: Settings) -> str:
    encoder = Encoder(settings.encoder)
    features = encoder.encode([encoder.prepare(Image.new("RGB", (64, 64), "grey"))])
    return f"{encoder.key} gives {features.shape[1]} features"


def _check_backend(store: Store | None) -> str:
    address = store.address() if store and store.locks.is_claimed() else None
    if address is None:
        raise RselError("no backend is running on this RSEL_DATA_DIR: start `rsel serve`, with the same variables")
    try:
        httpx.get(f"{address.url}/health", trust_env=False).raise_for_status()
    except httpx.HTTPError as error:
        raise RselError(
            f"it does not answer at {address.url} ({error}). It may be starting; if not, restart it."
        ) from error
    return f"it answers at {address.url}"


def _check_address(settings: Settings) -> str:
    with closing(StudioClient(settings.studio_url, "unused")) as client:
        return f"Label Studio {client.release()} answers at {client.address}"


def _check_token(settings: Settings) -> str:
    with closing(settings.client()) as client:
        return f"it belongs to {client.get('api/current-user/whoami')['email']}"


@dataclass
class _ProjectCheck:
    """The checks of one project. Later checks use what earlier ones have read."""

    _settings: Settings
    _store: Store | None
    _client: StudioClient
    _id: int
    _given_url: str | None

    def run(self) -> Iterator[CheckResult]:
        yield (project := _run(f"Project {self._id}", self._read))
        if project.state == "ok":
            yield (config := _run("Config", self._check_config))
            controls = self._kind.form.controls if config.state == "ok" else ()
            if "choices" in [each.type for each in controls] and not any(each.required for each in controls):
                yield CheckResult("Form", "warning", self._kind.presenter.wording.empty)
            yield _run("Image", self._check_image, config)
            yield (guard := _run("Guard", self._check_guard))
            yield _run("Callback", self._check_callback, guard)
            yield _run("Queue", self._check_queue)

    def _read(self) -> str:
        self._project, self._backend = read_project(self._client, self._id), find_backend(self._client, self._id)
        if self._store and self._store.has_replaced_another(self._project):
            raise RselError(replaced_message(self._id))
        self._url = (self._given_url or (self._backend["url"] if self._backend else DEFAULT_BACKEND_URL)).rstrip("/")
        return f"{self._project.title}, with {count(self._project.n_tasks, 'task')}"

    @cached_property
    def _record(self) -> BackendRecord:
        return BackendRecord(self._client, self._id, self._url, self._settings.read_secret())

    def _check_config(self) -> str:
        options = self._settings.options(self._backend and self._backend["extra_params"])
        self._kind: Kind = kind_of(self._project, options, self._store)
        if options.tab is not None:
            tabs.find_tab(self._client, self._id, options.tab)
        kind, left = self._kind, left_alone(self._project.label_config, self._kind)
        names = ", ".join(control.name for control in kind.form.controls)
        verb = "has" if len(kind.form.controls) == 1 else "have"
        have = f"{names} {verb} {len(kind.classes):,} {kind.presenter.wording.plural}"
        return f"{have}. Left to people: {'; '.join(left)}" if left else have

    def _check_image(self) -> str:
        query = {"page": 1, "page_size": IMAGES_TRIED, "include": "id,data", "resolve_uri": "false"}
        fault = "the project has no tasks: import some"
        # Annotators get their images from Label Studio, so the check must too.
        with closing(self._settings.fetcher(self._client, from_disk=False)) as fetcher:
            for task in islice(self._client.get("api/tasks/", project=self._id, **query)["tasks"], IMAGES_TRIED):
                try:
                    data = fetcher.fetch(task["id"], image_of(task["data"], self._kind.form.control))
                    image = self._kind.learner_type.units.preview(data, 2**15, None)
                    return f"task {task['id']} has one of {image.width} x {image.height} pixels"
                except UnreadableImage as error:
                    fault = (
                        f"task {task['id']}: {error}. Check that it shows in Label Studio. If tasks name Label Studio "
                        "by another address than ours, set RSEL_STUDIO_PUBLIC_URL to that one."
                    )
        raise RselError(fault)

    def _check_guard(self) -> str:
        self._record.check_permitted()
        return f"Label Studio may call {self._url}"

    def _check_callback(self) -> str:
        self._record.check_reachable()
        return f"Label Studio reaches the backend at {self._url}"

    def _check_queue(self) -> str:
        project, connect = self._project, f"run `rsel connect {self._id} --backend-url {self._url}`"
        if self._backend is None:
            raise StudioError(f"the project is not connected: {connect}")
        if self._record.takes_webhook and not self._record.webhook_is_set():
            raise StudioError(
                f"the webhook is missing, switched off or has an old secret, so rounds start late: {connect}"
            )
        if project.sampling != QUEUE_SAMPLING and not tabs.has_batch_tab(self._client, self._id):
            raise StudioError(f"sampling is {project.sampling!r}, so tasks do not come in our order: {connect}")
        if not VERSION_PATTERN.fullmatch(project.model_version):
            raise StudioError(
                f"model_version is {project.model_version!r}, so tasks do not come in our order. A running backend "
                "sets it with the first batch: `rsel status` shows what that is waiting for."
            )
        if not project.shows_prelabels:
            raise StudioError(
                'annotators see no pre-labels: turn on "Use predictions to prelabel tasks" under Settings, Annotation'
            )
        return f"it follows {project.model_version}" if project.sampling == QUEUE_SAMPLING else tabs.FALLBACK_ADVICE
