"""The flags and help texts of the commands that work on files, with no Label Studio needed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from rsel_backend.cli.options import (
    Candidates,
    Classes,
    DataDir,
    Descriptions,
    EncoderName,
    Images,
    KindName,
    LabelledImages,
    LabelsFile,
    MergeCopies,
    OptionalKind,
    RayAddress,
    SelectorChoice,
    SubsetSelector,
    Tune,
)

LEAST_SEGMENT_SECONDS = 0.04  # This is one frame at 25 frames a second.


class TrainFlags(NamedTuple):
    """Write a model in standard ONNX, with its card."""

    source: Annotated[str, typer.Argument(metavar="FOLDER_OR_PROJECT_ID", help="Images, or a project's number.")]
    output: Annotated[Path, typer.Option("--output", "-o", help="A new folder.")] = Path("model")
    labels: LabelsFile = None
    kind: OptionalKind = None
    classes: Classes = None
    described: Descriptions = None
    best: Annotated[
        bool | None,
        typer.Option(
            "--best/--small",
            help="Add the image-text model, which is more often right and slower, or leave it out. By default a "
            "model gets it unless it does nearly as well without.",
        ),
    ] = None
    in_8_bits: Annotated[
        bool, typer.Option("--int8", help="Write a faster model, which only ONNX Runtime can run.")
    ] = False
    held_out: Annotated[
        float, typer.Option("--hold-out", min=0, max=0.5, help="The share of people's labels to measure it by.")
    ] = 0.15
    sampled: Annotated[bool, typer.Option("--random-sample", help="The labelled images were drawn at random.")] = False
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="The same seed holds out the same labels.")] = 0
    force: Annotated[bool, typer.Option("--force", help="Replace an earlier model in that folder.")] = False
    release: Annotated[
        int | None, typer.Option(metavar="N", help="Write this release's model, which is trained only the first time.")
    ] = None
    data_dir: DataDir = None


class PredictFlags(NamedTuple):
    """Print a model's label for every image, as CSV; or its boxes or masks, as COCO JSON."""

    model: Annotated[Path, typer.Argument(help="The folder that `rsel train` wrote.")]
    images: Annotated[Path, typer.Argument(metavar="FOLDER", help="Images at any depth, or one image.")]
    probabilities: Annotated[bool, typer.Option("--probabilities", help="Add a column for each class.")] = False
    shrink: Annotated[
        bool | None,
        typer.Option(
            "--shrink/--full-size",
            help="Decode large JPEGs at a part of their size, which is faster. It is the default for classes and tags.",
        ),
    ] = None
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write to this file instead.")] = None
    force: Annotated[bool, typer.Option("--force", help="Write over that file.")] = False


class CheckFlags(NamedTuple):
    """Report broken files, copies, poor images, outliers and suspect labels. The folder is never changed."""

    folder: Annotated[Path, typer.Argument(help="Images, at any depth. Class folders give labels.")]
    labels: LabelsFile = None
    kind: KindName = "classes"
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The page. [default: FOLDER-check.html, unless --json]")
    ] = None
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False
    encoder: EncoderName = None


class EmbedFlags(NamedTuple):
    """Embed a folder of images into a NumPy archive."""

    folder: Annotated[Path, typer.Argument(help="Images, at any depth.")]
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Gets the arrays `features`, `paths` and `copies`.")
    ] = Path("features.npz")
    encoder: EncoderName = None
    ray: RayAddress = None


@dataclass(frozen=True, kw_only=True)
class CampaignFlags:
    """What `rsel select` and `rsel prelabel` both learn from."""

    images: Images
    labels: LabelsFile = None
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")] = 0
    encoder: EncoderName = None
    classes: Classes = None
    described: Descriptions = None
    tune: Tune = None
    merge_copies: MergeCopies = None
    kind: KindName = "classes"
    candidates: Candidates = None


@dataclass(frozen=True, kw_only=True)
class SelectFlags(CampaignFlags):
    """Print the images most worth labelling, best first, as CSV."""

    budget: Annotated[int, typer.Option(min=1, help="How many images to pick.")]
    selector: Annotated[SelectorChoice, typer.Option(help="How to pick.")] = SelectorChoice.joint


