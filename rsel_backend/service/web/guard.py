"""Authenticate requests, refuse those from other sites, and limit their size."""

import base64
import hmac
import secrets
from typing import Annotated

from fastapi import Depends, Header, HTTPException, Request
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rsel_backend.service.links import OWNER, Links
from rsel_backend.service.web.responses import login_page, refusal
from rsel_backend.studio.backend import BACKEND_USER

# Retrieve Predictions sends whole tasks, and a task can hold its image.
MAX_BODY_BYTES = 64 * 2**20
OPEN_ROUTES = ("/health", "/login", "/static/login.js")
STUDIO_ROUTES = ("/setup", "/predict", "/webhook")
HOW_TO_LOG_IN = (
    "Open the link that `rsel up` printed, or run `rsel link` to print it again. "
    "If someone else runs this backend, ask them for your personal link."
)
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
    """Admits a request that has a login link's cookie or the secret, and records which in the request's state.

    With `local`, Label Studio's routes need neither. They only wake the worker, and /predict then abstains.
    """

    def __init__(self, app: ASGIApp, secret: str, links: Links, local: bool) -> None:
        self._app, self._secret, self._links = app, secret, links
        self._open = OPEN_ROUTES + STUDIO_ROUTES if local else OPEN_ROUTES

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
        if scope["type"] == "http":
            request = Request(scope)
            if fault := self._refusal(scope):
                app = refusal(request.headers.get("accept", ""), fault.status_code, fault.detail, fault.headers)
            elif not self._identify(request) and scope["path"] not in self._open:
                app = _ask_to_log_in(request)
        await app(scope, receive_within_limit, send_with_headers)

    def _identify(self, request: Request) -> bool:
        cookie = request.cookies and request.cookies.get(self._links.cookie_name(request.headers.get("host", "")))
        request.state.holder = self._links.holder(cookie) if cookie else None
        request.state.admitted = request.state.holder is not None or admits(
            request.headers.get("authorization", ""), self._secret
        )
        return request.state.admitted

    def _refusal(self, scope: Scope) -> HTTPException | None:
        headers = Headers(scope=scope)
        # Another site may link to a page of ours, and do nothing else. Label Studio sends none of these headers.
        followed_link = scope["method"] == "GET" and headers.get("sec-fetch-dest") == "document"
        if "origin" in headers and scope["method"] != "GET" and not _from_our_page(scope["path"], headers):
            return HTTPException(403, "a browser may write to this backend only from its own pages")
        if headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not followed_link:
            return HTTPException(403, "another site may not use this backend")
        length = headers.get("content-length", "0")
        return _too_large() if not length.isdecimal() or len(length) > 12 or int(length) > MAX_BODY_BYTES else None


class PageToken:
    """The CSRF token that every route of the pages requires unless it only reads. No other site can read it."""

    def __init__(self) -> None:
        self.value = secrets.token_urlsafe(24)

    async def __call__(self, request: Request, x_rsel_token: Annotated[str, Header()] = "") -> None:
        if request.method != "GET" and not hmac.compare_digest(x_rsel_token.encode(), self.value.encode()):
            raise HTTPException(403, "this needs the header X-Rsel-Token, with the value that GET /token gives")


def _link_holder(request: Request) -> str:
    if request.state.holder is None:
        raise HTTPException(403, f"This needs a link, because the secret does not say who you are. {HOW_TO_LOG_IN}")
    return request.state.holder


# A route that acts in someone's name takes this. The secret is not enough, since a project's members can read it.
LinkHolder = Annotated[str, Depends(_link_holder)]


def _owner(holder: LinkHolder) -> str:
    if holder != OWNER:
        raise HTTPException(403, "Only the owner's link can do that. `rsel link` prints it.")
    return holder


# A route that changes who is on the team, or whose votes count, takes this.
OwnerLink = Annotated[str, Depends(_owner)]


def _ask_to_log_in(request: Request) -> ASGIApp:
    accept, advice = request.headers.get("accept", ""), f"You are not logged in. {HOW_TO_LOG_IN}"
    if "text/html" in accept:
        return login_page(request.scope["path"], advice)
    if "accept-language" in request.headers:  # A browser would answer a challenge by showing a password box.
        return refusal(accept, 401, advice)
    advice = f"log in as {BACKEND_USER}, with RSEL_SECRET or the content of secret.txt under RSEL_DATA_DIR"
    return refusal(accept, 401, advice, {"WWW-Authenticate": 'Basic realm="rsel", charset="UTF-8"'})


def admits(authorization: str, secret: str) -> bool:
    scheme, _, credentials = authorization.partition(" ")
    try:
        password = base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return False
    return scheme.lower() == "basic" and hmac.compare_digest(password, secret.encode())


def _from_our_page(path: str, headers: Headers) -> bool:
    """Over plain HTTP, browsers send Sec-Fetch-Site only to loopback addresses. Elsewhere we rely on the content type:
    another site cannot send JSON without a CORS preflight, which we never grant."""
    ours = headers.get("sec-fetch-site", "same-origin") == "same-origin"
    return ours and path not in STUDIO_ROUTES and headers.get("content-type") == "application/json"


def _too_large() -> HTTPException:
    return HTTPException(413, f"the request is larger than the limit of {MAX_BODY_BYTES // 2**20} MB")
