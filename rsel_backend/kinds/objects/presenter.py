"""How objects are shown to people."""

from collections.abc import Sequence

from rsel_backend.kinds.objects.claims import ObjectClaims
from rsel_backend.kinds.presenter import Outline, Presenter, Wording
from rsel_backend.labels.objects import Objects

_RIGHT = "An image is right when each box has its match of the same class at IoU {iou:g}, and none is missing or extra."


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


class MaskPresenter(BoxPresenter):
    wording = Wording._make(each.replace("boxes", "masks").replace("box", "mask") for each in BoxPresenter.wording)
    wording = wording._replace(blank="submitted with a mask that has no class, or a click or box that has no mask")
