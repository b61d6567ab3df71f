"""The SDK makes a new model object for each request, at times in a new process. So this one only passes them on."""

import logging
import shutil
from typing import Any

import httpx
from flask import has_request_context, request
from label_studio_ml.model import LabelStudioMLBase

from rsel_backend.service.settings import load_settings
from rsel_backend.service.state.store import Store
from rsel_backend.studio.backend import BACKEND_USER

logger = logging.getLogger(__name__)
# 1.0.9 takes the project's version for the id of a job, and logs a traceback when it finds none.
logging.getLogger("label_studio_ml.model").setLevel(logging.CRITICAL)


class RselModel(LabelStudioMLBase):
    """Speaks to the backend that runs on `RSEL_DATA_DIR`. Takes the signatures of both 1.0.9 and 2.x."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if has_request_context() and request.path == "/setup":
            body = request.get_json()
            _call("/setup", {"project": body.get("project"), "extra_params": body.get("extra_params")})

    def predict(self, tasks: list[dict[str, Any]], context: object = None, **kwargs: Any) -> list[Any]:
        project = tasks[0].get("project") if tasks else None
        answer = _call("/predict", {"project": project, "tasks": [{"id": task.get("id")} for task in tasks]})
        return answer["results"] if answer else [[] for _ in tasks]

    def fit(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """The event is a keyword in 1.0.9, and the first argument in 2.x."""
        event = kwargs.get("event") or args[0]
        data = kwargs.get("data") or (args[1] if len(args) > 1 else None) or {}
        _call("/webhook", {"action": event, "project": (data.get("project") or {}).get("id")})
        return {}

    def process_event(self, event: str, data: dict[str, Any], job_id: str, additional_params: dict[str, Any]) -> None:
        """1.0.9 would drop Start Training and deletions, and keep a folder for every event."""
        self.fit(event, data)
        if workdir := additional_params.get("workdir"):
            shutil.rmtree(workdir, ignore_errors=True)


def _call(path: str, body: dict[str, Any]) -> Any:
    """The backend also polls Label Studio, so a call that fails costs only time."""
    settings = load_settings()
    if (address := Store(settings.data_dir).address()) is None:
        logger.warning("No backend has run on %s: start `rsel serve` beside this server", settings.data_dir)
        return None
    try:
        login = BACKEND_USER, settings.read_secret()
        return (
            httpx.post(address.url + path, json=body, auth=login, timeout=2, trust_env=False).raise_for_status().json()
        )
    except httpx.HTTPError as error:
        logger.warning("The backend at %s did not take %s: %s", address.url, path, error)
        return None
