"""Flags that several commands share."""

from collections.abc import Container
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from rsel_backend.formats.trust import Trust
from rsel_backend.hints import remember_data_dir


class SelectorChoice(StrEnum):
    joint = "joint"
    paper = "paper"
    ipm = "ipm"


class SubsetSelector(StrEnum):
    joint = "joint"
    ipm = "ipm"


ImportAs = Annotated[
    Trust | None,
    typer.Option(
        "--as",
        help="Trusted labels count as people's. Suggestions are pre-labels, to be checked. Predictions are your own "
        "model's, and join ours as far as held-out labels show that they help.",
    ),
]
GoalAccuracy = Annotated[float | None, typer.Option(help="Also start a plan for this, as `rsel finish` does.")]
DataDir = Annotated[
    Path | None,
    typer.Option(help="Where state and features are kept. [default: RSEL_DATA_DIR]", callback=remember_data_dir),
]
EncoderName = Annotated[
    str | None,
    typer.Option(
        "--encoder", help="fast, balanced, accurate, a hub id or a folder. [default: RSEL_ENCODER, or balanced]"
    ),
]
RayAddress = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Embed on this Ray cluster. [default: RSEL_RAY_ADDRESS]"),
]
ControlName = Annotated[str | None, typer.Option(help="Serve only this control, or these: NAME,NAME.")]
KINDS, KINDS_HELP = (
    "classes|tags|boxes|masks",
    "One class for each image, any number of tags, or a box or a mask for each object.",
)
OptionalKind = Annotated[str | None, typer.Option(metavar=KINDS, help=f"{KINDS_HELP} [default: classes]")]
KindName = Annotated[str, typer.Option(metavar=KINDS, help=KINDS_HELP)]
ProjectId = Annotated[int, typer.Argument(min=1, help="The number after /projects/ in the project's address.")]
BatchSize = Annotated[int | None, typer.Option(help="Picks in a batch. [default: RSEL_BATCH_SIZE, or 20]")]
SelectorFlag = Annotated[SelectorChoice | None, typer.Option("--selector", help="How to pick. [default: joint]")]
Images = Annotated[
    Path, typer.Argument(metavar="FOLDER_OR_NPZ", help="Images, or the archive that `rsel embed` wrote.")
]
LabelledImages = Annotated[
    Path, typer.Argument(metavar="FOLDER_OR_NPZ", help="A folder for each class, or an archive of features and labels.")
]
LabelsFile = Annotated[
    Path | None,
    typer.Option(
        exists=True,
        help="A CSV of path, label and perhaps annotator, class folders, or Label Studio's JSON. "
        "For boxes: COCO, YOLO, VOC, CVAT or labelme. For masks: COCO, YOLO, CVAT, labelme or a folder of PNG files.",
    ),
]
Candidates = Annotated[
    Path | None,
    typer.Option(exists=True, help="Another model's boxes or masks, as COCO or YOLO. They are never changed."),
]
Classes = Annotated[
    str | None, typer.Option(help="The classes, as in cat,dog,bird. Their names count beside any labels.")
]
Descriptions = Annotated[
    list[str] | None,
    typer.Option("--describe", metavar="CLASS=TEXT", help="What a class looks like. Give one for each."),
]
Tune = Annotated[
    bool | None,
    typer.Option(help="Tune the encoder on the labels. [default: if held-out labels show that it helps]"),
]
MergeCopies = Annotated[
    bool | None,
    typer.Option(help="Count near-copies as one image. [default: RSEL_MERGE_COPIES, or yes]"),
]
EachClass = Annotated[
    bool, typer.Option("--each-class", "--each-tag", help="Ask for the promise in each class, or about each tag.")
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
Budget = Annotated[int | None, typer.Option(help="Stop picking after this many more labels.")]


def given_options(flags: NamedTuple, names: Container[str]) -> dict[str, object]:
    """Return those of the named flags that the user gave, as plain values."""
    given = {name: value for name, value in flags._asdict().items() if name in names and value is not None}
    return {name: value.value if isinstance(value, StrEnum) else value for name, value in given.items()}
