"""How objects are read from files and written to them."""

from collections.abc import Sequence, Set
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, cast

from rsel_backend.errors import InputError
from rsel_backend.formats.layout import ImageIndex, KnownClasses, LabelFile
from rsel_backend.formats.objects.mask_paths import mask_files
from rsel_backend.formats.objects.placing import OUTLINE_ADVICE
from rsel_backend.formats.objects.reading import read_objects
from rsel_backend.formats.objects.runs import as_rle
from rsel_backend.formats.objects.writing import LAYOUTS, MASK_LAYOUTS
from rsel_backend.formats.tables.table import Table
from rsel_backend.kinds.files import Files
from rsel_backend.labels.boxes import DIGITS, Box, boxed
from rsel_backend.labels.masks import Mask, MaskedObjects
from rsel_backend.labels.objects import Objects
from rsel_backend.labels.shapes import Shape
from rsel_backend.studio.form import Form


class BoxFiles(Files):
    needed_columns = "the columns path and label, as `rsel export` writes them"
    layouts = LAYOUTS
    answer: ClassVar[type[Objects]] = Objects

    def is_header(self, cells: Sequence[str]) -> bool:
        return "label" in cells

    def read_table(self, table: Table) -> list[str]:
        header, texts = [name.casefold() for name in table.header], []
        for number, row in zip(table.numbers, table.rows, strict=True):
            cells = dict(zip(header, row, strict=False))
            unknown = filter(None, cells.get("unknown", "").split(";"))
            try:
                texts.append(cells["label"] and self.answer.of(self._parse(cells["label"]).instances, unknown).text)
            except InputError as error:
                raise InputError(f"line {number}: {error}") from None
        return texts

    def _parse(self, text: str) -> Objects:
        # Masks are tried first, since their pixels would pass for the edges of a box and a score.
        with suppress(ValueError):
            return Objects.of(boxed(each.label, *each.shape.bounds) for each in MaskedObjects.parse(text).instances)
        with suppress(ValueError):
            return Objects.parse(text)
        raise InputError("its label is no list of boxes. Give COCO, YOLO or VOC.")

    def read_layout(
        self, source: Path, index: ImageIndex, *, of_model: bool, known: KnownClasses | None
    ) -> LabelFile | None:
        if source.suffix.lower() == ".csv":
            return None
        return read_objects(self.answer, source, index, of_model=of_model, known=known)

    def columns(self, form: Form, answer: Objects, *, typed: bool) -> dict[str, object]:
        """A table has no place for crowds, so their classes count among those whose objects may be missing."""
        unknown = sorted({*form.unknown_in(answer), *(box.label for box in answer.crowds)})
        label = self.answer(answer.instances).text
        if not typed:
            return {"label": label, "unknown": ";".join(unknown)}
        scores = [{"score": each} for each in answer.scores] or [{}] * len(answer.instances)
        objects = [
            {"label": each.label} | self._fields(each.shape) | score
            for each, score in zip(answer.instances, scores, strict=True)
        ]
        return {"label": label, self.answer.shapes_name: objects, "unknown": unknown}

    def _fields(self, shape: Shape) -> dict[str, object]:
        return dict(Box(*shape.bounds)._asdict())


class MaskFiles(BoxFiles):
    layouts = MASK_LAYOUTS
    answer = MaskedObjects

    def label_images(self, folder: Path, paths: Sequence[str]) -> Set[str]:
        return mask_files(folder, paths)

    def _parse(self, text: str) -> Objects:
        with suppress(ValueError):
            return MaskedObjects.parse(text)
        raise InputError(f"its label is no list of masks. Give COCO, YOLO or PNG masks. {OUTLINE_ADVICE}")

    def _fields(self, shape: Shape) -> dict[str, object]:
        mask = cast(Mask, shape)
        edges = {name: round(edge, DIGITS) for name, edge in zip(Box._fields, mask.bounds, strict=True)}
        return {**edges, "area": mask.n_pixels, "segmentation": as_rle(mask)}
