"""Boxes, for the commands that need no Label Studio."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from rsel_backend.core.campaign import Selector
from rsel_backend.detection.detections import DetectionResult
from rsel_backend.detection.job import DetectionJob
from rsel_backend.errors import InputError
from rsel_backend.formats.layout import Album, Given, KnownClasses
from rsel_backend.formats.objects.reading import read_boxes
from rsel_backend.formats.objects.writing import LAYOUTS
from rsel_backend.jobs.job import JobResult, JobType
from rsel_backend.jobs.objective import ClassObjective, Objective
from rsel_backend.kinds.objects.estimator import Finder
from rsel_backend.kinds.objects.trainer import BoxTrainer
from rsel_backend.kinds.offline import Drawn, Picker, Pupil, Table
from rsel_backend.kinds.trainer import Trainer
from rsel_backend.labels.object_scores import tally
from rsel_backend.labels.objects import Objects
from rsel_backend.studio.config_writing import new_boxes_config


class OfflineBoxes:
    name, least_classes, columns = "boxes", 1, "the columns path and label, as `rsel export` writes them"
    noun, takes_several = "class", True
    measure, score = "F1 of the boxes, at IoU 0.5", "F1"
    blank_until = "a detector has learnt from the first labels"
    no_folders: str | None = "an image can have many boxes, so it fits in no class folder"
    study: JobType = DetectionJob
    trainer: Trainer = BoxTrainer()

    @property
    def drawn(self) -> Drawn | None:
        return _Drawn()

    def config(self, classes: list[str]) -> str:
        return new_boxes_config(classes)

    def takes(self, header: Sequence[str]) -> bool:
        return "label" in header

    def labels(self, table: Table) -> list[str]:
        header, texts = [name.casefold() for name in table.header], []
        for number, row in zip(table.numbers, table.rows, strict=True):
            cells = dict(zip(header, row, strict=False))
            try:
                drawing = Objects.from_text(cells["label"]) if cells["label"] else None
            except ValueError:
                raise InputError(f"line {number}: its label is no list of boxes. Give COCO, YOLO or VOC.") from None
            texts.append(
                Objects.of(drawing.boxes, filter(None, cells.get("unknown", "").split(";"))).text if drawing else ""
            )
        return texts

    def join(self, earlier: str, later: str) -> str | None:
        return earlier if earlier == later else None

    def label_of(self, name: str) -> str:
        raise InputError("a folder's name gives no boxes: give --labels")

    def classes_in(self, label: str) -> Collection[str]:
        return sorted(set(Objects.from_text(label).labels))

    def teaching(self, classes: Sequence[str]) -> Objective:
        return ClassObjective()  # which a survey does not ask for

    def campaign(
        self,
        features: np.ndarray,
        selector: Selector = "joint",
        seed: int = 0,
        classes: Sequence[str] = (),
        sizes: Mapping[int, int] = {},
    ) -> Pupil:
        finder = Finder(features, selector, seed)
        finder.classes = classes
        return finder

    def seen(self, campaign: Pupil, studied: JobResult, contents: Mapping[int, bytes]) -> Picker:
        assert isinstance(campaign, Finder) and isinstance(studied, DetectionResult)
        campaign.see(studied, contents)
        return campaign

    def suspects(self, features: np.ndarray, labels: Mapping[int, str]) -> None:
        return None


class _Drawn:
    layout, standard = LAYOUTS["coco"], ("iou",)

    def read(self, source: Path, album: Album, *, of_model: bool, known: KnownClasses | None = None) -> Given:
        return read_boxes(source, album, of_model=of_model, known=known)

    def answer(self, label: str) -> Objects:
        return Objects.from_text(label)

    def caption(self, label: str) -> str:
        return Objects.from_text(label).caption

    def overlap(self, guess: str | None, truth: str) -> tuple[int, int]:
        found = tally(Objects.from_text(guess or "[]"), Objects.from_text(truth))
        return found.n_right, found.n_drawn + found.n_true
