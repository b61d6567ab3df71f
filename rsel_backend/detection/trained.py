"""A pool's newest detector as it is stored, and when it is worth training another."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel

from rsel_backend.core.boxes.calibration import Calibration
from rsel_backend.detection.postprocessing import Postprocessor
from rsel_backend.files import write_bytes
from rsel_backend.labels.objects import Objects

# Training takes minutes, and gains little from a few more labels. So once a detector has had this many, it serves
# until the labels or the verdicts have grown by this share.
LEAST_TO_KEEP, GROWTH = 40, 0.25

Answers = Mapping[bytes, Objects]


class TrainedDetector(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    """It can be trained again, so a damaged file is ignored. Images are named by their content, in hex."""

    setting: str = ""  # the classes and the encoder that it was trained for
    labels: dict[str, str] = {}  # those that it was given
    verdicts: dict[str, str] = {}
    weights: bytes = b""
    held_out: dict[str, int | None] = {}  # for each training image, the head that held it out
    judged: str = ""  # the key of the calibration, which the next fields hold
    classes: list[str] = []
    calibration: list[list] = []
    their_edges: bool = True
    recalls: list[list[float]] = []
    with_pretrained: bool = False
    sharpened: list[int] = []  # the classes whose masks the promptable model draws again

    @classmethod
    def read(cls, file: Path) -> Self:
        try:
            return cls.model_validate_json(file.read_bytes())
        except (OSError, ValueError):
            return cls()

    def write(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        write_bytes(file, self.model_dump_json().encode())

    @property
    def postprocessor(self) -> Postprocessor:
        calibration, recalls = Calibration(*map(np.array, self.calibration)), np.array(self.recalls)
        return Postprocessor(self.classes, bool(self.weights), calibration, self.their_edges, recalls)

    def calibrated(self, judged: str, postprocessor: Postprocessor, *, with_pretrained: bool) -> Self:
        fields = {
            "classes": list(postprocessor.classes),
            "calibration": [each.tolist() for each in postprocessor.calibration],
            "their_edges": postprocessor.their_edges,
            "recalls": postprocessor.recalls.tolist(),
        }
        return self.model_copy(update=fields | {"judged": judged, "with_pretrained": with_pretrained})

    def serves(self, setting: str, labels: Answers, verdicts: Answers, *, exactly: bool) -> bool:
        """Whether it may stand for one trained on these. It never does once something that it learnt is corrected."""
        if setting != self.setting:
            return False
        if (texts(labels), texts(verdicts)) == (self.labels, self.verdicts):
            return True
        if exactly or len(self.labels) < LEAST_TO_KEEP:
            return False
        answer = type(next(iter(labels.values()), Objects()))
        taught, judged = _parsed(self.labels, answer), _parsed(self.verdicts, answer)
        judged = {content: each for content, each in judged.items() if content not in labels}
        return (
            len(labels) < (1 + GROWTH) * len(taught)
            and _n_boxes(verdicts) <= (1 + GROWTH) * _n_boxes(judged)
            and all(content in labels and _is_same(each, labels[content]) for content, each in taught.items())
            and all(set(each.instances) <= set(verdicts.get(at, Objects()).instances) for at, each in judged.items())
        )


def texts(answers: Answers) -> dict[str, str]:
    return {content.hex(): answers[content].text for content in sorted(answers)}


def _parsed(stored: Mapping[str, str], answer: type[Objects]) -> dict[bytes, Objects]:
    return {bytes.fromhex(content): answer.from_text(text) for content, text in stored.items()}


def _is_same(earlier: Objects, now: Objects) -> bool:
    """A second look moves the merged edges a little, which is no correction."""
    return earlier.agrees(now) and (earlier.unknown, earlier.crowds) == (now.unknown, now.crowds)


def _n_boxes(answers: Answers) -> int:
    return sum(len(each.instances) for each in answers.values())
