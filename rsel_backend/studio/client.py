"""An HTTP client for Label Studio, which takes either kind of token and raises errors that say what to fix."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from importlib.metadata import version
from typing import Any

import httpx

from rsel_backend.errors import InputError, RselError

logger = logging.getLogger(__name__)

USER_AGENT = {"User-Agent": f"rsel-backend/{version('rsel-backend')}"}
MOST_TRIES = 8
MOST_WAIT_SECONDS = 900
# Access tokens last five minutes.
ACCESS_SECONDS = 240
TIMEOUT = httpx.Timeout(120, connect=10)


class StudioError(RselError):
    """Label Studio cannot be reached, or refused a request."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def unanswered(self) -> bool:
        """Whether Label Studio may be carrying the request out all the same, as when a proxy has cut it."""
        return self.status in (None, 502, 503, 504, 524)


@contextmanager
def ignoring(*statuses: int) -> Iterator[None]:
    """Suppress Label Studio's refusals that have these HTTP statuses."""
    try:
        yield
    except StudioError as error:
        if error.status not in statuses:
            raise


class StudioClient:
    def __init__(self, url: str, token: str, transport: httpx.BaseTransport | None = None) -> None:
        try:
            self.url = httpx.URL(url.strip().rstrip("/") + "/")
        except httpx.InvalidURL as error:
            raise InputError(f"LABEL_STUDIO_URL is not an address: {error}") from error
        if self.url.scheme not in ("http", "https") or not self.url.host:
            raise InputError(f"LABEL_STUDIO_URL must look like http://localhost:8080, not {url.rpartition('@')[2]!r}")
        self._token = token.strip()
        if not (self._token.isascii() and self._token.isprintable()) or len(self._token.split()) != 1:
            raise InputError(
                "Set LABEL_STUDIO_API_KEY to a token, and nothing else, from Account & Settings in Label Studio."
            )
        # Label Studio's built-in server stalls for 40 ms on a reused connection. A new one costs less, except over TLS.
        headers = USER_AGENT | ({"Connection": "close"} if self.url.scheme == "http" else {})
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=TIMEOUT, transport=transport)
        self._lock = threading.Lock()
        self._access, self._expires = "", 0.0

    def get(self, path: str, **params: Any) -> Any:
        return self.request("GET", path, params=params)

    def post(self, path: str, body: Any) -> Any:
        return self.request("POST", path, json=body)

    def patch(self, path: str, body: Any) -> Any:
        return self.request("PATCH", path, json=body)

    def delete(self, path: str) -> None:
        self.request("DELETE", path)

    def request(self, method: str, path: str, **options: Any) -> Any:
        """Send a request to a path such as `api/projects/1/`, and return the JSON of the answer."""
        return self._json(self.send(self.http.build_request(method, path, **options)))

    def send(self, request: httpx.Request, *, stream: bool = False) -> httpx.Response:
        """Send a request with our token. The caller must make sure that it is addressed to Label Studio."""
        for renew in (False, True):
            request.headers["Authorization"] = self._authorization(renew=renew)
            response = self._send(request, stream=stream)
            if response.status_code != 401:
                return response
            response.close()
        raise self._refused_token()

    def release(self) -> str:
        """Return Label Studio's version, which needs no token."""
        found = self._json(self._send(self.http.build_request("GET", "api/version/")))
        if not isinstance(found, dict) or "release" not in found:
            raise StudioError(f"{self.address} is not Label Studio: set LABEL_STUDIO_URL to its address")
        return str(found["release"])

    def close(self) -> None:
        self.http.close()

    def _authorization(self, *, renew: bool) -> str:
        if self._token.count(".") != 2:
            return f"Token {self._token}"
        # A personal access token is a JWT that must be exchanged for a short-lived one.
        with self._lock:
            if renew or time.monotonic() > self._expires:
                response = self._send(
                    self.http.build_request("POST", "api/token/refresh/", json={"refresh": self._token})
                )
                if response.status_code in (400, 401):
                    raise self._refused_token()
                self._access, self._expires = self._json(response)["access"], time.monotonic() + ACCESS_SECONDS
            return f"Bearer {self._access}"

    def _send(self, request: httpx.Request, *, stream: bool = False) -> httpx.Response:
        try:
            return with_retries(lambda: self.http.send(request, stream=stream))
        except httpx.HTTPError as error:
            raise StudioError(
                f"cannot reach Label Studio at {self.address} ({str(error) or type(error).__name__}). Check that it, "
                "or `rsel up`, is running and that LABEL_STUDIO_URL is right. Inside a container, localhost is the "
                "container itself."
            ) from error

    @property
    def address(self) -> str:
        """The URL without any credentials, for use in messages."""
        return str(self.url.copy_with(userinfo=b"")).rstrip("/")

    def _refused_token(self) -> StudioError:
        return StudioError(
            f"Label Studio at {self.address} refused the token. Set LABEL_STUDIO_API_KEY to a personal access token "
            "from Account & Settings, or to a legacy token if your organisation has those turned on.",
            401,
        )

    def _json(self, response: httpx.Response) -> Any:
        asked = f"{response.request.method} {response.request.url.path}"
        if response.is_success and not response.content:
            return None
        try:
            body = response.json()
        except ValueError:
            advice = (
                "It may be starting or overloaded."
                if response.is_server_error or response.status_code == 429
                else "Is LABEL_STUDIO_URL its exact address?"
            )
            raise StudioError(
                f"{self.address} answered {asked} with {response.status_code} and no JSON. {advice}",
                response.status_code,
            ) from None
        if not response.is_success:
            detail = (body.get("validation_errors") or body.get("detail")) if isinstance(body, dict) else None
            raise StudioError(
                f"Label Studio answered {asked} with {response.status_code}: {_in_words(detail or body)[:500]}",
                response.status_code,
            )
        return body


def _in_words(said: object) -> str:
    if isinstance(said, dict):
        return "; ".join(f"{key}: {_in_words(value)}".removeprefix("non_field_errors: ") for key, value in said.items())
    return " ".join(map(_in_words, said)) if isinstance(said, list) else str(said)


def with_retries(send: Callable[[], httpx.Response]) -> httpx.Response:
    """Retry for as long as the server asks us to slow down. A 429 was not carried out, so any method is safe."""
    for n_tries in range(1, MOST_TRIES):
        response = send()
        if response.status_code != 429 or (seconds := _retry_after(response, 2 ** (n_tries - 1))) > MOST_WAIT_SECONDS:
            return response
        response.close()
        if seconds >= 10:
            logger.info("%s asks us to wait for %d s", response.url.host, seconds)
        time.sleep(seconds)
    return send()


def _retry_after(response: httpx.Response, otherwise: float) -> float:
    told = response.headers.get("Retry-After", "").strip()
    if told.isdecimal():
        return float(told)
    with suppress(ValueError):
        return max(parsedate_to_datetime(told).timestamp() - time.time(), 1)
    return otherwise
