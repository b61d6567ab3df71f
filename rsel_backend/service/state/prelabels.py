"""Save the last round's pre-labels to disk, for commands to read and for the backend's next start."""

import hashlib
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rsel_backend.core.snapshot import read_snapshot, write_snapshot
from rsel_backend.errors import InputError
from rsel_backend.kinds.kind import Kind
from rsel_backend.labels.answer import Answer, Prelabel
from rsel_backend.labels.reliability import NO_OPINIONS, Opinions
from rsel_backend.studio.project import Project
from rsel_backend.studio.tasks import Task

FORMAT_VERSION = 1
_STATED_CHECKSUM = re.compile(r"/data/local-files/\?d=[0-9a-f]{12}/id-([0-9a-f]{8})/")


class Saved(NamedTuple):
    round: int
    prelabels: dict[int, Prelabel]


def checksum(image: str) -> int:
    """Identify the image at an address. Whatever we store about a task is void once its checksum changes.

    When `rsel up` follows a file to another path, the new address states the checksum that the first one had.
    """
    stated = _STATED_CHECKSUM.match(image)
    return int(stated[1], 16) if stated else zlib.crc32(image.encode(errors="surrogatepass"))


def save_prelabels(folder: Path, project: Project, saved: Saved, images: Mapping[int, str], opinions: Opinions) -> None:
    codes: dict[Answer, int] = {}
    arrays = {
        "tasks": np.array(list(saved.prelabels), np.int64),
        "codes": np.array([codes.setdefault(each.answer, len(codes)) for each in saved.prelabels.values()], np.int32),
        "confidence": np.array([each.confidence for each in saved.prelabels.values()]),
        "images": np.array([checksum(images[task]) for task in saved.prelabels], np.int64),
    }
    _file(folder, project).parent.mkdir(exist_ok=True)
    state: dict[str, object] = {"round": saved.round, "classes": [answer.text for answer in codes]}
    state["opinions"] = {task: {text: float(p) for text, p in own.items()} for task, own in opinions.items()}
    write_snapshot(_file(folder, project), FORMAT_VERSION, state, arrays)


def load_prelabels(folder: Path, project: Project, kind: Kind, tasks: Mapping[int, Task]) -> Saved:
    """Load the pre-labels that still fit their task's image and the label config.

    A missing or damaged file gives no pre-labels. The backend writes it again when it starts.
    """
    try:
        state, arrays = read_snapshot(_file(folder, project), FORMAT_VERSION)
    except (InputError, FileNotFoundError):
        return Saved(0, {})
    answers, listed = [kind.form.answer.from_text(text) for text in state["classes"]], set(kind.classes)
    usable = [not kind.form.no_label(answer) and answer.classes <= listed for answer in answers]
    columns = (arrays[name].tolist() for name in ("tasks", "codes", "confidence", "images"))
    prelabels = {
        task: Prelabel(answers[code], confidence)
        for task, code, confidence, image in zip(*columns, strict=True)
        if usable[code] and task in tasks and checksum(tasks[task].image) == image
    }
    return Saved(state["round"], prelabels)


def load_opinions(folder: Path, project: Project) -> Opinions:
    """Load the last round's opinions of people's labels. A missing, damaged or older file gives none."""
    try:
        state, _ = read_snapshot(_file(folder, project), FORMAT_VERSION)
    except (InputError, FileNotFoundError):
        return NO_OPINIONS
    return {int(task): own for task, own in state.get("opinions", {}).items()}


def _file(folder: Path, project: Project) -> Path:
    return folder / "prelabels" / f"{project.id}-{hashlib.sha256(project.key.encode()).hexdigest()[:12]}.npz"
