"""Remedies must work where they are read: a command repeats the user's --data-dir, and a page names no command."""

import re
import shlex
from contextvars import ContextVar
from pathlib import Path

_COMMAND = re.compile(
    r"\brsel (up|serve|connect|disconnect|status|link|doctor|prune|finish|audit|accept|export|import|sample)\b( \d+\b)?"
)
_flag = ""

IN_SETTINGS = "in the extra params, under the project's Settings > Model in Label Studio"
# Set on the threads whose messages the dashboard shows.
on_page: ContextVar[bool] = ContextVar("on_page", default=False)


def remember_data_dir(folder: Path | None) -> Path | None:
    global _flag
    _flag = f" --data-dir {shlex.quote(str(folder.expanduser().absolute()))}" if folder else ""
    return folder


def worded(command: str, page: str = "") -> str:
    """The remedy for someone at a terminal, or the one for someone at the dashboard."""
    return page if on_page.get() else command


def option_remedy(command: str, change: str) -> str:
    """For a project's option, which Label Studio's settings can change too."""
    return worded(command, f"{change} {IN_SETTINGS}")


def completed(text: str) -> str:
    return _COMMAND.sub(lambda found: found[0] + _flag, text) if _flag not in text else text
