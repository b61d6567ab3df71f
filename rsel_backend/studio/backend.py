"""Our ML backend's record in a project, and its webhook."""

import base64
from typing import Any
from urllib.parse import urlsplit

from rsel_backend.studio.client import StudioClient, StudioError
from rsel_backend.studio.project import BACKEND_TITLE

BACKEND_USER = "rsel"
# Our backend refuses these options, so that Label Studio calls it but saves nothing.
PROBE = {"rsel doctor": "is calling"}
PROJECT_HEADER = "X-Rsel-Project"
# Subscribing to every event, as Label Studio does by itself, makes saving a new Taxonomy label fail.
EVENTS = [
    "ANNOTATIONS_CREATED",
    "ANNOTATIONS_DELETED",
    "ANNOTATION_CREATED",
    "ANNOTATION_UPDATED",
    "PROJECT_UPDATED",
    "TASKS_CREATED",
    "TASKS_DELETED",
]


class BackendRecord:
    """Adds, updates and checks the record of the backend that Label Studio reaches at `url`."""

    def __init__(self, client: StudioClient, project_id: int, url: str, secret: str = "") -> None:
        self._client, self._project_id, self._url, self._secret = client, project_id, url, secret
        self.webhook_url = f"{url.rstrip('/')}/webhook"

    @property
    def takes_webhook(self) -> bool:
        """Label Studio takes a bare name, such as a container's, for a backend but not for a webhook."""
        host = urlsplit(self._url).hostname or ""
        return host == "localhost" or ("_" not in host and ("." in host or ":" in host))

    def add(self, options: dict[str, Any], *, interactive: bool = False) -> None:
        try:
            self._save("POST", "api/ml/", title=BACKEND_TITLE, extra_params=options, is_interactive=interactive)
        except StudioError as error:
            if error.status == 403:  # when only the webhook is refused, the backend is saved all the same
                for backend in self._client.get("api/ml/", project=self._project_id):
                    if (backend["url"], backend["title"]) == (self._url, BACKEND_TITLE):
                        self._client.delete(f"api/ml/{backend['id']}")
            raise

    def update(self, backend_id: int, options: dict[str, Any], *, interactive: bool = False) -> None:
        """This never turns `interactive` off, since the project's owner may have turned it on."""
        fields = {"is_interactive": True} if interactive else {}
        self._save("PATCH", f"api/ml/{backend_id}", extra_params=options, **fields)

    def check_permitted(self) -> None:
        """Try the guard against private addresses. A second, invalid field keeps anything from being saved."""
        probes = {
            "api/ml/": {"url": self._url, "timeout": "x"},
            "api/webhooks/": {"url": self.webhook_url, "is_active": "x"},
        }
        for path, fields in probes.items():
            try:
                self._client.post(path, {"project": self._project_id, **fields})
            except StudioError as error:
                if error.status != 400:
                    raise self._explained(error) from error

    def check_reachable(self) -> None:
        """Label Studio calls /health and /setup before it saves a backend, and ours refuses this one's options."""
        try:
            saved = self._save("POST", "api/ml/", title="rsel doctor", extra_params=PROBE)
        except StudioError as error:
            if "422 Client Error" not in str(error.__cause__):
                raise
        else:  # the SDK's server takes any options
            self._client.delete(f"api/ml/{saved['id']}")

    def webhook_is_set(self) -> bool:
        wanted = self._wanted_webhook()
        return any(hook | wanted == hook | {"actions": sorted(hook["actions"])} for hook in self.webhooks())

    def has_secret(self) -> bool:
        """Label Studio never shows the backend's password again, but the webhook holds the same."""
        wanted = self._wanted_webhook()["headers"]["Authorization"]
        return any(hook["headers"].get("Authorization") == wanted for hook in self.webhooks())

    def set_webhook(self) -> None:
        if found := self.webhooks():
            self._client.patch(f"api/webhooks/{found[0]['id']}/", self._wanted_webhook())
        else:
            self._client.post(
                "api/webhooks/", {"project": self._project_id, "url": self.webhook_url, **self._wanted_webhook()}
            )

    def webhooks(self) -> list[dict[str, Any]]:
        hooks = self._client.get("api/webhooks/", project=self._project_id)
        return [hook for hook in hooks if hook["url"] == self.webhook_url and hook["project"] == self._project_id]

    def delete_webhooks(self) -> bool:
        for webhook in (found := self.webhooks()):
            self._client.delete(f"api/webhooks/{webhook['id']}/")
        return bool(found)

    def _wanted_webhook(self) -> dict[str, Any]:
        # Label Studio sends the backend's password with every call but the events.
        authorization = "Basic " + base64.b64encode(f"{BACKEND_USER}:{self._secret}".encode()).decode()
        return {
            "is_active": True,
            "send_for_all_actions": False,
            "actions": EVENTS,
            # Building a payload is a large part of a Submit, and all that we want of it is the project's id.
            "send_payload": False,
            "headers": {PROJECT_HEADER: str(self._project_id), "Authorization": authorization},
        }

    def _save(self, method: str, path: str, **fields: Any) -> Any:
        login = {"auth_method": "BASIC_AUTH", "basic_auth_user": BACKEND_USER, "basic_auth_pass": self._secret}
        try:
            return self._client.request(
                method, path, json={"project": self._project_id, "url": self._url, **login, **fields}
            )
        except StudioError as error:
            raise self._explained(error) from error

    def _explained(self, error: StudioError) -> StudioError:
        url, said = self._url, str(error)
        if error.status == 403:
            said = (
                f"Label Studio refused to call {url}. It blocks loopback and private addresses unless started with "
                "USE_DEFAULT_BANNED_SUBNETS=false and, in USER_ADDITIONAL_BANNED_SUBNETS, every private range but the "
                f"backend's. ({error})"
            )
        elif "health check failed" in said:
            said = (
                f"Label Studio cannot reach a backend at {url}. Start `rsel serve`, and give --backend-url as Label "
                "Studio's machine sees it. From another machine or a container, it needs `rsel serve --host 0.0.0.0`."
            )
        elif "401 Client Error" in said:
            said = f"the backend at {url} refused our secret: run this with its RSEL_SECRET or RSEL_DATA_DIR"
        elif "valid ML backend" in said:
            said = f"{url} is not an rsel backend: give --backend-url the address of `rsel serve`"
        return StudioError(said, error.status)
