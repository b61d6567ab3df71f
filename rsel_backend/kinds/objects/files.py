"""How objects are read from files and written to them."""

from collections.abc import Sequence
from pathlib import Path

from rsel_backend.errors import InputError
from rsel_backend.formats.layout import ImageIndex, KnownClasses, LabelFile
from rsel_backend.formats.objects.reading import read_boxes
from rsel_backend.formats.objects.writing import LAYOUTS
from rsel_backend.formats.tables.table import Table
from rsel_backend.kinds.files import Files
from rsel_backend.labels.boxes import Box
from rsel_backend.labels.objects import Objects
from rsel_backend.studio.form import Form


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
