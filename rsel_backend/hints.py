"""The commands that we suggest must work as they are pasted, so they repeat the user's --data-dir."""

import re
import shlex
from pathlib import Path

_COMMAND = re.compile(
    r"\brsel (up|serve|connect|disconnect|status|link|doctor|prune|finish|audit|accept|export|import|sample)\b( \d+\b)?"
)
_flag = ""


def remember_data_dir(folder: Path | None) -> Path | None:
    global _flag
    _flag = f" --data-dir {shlex.quote(str(folder.expanduser().absolute()))}" if folder else ""
    return folder


def completed(text: str) -> str:
    return _COMMAND.sub(lambda found: found[0] + _flag, text) if _flag not in text else text
