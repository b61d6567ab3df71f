"""What a command knows of a project: a fresh read of Label Studio, together with what the store holds."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from rsel_backend.copies.related import Fetches
from rsel_backend.encoders.cache import FeatureCache
from rsel_backend.errors import InputError
from rsel_backend.kinds.kind import Use
from rsel_backend.kinds.registry import read_kind
from rsel_backend.labels.answer import Answer, Standard
from rsel_backend.service.actions.served_files import long_path
from rsel_backend.service.actions.serving import added_classes, additions, kind_config
from rsel_backend.service.actions.suggestions import read_suggestions, standing_suggestions
from rsel_backend.service.actions.verdicts import write_verdicts
from rsel_backend.service.settings import Settings, load_settings
from rsel_backend.service.state.audits import Audit
from rsel_backend.service.state.prelabels import Saved, load_prelabels
from rsel_backend.service.state.records import Added
from rsel_backend.service.state.store import Store, replaced_message
from rsel_backend.studio.client import StudioClient
from rsel_backend.studio.project import find_backend, read_project
from rsel_backend.studio.tabs import find_tab
from rsel_backend.studio.tasks import Task, TaskMirror, drafted_tasks, list_tasks


class ProjectImages(NamedTuple):
    """A project's image files, by task."""

    paths: dict[int, str]
    fetches: Fetches
    known: dict[int, bytes | None]  # The digest of each file that the backend has already fetched.


class ProjectContext:
    def __init__(self, settings: Settings, client: StudioClient, project_id: int, control: str | None = None) -> None:
        self.settings, self.client, self.store = settings, client, Store(settings.data_dir)
        self.project = read_project(client, project_id)
        backend = find_backend(client, project_id)
        options = settings.options(backend and backend["extra_params"])
        self.kind_config = kind_config(self.project, options, self.store, control)
        self.kind = read_kind(**self.kind_config)
        self.options, self._as_served = options, backend is not None and control is None
        self.book = self.store.audit_book(self.project)
        self.ledger = self.book.ledger()
        """The audits, read before the tasks. A change to them is refused if another command has made one since."""

    def check_use(self, use: Use) -> None:
        if refusal := self.kind.refusals.get(use):
            raise InputError(refusal)

    def check_known(self) -> None:
        if self.store.has_replaced_another(self.project):
            raise InputError(replaced_message(self.project.id))

    def standard(self, audit: Audit) -> Standard:
        """The standard that the audit is judged by. Its frozen pre-labels hold that, whatever the options are now."""
        texts = self.book.frozen(audit).labels if self.kind.standard else []
        return (texts and self.kind.form.answer.from_text(texts[0]).standard) or self.kind.standard

    @contextmanager
    def images(self) -> Iterator[ProjectImages]:
        """Yield the project's image files, which can be fetched until the block ends."""
        images = {task: found.image for task, found in self.written_tasks.items() if found.image}
        with closing(FeatureCache(self.settings.data_dir)) as cache:
            address = partial(self.kind.learner_type.units.address, self.project.key)
            known = {task: cache.content_at(address(image)) for task, image in images.items()}
        with closing(self.settings.fetcher(self.client)) as fetcher:
            fetches = {task: partial(fetcher.fetch, task, image) for task, image in images.items()}
            yield ProjectImages({task: long_path(image) for task, image in images.items()}, fetches, known)

    @cached_property
    def added(self) -> dict[str, Added]:
        return added_classes(self.client, self.store, self.project, self.kind, save=self._as_served)

    @cached_property
    def written_tasks(self) -> dict[int, Task]:
        """The tasks as Label Studio has them, after the verdicts of every confirmed sheet have been written."""
        mirror = TaskMirror(
            self.client, self.project.id, self.kind.form, self.store.predicted(self.project), additions(self.added)
        )
        book = self.store.sheet_book(self.project)
        sheets = book.unwritten() if self._as_served else []
        mirror.read_all()
        if sheets:  # The backend has not written these yet, or is stopped.
            tasks = self.ledger.applied(mirror.tasks, self.kind)
            write_verdicts(self.client, book, sheets, self.kind, tasks)
            mirror.read_all()
        return mirror.tasks

    @cached_property
    def tasks(self) -> dict[int, Task]:
        """The tasks with their valid accepted labels, whether or not those were written to Label Studio."""
        return self.ledger.applied(self.written_tasks, self.kind)

    @cached_property
    def suggestions(self) -> dict[int, Answer]:
        stored = self.store.requests(self.project).suggestions
        return standing_suggestions(read_suggestions(stored, self.kind), self.tasks)

    @cached_property
    def drafted(self) -> set[int]:
        return drafted_tasks(self.client, self.project.id)

    @cached_property
    def outside(self) -> set[int]:
        """The tasks outside the Data Manager tab that the campaign is limited to."""
        if self.options.tab is None:
            return set()
        tab = str(find_tab(self.client, self.project.id, self.options.tab)["id"])
        return self.tasks.keys() - {task["id"] for task in list_tasks(self.client, self.project.id, "id", view=tab)}

    @cached_property
    def saved(self) -> Saved:
        """The last round's pre-labels of untouched tasks, except for those that are hidden for a blind look."""
        number, prelabels = load_prelabels(self.settings.data_dir, self.project, self.kind, self.tasks)
        hidden = {*self.ledger.audited, *self.ledger.owed(self.tasks)}
        shown = {task: each for task, each in prelabels.items() if self.tasks[task].untouched and task not in hidden}
        return Saved(number, shown)


@contextmanager
def open_project(project_id: int, data_dir: Path | None, control: str | None = None) -> Iterator[ProjectContext]:
    """Read a project with the settings of the environment, as a command does."""
    settings = load_settings(data_dir=data_dir).or_embedded()
    with closing(settings.client()) as client:
        yield ProjectContext(settings, client, project_id, control)
