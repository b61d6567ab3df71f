"""The public loop for boxes."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rsel_backend.core.checks import as_count, as_labels
from rsel_backend.detection.detections import DetectionResult
from rsel_backend.detection.job import DetectionJob
from rsel_backend.encoders.embedding import embed_images, read_file
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.errors import InputError
from rsel_backend.jobs.folder import folder_jobs
from rsel_backend.jobs.worker import InlineExecutor
from rsel_backend.kinds.objects.estimator import Finder
from rsel_backend.labels.object_scores import USUAL_IOU
from rsel_backend.labels.objects import MAX_BOXES, Box, Objects
from rsel_backend.media.decoding import upright_size


class PixelBox(NamedTuple):
    """In pixels of the upright image."""

    label: str
    left: float
    top: float
    right: float
    bottom: float
    score: float  # the chance that it is right; 1 for a person's


@dataclass(frozen=True)
class BoxPrelabels:
    """One entry for each row. A row with no pre-label has None, and confidence 0."""

    boxes: list[list[PixelBox] | None]  # a labelled row keeps its own
    confidence: np.ndarray  # the chance that none is wrong or missing
    thresholds: dict[str, float]


class BoxCampaign:
    """As `Campaign`, for boxes. It takes image files, since a detector needs their pixels. A row is a place in `paths`.

    A box is (label, left, top, right, bottom), in pixels of the image as its EXIF tag turns it. `classes` lists them
    beforehand, and labels may bring more. `selector` is "joint" or "ipm".
    """

    def __init__(
        self,
        paths: Iterable[str | os.PathLike[str]],
        classes: Iterable[str] = (),
        selector: str = "joint",
        seed: int = 0,
        *,
        progress: bool = True,
    ) -> None:
        if isinstance(classes, str):
            raise InputError(f"classes must be a list, such as [{classes!r}]")
        names, embedded = list(classes), embed_images(paths, progress=progress)
        self._listed, self._progress = as_labels(names, len(names), "classes"), progress
        for path, reason in embedded.failures.items():
            raise InputError(f"cannot read {path}: {reason}. Leave it out: {len(embedded.failures):,} cannot be read.")
        if not embedded.paths:
            raise InputError("paths is empty: give some image files")
        self._files = [Path(path).absolute() for path in embedded.paths]
        self._finder, self._suggested = Finder(embedded.features, selector, seed), dict[int, str]()

    def __len__(self) -> int:
        return len(self._files)

    @property
    def labels(self) -> dict[int, list[PixelBox]]:
        """A copy of the labels given so far, by row."""
        return {row: _in_pixels(each) for row, each in self._finder.drawings.items()}

    def propose(self, k: int, *, queued: Iterable[int] = ()) -> np.ndarray:
        """Return `k` distinct unlabelled rows, best first, or all that are left. Those `queued` count as chosen."""
        self._survey(as_count(k, "k"))
        picks = self._finder.propose(k, queued=queued)
        self._finder.n_rounds += 1
        return picks

    def label(self, rows: Iterable[int], boxes: Iterable[Iterable[Sequence]]) -> None:
        """Record all of each row's boxes. With none, it has no objects."""
        self._finder.drawings |= {row: replace(each, scores=()) for row, each in self._drawings(rows, boxes).items()}

    def suggest(self, rows: Iterable[int], boxes: Iterable[Iterable[Sequence]]) -> None:
        """Give another model's boxes as candidates, each with its score as a sixth entry if it has one."""
        self._suggested |= {row: each.text for row, each in self._drawings(rows, boxes).items()}

    def unlabel(self, rows: Iterable[int]) -> None:
        """Take back labels and skips."""
        self._finder.unlabel(rows)

    def skip(self, rows: Iterable[int]) -> None:
        """Never propose these rows. They are still pre-labelled."""
        self._finder.skip(rows)

    def prelabel(self) -> BoxPrelabels:
        """Draw every row's boxes. After new labels, this or `propose` first trains a detector, for a minute or two."""
        skills = self._survey(None).class_scores
        result = BoxPrelabels([None] * len(self), np.zeros(len(self)), {})
        for row, (drawing, confidence) in self._finder.guesses().items():
            result.boxes[row], result.confidence[row] = _in_pixels(drawing), confidence
        result.thresholds.update({name: each.threshold for name, each in skills.items() if each.threshold})
        return result

    def _survey(self, n_picks: int | None) -> DetectionResult:
        finder = self._finder
        finder.classes = [*{*self._listed, *(name for each in finder.drawings.values() for name in each.labels)}]
        with folder_jobs(MediaSettings(), InlineExecutor(), self._files) as folder:
            subject = folder.subject(
                scope=os.path.commonpath(self._files),
                confidence={},
                labels=folder.by_content(finder.labels),
                words=dict.fromkeys(finder.classes),
                standard={"iou": USUAL_IOU},
                suggested=folder.by_content(self._suggested),
                n_picks=n_picks,
            )
            surveyed = folder.run(DetectionJob, subject, shown=self._progress)[0]
        assert isinstance(surveyed, DetectionResult)
        finder.see(surveyed, folder.contents)
        return surveyed

    def _drawings(self, rows: Iterable[int], boxes: Iterable[Iterable[Sequence]]) -> dict[int, Objects]:
        numbers, listed = self._finder.rows.checked(rows).tolist(), list(boxes)
        if len(listed) != len(numbers):
            raise InputError(f"boxes has {len(listed)} entries for {len(numbers)} rows: give a list of boxes for each")
        return {row: self._drawing(row, own) for row, own in zip(numbers, listed, strict=True)}

    def _drawing(self, row: int, given: Iterable[Sequence]) -> Objects:
        width, height, _ = upright_size(read_file(self._files[row]))
        try:
            boxes = [_scored_box(each, width, height) for each in given]
        except (TypeError, ValueError, LookupError) as error:
            raise InputError(
                f"row {row} needs a list of (label, left, top, right, bottom), in {width} x {height} pixels: {error}"
            ) from None
        if len(boxes) > MAX_BOXES:
            raise InputError(f"row {row} has {len(boxes):,} boxes, and the limit is {MAX_BOXES:,}")
        return replace(Objects.scored(boxes), size=(width, height))


def _scored_box(given: Sequence, width: int, height: int) -> tuple[Box, float]:
    if isinstance(given, str) or len(given) not in (5, 6):
        raise ValueError(f"it has {given!r} in place of a box")
    label, left, top, right, bottom, score = given if len(given) == 6 else (*given, 1)
    box = Box.within(as_labels([label], 1, "label")[0], left / width, top / height, right / width, bottom / height)
    if box is None:
        raise ValueError(f"{given!r} has no area within the image")
    if max(right, bottom) <= 1:
        raise ValueError(f"{given!r} looks like shares of the image")
    if not 0 <= score <= 1:
        raise ValueError(f"the score of {given!r} is not from 0 to 1")
    return box, score


def _in_pixels(drawing: Objects) -> list[PixelBox]:
    scale, scores = np.tile(drawing.size or (1, 1), 2), drawing.scores or [1.0] * len(drawing.boxes)
    columns = drawing.labels, *(drawing.rects * scale).round(2).T.tolist(), scores
    return list(map(PixelBox._make, zip(*columns, strict=True)))
