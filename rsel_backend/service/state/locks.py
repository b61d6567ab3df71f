"""Locks between processes. The system frees them when their holder ends, however it ends."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from rsel_backend.errors import RselError


class Locks:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def claimed(self, refusal: str | None = None) -> AbstractContextManager[None]:
        """The running backend holds this lock, because two backends would overwrite each other's predictions."""
        usual = f"another backend is using {self._folder}: stop it, or set RSEL_DATA_DIR to another folder"
        return self._holding("backend", refusal or usual)

    def is_claimed(self) -> bool:
        return self._is_held("backend")

    def paused(self, project_id: int) -> AbstractContextManager[None]:
        """A command holds this lock while it adds or removes labels, so that the backend does not read half of them."""
        refusal = f"another command is accepting or taking back labels of project {project_id}: wait for it to end"
        return self._holding(f"project-{project_id}", refusal)

    def is_paused(self, project_id: int) -> bool:
        return self._is_held(f"project-{project_id}")

    def releasing(self, project_id: int, wait_seconds: float) -> AbstractContextManager[None]:
        refusal = f"another process is making a release of project {project_id}: wait for it to end"
        return self._holding(f"release-{project_id}", refusal, wait_seconds)

    def training(self, project_id: int) -> AbstractContextManager[None]:
        refusal = f"a model is being trained for a release of project {project_id} already: wait for it to end"
        return self._holding(f"training-{project_id}", refusal)

    def setting_up(self) -> AbstractContextManager[None]:
        """This lock is held while something in the folder is created or upgraded. Other processes wait for it."""
        return self._holding("setup", f"another command is upgrading {self._folder}: wait for it to end", 600)

    @contextmanager
    def _holding(self, name: str, refusal: str, seconds: float = 1) -> Iterator[None]:
        lock = FileLock(self._folder / f"{name}.lock", thread_local=False)
        try:
            lock.acquire(timeout=seconds)
        except Timeout:
            raise RselError(refusal) from None
        try:
            yield
        finally:
            lock.release()

    def _is_held(self, name: str) -> bool:
        if not (file := self._folder / f"{name}.lock").exists():
            return False
        try:
            # Another process that is making this same check holds the lock for a moment, so we wait briefly.
            with FileLock(file, timeout=0.02, poll_interval=0.005):
                return False
        except Timeout:
            return True
