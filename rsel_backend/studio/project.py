"""Read a Label Studio project, and find our backend's record in it."""

import json
import re
from dataclasses import dataclass
from typing import Any

from rsel_backend.errors import InputError
from rsel_backend.studio.client import StudioClient, StudioError

# Our predictions' versions are rsel-1, rsel-2 and so on. The backend's title must differ from all of them:
# a project whose version is a backend's title calls that backend for every task.
BACKEND_TITLE = "rsel"
VERSION_PATTERN = re.compile(r"rsel-(\d+)")
IMPORTED_VERSION = "rsel-imported-"
OUR_VERSIONS = re.compile(r"rsel-(\d+|held|(accepted|imported)-[\d-]+)")
QUEUE_SAMPLING = "Uncertainty sampling"


def version_name(number: int) -> str:
    return f"rsel-{number}"


class ProjectNotFound(StudioError):
    pass


@dataclass(frozen=True)
class ProjectRef:
    """What the store knows a project by."""

    id: int
    key: str  # unlike the id, never shared with a project of another Label Studio


@dataclass(frozen=True)
class Project(ProjectRef):
    title: str
    label_config: str
    sampling: str
    model_version: str
    n_tasks: int
    n_predictions: int
    shows_prelabels: bool
    overlap: int  # how many annotations it wants for a task
    overlap_share: int  # the percentage of tasks that this holds for; the others need one
    skip_queue: str  # what becomes of a skipped task

    @property
    def deals_overlap(self) -> bool:
        """Whether Label Studio sets every task's overlap afresh when one is deleted, without marking it as updated."""
        return self.overlap > 1 and self.overlap_share < 100


def read_project(client: StudioClient, project_id: int) -> Project:
    try:
        found = client.get(f"api/projects/{project_id}/")
    except StudioError as error:
        if error.status == 404:
            _check_is_studio(client)
            raise ProjectNotFound(
                f"Label Studio at {client.address} has no project {project_id}. "
                "A project's id is the number after /projects/ in its address. "
                "If it was there before, it was deleted, or Label Studio's database was lost or replaced.",
                404,
            ) from error
        raise
    return Project(
        found["id"],
        f"{found['id']}@{found['created_at']}",
        found["title"] or "",
        found["label_config"] or "",
        found["sampling"],
        found["model_version"] or "",
        found["task_number"] or 0,
        found["total_predictions_number"] or 0,
        found["show_collab_predictions"],
        found.get("maximum_annotations") or 1,
        found.get("overlap_cohort_percentage", 100),
        found.get("skip_queue") or "REQUEUE_FOR_OTHERS",
    )


def _check_is_studio(client: StudioClient) -> None:
    try:
        client.get("api/current-user/whoami")
    except StudioError as error:
        if error.status == 404:
            raise StudioError(f"{client.address} is not Label Studio: set LABEL_STUDIO_URL to its address") from error
        raise


def find_backend(client: StudioClient, project_id: int) -> dict[str, Any] | None:
    """Find our backend's record by its title, or by the version that it names when Label Studio calls `/setup`."""
    backends = client.get("api/ml/", project=project_id)
    ours = (
        each
        for each in backends
        if VERSION_PATTERN.fullmatch(each["model_version"] or "") or each["title"] == BACKEND_TITLE
    )
    return next(ours, None)


def parse_params(extra_params: object) -> dict[str, Any]:
    """Label Studio hands extra params over as they were stored: an object, or the JSON text of one."""
    try:
        params = (
            json.loads(extra_params) if isinstance(extra_params, str) and extra_params.strip() else extra_params or {}
        )
    except (ValueError, RecursionError):
        params = None
    if not isinstance(params, dict):
        raise InputError('the backend\'s extra params must be a JSON object, such as {"batch_size": 30}')
    return params
