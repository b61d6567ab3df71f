"""The contents of `model.json`. Users keep that file, so a new field needs a default."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ValidationError

from rsel_backend.core.intervals import Share
from rsel_backend.errors import InputError

FORMAT_VERSION = 1
GRAPH, DESCRIPTION, CARD = "model.onnx", "model.json", "model-card.md"

Sample = Literal["random", "picks", "unknown"]


def _rounded(share: Share) -> Share:
    return replace(share, value=round(share.value, 4), low=round(share.low, 4), high=round(share.high, 4))


RoundedShare = Annotated[Share, AfterValidator(_rounded)]


class ClassAccuracy(BaseModel):
    label: str
    n_labels: int  # the training images that have this class, not counting pre-labelled ones
    recall: RoundedShare | None
    precision: RoundedShare | None


class Accuracy(BaseModel):
    """It is measured on people's labels that neither the model nor its pre-labels were trained on."""

    sample: Sample
    right: RoundedShare
    answered: RoundedShare  # the share of the images on which it does not abstain
    right_if_answered: RoundedShare | None
    images: list[str]
    recall: RoundedShare | None = None  # of all classes together
    precision: RoundedShare | None = None
    n_settled: int | None = None  # how many of the labels are known to be settled answers


class BaseEncoder(BaseModel):
    name: str
    licence: str | None


class Description(BaseModel):
    format: int = FORMAT_VERSION
    kind: str = "classes"
    classes: list[str]
    thresholds: list[float] | None = None  # the least probability of each class, or None if the likeliest is chosen
    standard: dict[str, float] = {}  # the settings that define a right answer, such as the IoU
    source: str = ""
    trained_on: dict[str, int] = {}  # the number of images, by the origin of their labels
    opset: int | None = None  # of its standard operators, or None if it has some that only ONNX Runtime has
    encoders: list[BaseEncoder] = []
    images_per_second: float | None = None
    n_cores: int | None = None
    accuracy: Accuracy | None = None
    by_class: list[ClassAccuracy] = []
    caveats: list[str] = []


def read_description(folder: Path) -> Description:
    if missing := [name for name in (GRAPH, DESCRIPTION) if not (folder / name).is_file()]:
        raise InputError(f"there is no {folder / missing[0]}: give the folder that `rsel train` wrote, unzipped")
    try:
        found = Description.model_validate_json((folder / DESCRIPTION).read_bytes())
    except ValidationError as error:
        fault = error.errors()[0]
        reason = ": ".join([*map(str, fault["loc"]), fault["msg"]])
        raise InputError(f"{folder / DESCRIPTION} is not as `rsel train` writes it ({reason}): restore it") from None
    if found.format > FORMAT_VERSION:
        raise InputError(f"{folder} was written by a later release: upgrade rsel-backend")
    return found
