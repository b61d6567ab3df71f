"""Fit advice to where it is read: a command repeats the user's --data-dir, and a page names no command."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_COMMAND = re.compile(
    r"\brsel (up|serve|connect|disconnect|status|link|team|doctor|prune|finish|audit|accept|export|import|sample"
    r"|releases|diff)\b( \d+\b)?"
)
_flag = ""

IN_SETTINGS = "in the extra params, under the project's Settings > Model in Label Studio"
# This is set on the threads whose messages the dashboard shows.
on_page: ContextVar[bool] = ContextVar("on_page", default=False)


def remember_data_dir(folder: Path | None) -> Path | None:
    global _flag
    _flag = f" --data-dir {shlex.quote(str(folder.expanduser().absolute()))}" if folder else ""
    return folder


def worded(command: str, page: str = "") -> str:
    """Return `command` for a reader at a terminal, and `page` for a reader of the dashboard."""
    return page if on_page.get() else command


@contextmanager
def as_on_page() -> Iterator[None]:
    """Word the block's messages so that they name no command."""
    token = on_page.set(True)
    try:
        yield
    finally:
        on_page.reset(token)


def option_remedy(command: str, change: str) -> str:
    """Say how to change a project's option: by `command`, or in Label Studio's settings."""
    return worded(command, f"{change} {IN_SETTINGS}")


def completed(text: str) -> str:
    """Add the user's --data-dir to each `rsel` command that the text suggests."""
    return _COMMAND.sub(lambda found: found[0] + _flag, text) if _flag not in text else text
