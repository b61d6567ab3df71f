"""Who may call the routes, and with how much."""

import base64
import hmac
import secrets
from typing import Annotated

from fastapi import Header, HTTPException
from starlette.datastructures import URL, Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rsel_backend.service.listener import is_loopback
from rsel_backend.service.web.refusals import refusal
from rsel_backend.studio.backend import BACKEND_USER

# Retrieve Predictions sends whole tasks, and a task can hold its image.
MAX_BODY_BYTES = 64 * 2**20
STUDIO_ROUTES = ("/health", "/setup", "/predict", "/webhook")
RESPONSE_HEADERS = {
    # Plotly builds its styles inline and its WebGL code at run time.
    "Content-Security-Policy": "default-src 'none'; script-src 'self' 'unsafe-eval'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; connect-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """With a `secret`, every route but /health needs it. With none, pages open only under a loopback name."""

    def __init__(self, app: ASGIApp, secret: str | None) -> None:
        self._app, self._secret = app, secret

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        n_received = 0

        async def receive_within_limit() -> Message:
            nonlocal n_received
            message = await receive()
            n_received += len(message.get("body", b""))
            if n_received > MAX_BODY_BYTES:
                raise _too_large()
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(RESPONSE_HEADERS)
            await send(message)

        app = self._app
        if scope["type"] == "http" and (fault := self._refusal(scope)):
            app = refusal(Headers(scope=scope).get("accept", ""), fault.status_code, fault.detail, fault.headers)
        await app(scope, receive_within_limit, send_with_headers)

    def _refusal(self, scope: Scope) -> HTTPException | None:
        headers = Headers(scope=scope)
        # Another site may link to a page of ours, and do nothing else. Label Studio sends none of these headers.
        followed_link = scope["method"] == "GET" and headers.get("sec-fetch-dest") == "document"
        if "origin" in headers and scope["method"] != "GET" and not _from_our_page(scope["path"], headers):
            return HTTPException(403, "a browser may write to this backend only from its own pages")
        if headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not followed_link:
            return HTTPException(403, "another site may not use this backend")
        if self._secret is None:
            # A site that points its own name at 127.0.0.1 would otherwise be our origin.
            if scope["path"] not in STUDIO_ROUTES and not is_loopback(_host(headers)):
                return HTTPException(403, "open the dashboard at localhost, or set RSEL_SECRET to use another name")
        elif scope["path"] != "/health" and not admits(headers.get("authorization", ""), self._secret):
            advice = f"log in as {BACKEND_USER}, with RSEL_SECRET or the content of secret.txt under RSEL_DATA_DIR"
            return HTTPException(401, advice, {"WWW-Authenticate": 'Basic realm="rsel", charset="UTF-8"'})
        length = headers.get("content-length", "0")
        return _too_large() if not length.isdecimal() or len(length) > 12 or int(length) > MAX_BODY_BYTES else None


class PageToken:
    """A route that writes depends on this. Only our own pages can read it, and no other site can send its header."""

    def __init__(self) -> None:
        self.value = secrets.token_urlsafe(24)

    def __call__(self, x_rsel_token: Annotated[str, Header()] = "") -> None:
        if not hmac.compare_digest(x_rsel_token.encode(), self.value.encode()):
            raise HTTPException(403, "this needs the header X-Rsel-Token, with the value that GET /token gives")


def admits(authorization: str, secret: str) -> bool:
    scheme, _, credentials = authorization.partition(" ")
    try:
        password = base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return False
    return scheme.lower() == "basic" and hmac.compare_digest(password, secret.encode())


def _from_our_page(path: str, headers: Headers) -> bool:
    """Over plain HTTP a browser names the site only on loopback. Elsewhere it is enough that no other site can send
    JSON without asking first, which we never grant."""
    ours = headers.get("sec-fetch-site", "same-origin") == "same-origin"
    return ours and path.startswith("/projects/") and headers.get("content-type") == "application/json"


def _host(headers: Headers) -> str | None:
    try:
        return URL(f"//{headers.get('host', '')}").hostname
    except ValueError:
        return None


def _too_large() -> HTTPException:
    return HTTPException(413, f"the request is larger than the limit of {MAX_BODY_BYTES // 2**20} MB")
