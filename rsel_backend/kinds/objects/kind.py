"""The kinds whose answer lists an image's objects."""

from collections.abc import Mapping
from typing import ClassVar

from rsel_backend.kinds.kind import Kind, Use
from rsel_backend.kinds.objects.files import BoxFiles, MaskFiles
from rsel_backend.kinds.objects.form import BoxForm
from rsel_backend.kinds.objects.learner import BoxLearner, MaskLearner
from rsel_backend.kinds.objects.mask_form import MaskForm
from rsel_backend.kinds.objects.presenter import BoxPresenter, MaskPresenter
from rsel_backend.labels.answer import Standard
from rsel_backend.labels.objects import USUAL_IOU, Objects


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


class Masks(Kind[Objects]):
    name = "masks"
    form_type = MaskForm
    learner_type = MaskLearner
    files = MaskFiles()
    presenter = MaskPresenter()
    default_standard: ClassVar[Standard] = {"iou": USUAL_IOU}
    refusals: ClassVar[Mapping[Use, str]] = {
        Use.CLASS_FOLDERS: "an image can have many masks, so it fits in no class folder: give --format coco or yolo",
        Use.SEARCH: "a project of masks does not run the image-text model",
    }
