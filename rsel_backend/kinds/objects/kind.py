"""The kind for boxes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from rsel_backend.detection.job import DetectionJob
from rsel_backend.encoders.units import WHOLE_IMAGE, Units
from rsel_backend.errors import InputError
from rsel_backend.formats.layout import Layout
from rsel_backend.formats.objects.writing import LAYOUTS
from rsel_backend.jobs.job import JobType
from rsel_backend.jobs.objective import ClassObjective, Objective
from rsel_backend.kinds.claims import Claims
from rsel_backend.kinds.kind import Learner, Method, Outline, Use, Wording, unknown_once_renamed
from rsel_backend.kinds.objects.claims import BoxClaims
from rsel_backend.kinds.objects.form import BoxForm
from rsel_backend.kinds.objects.learner import BoxLearner
from rsel_backend.labels.object_scores import USUAL_IOU, faults
from rsel_backend.labels.objects import Objects
from rsel_backend.studio.label_config import Markup

REFUSALS = {
    Use.CLASS_FOLDERS: "an image can have many boxes, so it fits in no class folder: give --format coco or yolo",
    Use.SEARCH: "a project of boxes does not run the image-text model",
    Use.SHARING: "in a copy that is cropped or shifted, the boxes lie elsewhere",
}
_RIGHT = "An image is right when each box has its match of the same class at IoU {iou:g}, and none is missing or extra."


@dataclass(frozen=True)
class Boxes(BoxForm):
    name: ClassVar[str] = "boxes"
    control_tags: ClassVar[tuple[str, ...]] = ("RectangleLabels", "Labels")
    units: ClassVar[Units] = WHOLE_IMAGE
    refusals: ClassVar[Mapping[Use, str]] = REFUSALS
    layouts: ClassVar[Mapping[str, Layout]] = LAYOUTS
    needs_job: ClassVar[bool] = True
    wording: ClassVar[Wording] = Wording(
        right=_RIGHT,
        together=_RIGHT,
        each="That is for each class on its own: all of its boxes in an image have their match at IoU {iou:g}.",
        in_each="about each class",
        blank="submitted with a box that has no class",
        unstudied="No new boxes are being drawn",
        skills=(
            "Precision and recall are of single boxes, in labelled images that were held out from training. Right on "
            "picks is the share with all of a class's boxes right, of the recent picks that had it or were given it."
        ),
        novel="Regions that stand out, and are like no labelled box. One may be a missing class, or background.",
    )

    iou: float = USUAL_IOU

    @classmethod
    def serving(cls, markup: Markup) -> Self:
        shapes = [tag.get("name", "") for tag in markup.beside if tag.tag.lower() == "rectangle"]
        if markup.type == "labels" and not shapes:
            raise InputError("is not supported, since it names regions that are no boxes: add a <Rectangle> tag")
        if markup.control.get("choice") == "multiple":
            raise InputError('allows several classes for a box, which is not supported: set choice="single"')
        control = markup.read()
        shape = replace(control, name=shapes[0], type="rectangle", choices=()) if markup.type == "labels" else None
        return cls(control, shape)

    @property
    def aspects(self) -> Sequence[str]:
        return self.classes

    @property
    def claims(self) -> Claims:
        return BoxClaims(self.classes)

    @property
    def study(self) -> JobType:
        return DetectionJob

    @property
    def teaching(self) -> Objective:
        return ClassObjective()  # which a survey does not ask for

    @property
    def words(self) -> Mapping[str, str | None]:
        return dict.fromkeys(self.classes)

    def classes_in(self, answer: Objects) -> set[str]:
        return set(answer.labels)

    def unknown_in(self, answer: Objects) -> Collection[str]:
        return answer.unknown & self._listed

    def renamed(self, answer: Objects, names: Mapping[str, str]) -> Objects:
        crowds = sorted({box._replace(label=names.get(box.label, box.label)) for box in answer.crowds})
        answer = replace(answer, crowds=tuple(crowds), unknown=unknown_once_renamed(answer.unknown, names))
        if names.keys().isdisjoint(answer.labels):
            return answer
        boxes = [box._replace(label=names.get(box.label, box.label)) for box in answer.boxes]
        new = Objects.scored(zip(boxes, answer.scores, strict=True)) if answer.scores else Objects.of(boxes)
        return replace(answer, boxes=new.boxes, scores=new.scores)

    def agrees(self, prelabel: Objects, answer: Objects) -> bool:
        return not self.faults(prelabel, answer)

    def faults(self, prelabel: Objects, answer: Objects) -> Collection[str]:
        return faults(prelabel, answer, prelabel.iou or self.iou)

    def caption(self, answer: Objects) -> str:
        return answer.caption

    def columns(self, answer: Objects, *, typed: bool) -> dict[str, object]:
        """A table has no place for crowds, so their classes count among those whose boxes may be missing."""
        unknown = sorted({*self.unknown_in(answer), *(box.label for box in answer.crowds)})
        label = Objects(answer.boxes).text
        if not typed:
            return {"label": label, "unknown": ";".join(unknown)}
        scores = [{"score": each} for each in answer.scores] or [{}] * len(answer.boxes)
        boxes = [box._asdict() | score for box, score in zip(answer.boxes, scores, strict=True)]
        return {"label": label, "boxes": boxes, "unknown": unknown}

    def outlines(self, answer: Objects) -> Sequence[Outline]:
        return [Outline(box.label, box.rect) for box in answer.boxes]

    def pledged(self, answer: Objects) -> Objects:
        return replace(answer, iou=self.iou)

    def standard(self, pledged: Objects | None = None) -> Mapping[str, float]:
        return {"iou": (pledged.iou if pledged else None) or self.iou}

    def worded(self, pledged: Objects | None = None) -> Wording:
        return Wording._make(each.format_map(self.standard(pledged)) for each in self.wording)

    def class_called(self, value: str) -> str:
        return value

    def learner(self, method: Method, earlier: Learner | None = None) -> Learner:
        return BoxLearner(self, method, earlier)
