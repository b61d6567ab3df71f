"""The SDK makes a new model object for each request, so ours holds no state and forwards requests to the backend."""

import logging
from typing import Any

import httpx
from flask import has_request_context, request
from label_studio_ml import api
from label_studio_ml.model import LabelStudioMLBase

from rsel_backend.service.settings import load_settings
from rsel_backend.service.state.store import Store
from rsel_backend.service.web.guard import admits
from rsel_backend.studio.backend import BACKEND_USER, PROJECT_HEADER

logger = logging.getLogger(__name__)
# 1.0.9 takes the project's version for the id of a job, and logs a traceback when it finds none.
logging.getLogger("label_studio_ml.model").setLevel(logging.CRITICAL)

SECONDS, CLICK_SECONDS = 2, 30  # A click may have to wait for its image to be encoded.


class RselModel(LabelStudioMLBase):
    """Forwards to the backend that runs on `RSEL_DATA_DIR`. It fits the signatures of both SDK 1.0.9 and 2.x."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if has_request_context() and request.path == "/setup":
            body = request.get_json()
            _call("/setup", {"project": body.get("project"), "extra_params": body.get("extra_params")})

    def predict(self, tasks: list[dict[str, Any]], context: object = None, **kwargs: Any) -> list[Any]:
        # `_call` adds the secret, so a caller that lacks it must be turned away here.
        given = request.headers.get("Authorization", "") if has_request_context() else None
        if given is not None and not admits(given, load_settings().read_secret()):
            return [[] for _ in tasks]
        project = tasks[0].get("project") if tasks else None
        known = [{key: task.get(key) for key in (("id", "drafts") if context else ("id",))} for task in tasks]
        body = {"project": project, "tasks": known} | ({"params": {"context": context}} if context else {})
        answer = _call("/predict", body, CLICK_SECONDS if context else SECONDS)
        return answer["results"] if answer else [[] for _ in tasks]

    def fit(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """The event is a keyword in 1.0.9, and the first argument in 2.x."""
        event = kwargs.get("event") or args[0]
        data = kwargs.get("data") or (args[1] if len(args) > 1 else None) or {}
        _call("/webhook", {"action": event, "project": (data.get("project") or {}).get("id")})
        return {}

    def set_extra_params(self, extra_params: object) -> None:
        """Do nothing: SDK 2.x fails on params that are not a string, and the backend reads them from Label Studio."""


@api._server.before_request
def _take_event() -> Any:
    """Forward webhooks ourselves, after the SDK has checked the password.

    The SDK would drop some kinds of event, and 2.x fails on events without a payload, such as ours.
    """
    if (request.method, request.path) != ("POST", "/webhook"):
        return None
    body = request.get_json(silent=True)
    body = body if isinstance(body, dict) else {}
    project = body["project"].get("id") if isinstance(body.get("project"), dict) else None
    _call("/webhook", {"action": body.get("action"), "project": project or request.headers.get(PROJECT_HEADER)})
    return {"status": "accepted"}, 201


def _call(path: str, body: dict[str, Any], seconds: float = SECONDS) -> Any:
    """The backend also polls Label Studio, so a call that fails costs only time."""
    settings = load_settings()
    if (address := Store(settings.data_dir).address()) is None:
        logger.warning("No backend has run on %s: start `rsel serve` beside this server", settings.data_dir)
        return None
    try:
        login = BACKEND_USER, settings.read_secret()
        response = httpx.post(address.url + path, json=body, auth=login, timeout=seconds, trust_env=False)
        return response.raise_for_status().json()
    except httpx.HTTPError as error:
        logger.warning("The backend at %s did not take %s: %s", address.url, path, error)
        return None