class PrelabelFlags(CampaignFlags):
    """Print a pre-label and its confidence for every image, as CSV; or boxes or masks, as COCO JSON."""


class OutlineFlags(NamedTuple):
    """Turn boxes into masks, and print them as COCO JSON, to be imported and reviewed."""

    source: Annotated[str, typer.Argument(metavar="FOLDER_OR_PROJECT_ID", help="Images, or a project of boxes.")]
    labels: Annotated[
        Path | None,
        typer.Option(exists=True, help="The folder's boxes: COCO, YOLO, VOC, CVAT, labelme or Label Studio's JSON."),
    ] = None
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write to this file instead.")] = None
    classes: Annotated[str | None, typer.Option(help="The classes in order, if the file only numbers them.")] = None
    force: Annotated[bool, typer.Option("--force", help="Write over that file.")] = False
    data_dir: DataDir = None


class SimulateFlags(NamedTuple):
    """Replay the loop on labelled images, beside random picks."""

    images: LabelledImages
    labels: LabelsFile = None
    batch_size: Annotated[int, typer.Option(min=1, max=1_000, help="Picks in a batch.")] = 20
    rounds: Annotated[
        int | None, typer.Option(min=1, max=1_000, help="Batches to label. [default: 8, or 3 for objects]")
    ] = None
    seeds: Annotated[
        int | None, typer.Option(min=1, max=1_000, help="Runs to average. [default: 3, or 1 for objects]")
    ] = None
    pool_size: Annotated[int, typer.Option(min=2, help="Each run draws at most this many images.")] = 5_000
    selector: Annotated[SelectorChoice, typer.Option(help="How to pick.")] = SelectorChoice.joint
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Where to write: NAME gives NAME.csv and NAME.png.")
    ] = Path("simulation")
    encoder: EncoderName = None
    accuracy: Annotated[float, typer.Option(help="The share right that a finished set must have.")] = 0.95
    finish: Annotated[bool, typer.Option(help="Also count the decisions to a finished set.")] = True
    team: Annotated[
        str | None,
        typer.Option(
            metavar="RATE,RATE",
            help="Who finishes the set: each annotator's rate of slips, as in 0.02,0.08,0.03. With 0.08:cat/dog, that "
            "one also mixes up those two classes. [default: one annotator who is never wrong]",
        ),
    ] = None
    arrivals: Annotated[
        int,
        typer.Option(min=0, max=100, help="How many times the finished set grows, and is finished again."),
    ] = 0
    arrival_size: Annotated[int, typer.Option(min=1, help="How many of the pool's images each arrival brings.")] = 200
    kind: KindName = "classes"


class ReduceFlags(NamedTuple):
    """Shrink a labelled set to the images that best stand for each class, and print them as CSV."""

    images: LabelledImages
    per_class: Annotated[int | None, typer.Option(min=1, help="How many images to keep of each class.")] = None
    fraction: Annotated[float | None, typer.Option(help="Or the share of each class to keep, such as 0.1.")] = None
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Copy the picks into class folders under this new one.")
    ] = None
    selector: Annotated[SubsetSelector, typer.Option(help="How to pick.")] = SubsetSelector.ipm
    labels: LabelsFile = None
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same picks.")] = 0
    encoder: EncoderName = None
    kind: KindName = "classes"


class SummarizeFlags(NamedTuple):
    """Print a film's key segments in time order, as CSV."""

    film: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="MP4, MOV, WebM, MKV and others.")]
    n_picks: Annotated[int, typer.Option("--count", min=1, max=500, help="How many segments to pick.")]
    selector: Annotated[SubsetSelector, typer.Option(help="How to pick.")] = SubsetSelector.joint
    segment_seconds: Annotated[
        float | None, typer.Option(min=LEAST_SEGMENT_SECONDS, max=3_600, help="[default: 2, or less in a short film]")
    ] = None
    sheet: Annotated[Path | None, typer.Option(help="Write a contact sheet to this image file.")] = None
    frames: Annotated[Path | None, typer.Option(help="Write the key frames to this new folder.")] = None
    short_film: Annotated[Path | None, typer.Option(help="Write the segments, with no sound, to this file.")] = None
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same picks.")] = 0
    encoder: EncoderName = None
