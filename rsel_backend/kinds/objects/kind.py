"""The kind for boxes, with its files and its presenter."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from rsel_backend.errors import InputError
from rsel_backend.formats.layout import ImageIndex, KnownClasses, LabelFile
from rsel_backend.formats.objects.reading import read_boxes
from rsel_backend.formats.objects.writing import LAYOUTS
from rsel_backend.formats.tables.table import Table
from rsel_backend.kinds.files import Files
from rsel_backend.kinds.kind import Kind, Use
from rsel_backend.kinds.objects.claims import ObjectClaims
from rsel_backend.kinds.objects.form import BoxForm
from rsel_backend.kinds.objects.learner import BoxLearner
from rsel_backend.kinds.presenter import Outline, Presenter, Wording
from rsel_backend.labels.answer import Standard
from rsel_backend.labels.boxes import Box
from rsel_backend.labels.objects import USUAL_IOU, Objects
from rsel_backend.studio.form import Form

_RIGHT = "An image is right when each box has its match of the same class at IoU {iou:g}, and none is missing or extra."


class BoxFiles(Files):
    needed_columns = "the columns path and label, as `rsel export` writes them"
    layouts = LAYOUTS

    def is_header(self, cells: Sequence[str]) -> bool:
        return "label" in cells

    def read_table(self, table: Table) -> list[str]:
        header, texts = [name.casefold() for name in table.header], []
        for number, row in zip(table.numbers, table.rows, strict=True):
            cells = dict(zip(header, row, strict=False))
            unknown = filter(None, cells.get("unknown", "").split(";"))
            try:
                texts.append(cells["label"] and Objects.of(Objects.parse(cells["label"]).instances, unknown).text)
            except ValueError:
                raise InputError(f"line {number}: its label is no list of boxes. Give COCO, YOLO or VOC.") from None
        return texts

    def read_layout(
        self, source: Path, index: ImageIndex, *, of_model: bool, known: KnownClasses | None
    ) -> LabelFile | None:
        return None if source.suffix.lower() == ".csv" else read_boxes(source, index, of_model=of_model, known=known)

    def columns(self, form: Form, answer: Objects, *, typed: bool) -> dict[str, object]:
        """A table has no place for crowds, so their classes count among those whose boxes may be missing."""
        unknown = sorted({*form.unknown_in(answer), *(box.label for box in answer.crowds)})
        label = Objects(answer.instances).text
        if not typed:
            return {"label": label, "unknown": ";".join(unknown)}
        scores = [{"score": each} for each in answer.scores] or [{}] * len(answer.instances)
        boxes = [
            {"label": each.label} | Box(*each.shape.bounds)._asdict() | score
            for each, score in zip(answer.instances, scores, strict=True)
        ]
        return {"label": label, "boxes": boxes, "unknown": unknown}


class BoxPresenter(Presenter):
    claims = ObjectClaims
    wording = Wording(
        right=_RIGHT,
        f1="An image scores the F1 of its boxes at IoU {iou:g}, and 1 if it is rightly empty.",
        together=_RIGHT,
        each="That is for each class on its own: all of its boxes in an image have their match at IoU {iou:g}.",
        in_each="about each class",
        blank="submitted with a box that has no class",
        blank_until="a detector has learnt from the first labels",
        measure="F1 of the boxes, at IoU 0.5",
        score="F1",
        job_failed="No new boxes are being drawn",
        skills=(
            "Precision and recall are of single boxes, in labelled images that were held out from training. Right on "
            "picks is the share with all of a class's boxes right, of the recent picks that had it or were given it."
        ),
        novel="Regions that stand out, and are like no labelled box. One may be a missing class, or background.",
    )

    def outlines(self, answer: Objects) -> Sequence[Outline]:
        return [Outline(label, shape.outline) for label, shape in answer.instances]


class Boxes(Kind[Objects]):
    name = "boxes"
    form_type = BoxForm
    learner_type = BoxLearner
    files = BoxFiles()
    presenter = BoxPresenter()
    default_standard: ClassVar[Standard] = {"iou": USUAL_IOU}
    refusals: ClassVar[Mapping[Use, str]] = {
        Use.CLASS_FOLDERS: "an image can have many boxes, so it fits in no class folder: give --format coco or yolo",
        Use.SEARCH: "a project of boxes does not run the image-text model",
    }
