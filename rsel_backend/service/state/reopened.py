"""The tasks whose overlap we have raised for a second look, each with the overlap to give back."""

from rsel_backend.service.state.database import Database
from rsel_backend.studio.project import Project


class ReopenedTasks:
    """A task is recorded before Label Studio is changed, and forgotten after it is changed back."""

    def __init__(self, database: Database, project: Project) -> None:
        self._database, self._project = database, project

    def own_overlaps(self) -> dict[int, int]:
        """If the project's overlap has been changed meanwhile, Label Studio has given that one to the task."""
        with self._database.transaction() as db:
            query = "SELECT task, overlap, project_overlap FROM reopened WHERE project = ?"
            found, now = db.execute(query, (self._project.key,)), self._project.overlap
            return {task: own if then == now else now for task, own, then in found}

    def add(self, task: int, own_overlap: int) -> None:
        with self._database.transaction(write=True) as db:
            row = self._project.key, task, own_overlap, self._project.overlap
            db.execute("INSERT OR REPLACE INTO reopened VALUES (?, ?, ?, ?)", row)

    def forget(self, task: int) -> None:
        with self._database.transaction(write=True) as db:
            db.execute("DELETE FROM reopened WHERE project = ? AND task = ?", (self._project.key, task))
