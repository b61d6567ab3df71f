"""How the routes reply. An error is a page for a person who has opened an address, and JSON for a program."""

from collections.abc import Mapping
from html import escape
from typing import Any

from fastapi.responses import HTMLResponse, JSONResponse, Response

from rsel_backend.hints import completed

Json = dict[str, Any]  # for a reply that is built in one place, and read only by the pages' scripts

_PAGE = (
    '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    '<title>rsel</title><body style="font: 16px system-ui; margin: 3em"><p role="alert">{}</p>'
    "{}</html>"
)


def refusal(accept: str, status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    """Return the error in the format that the request's Accept header asks for."""
    if "text/html" not in accept:
        return JSONResponse({"detail": completed(detail)}, status, headers)
    words = "There is no such page." if detail == "Not Found" or status == 422 else completed(detail)
    return HTMLResponse(
        _PAGE.format(escape(words[:1].upper() + words[1:]), '<a href="/">All projects</a>'), status, headers
    )


def login_page(path: str, advice: str) -> Response:
    """Stands in for the page at `path`. If the address has a link's token, its script logs in and loads that page."""
    script = f'<script type="module" src="{"../" * (path.count("/") - 1)}static/login.js"></script>'
    return HTMLResponse(_PAGE.format(escape(completed(advice)), script), 401)
