"""`rsel train`."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rsel_backend.cli.options import KINDS, KINDS_HELP, Classes, DataDir, Descriptions, LabelsFile
from rsel_backend.cli.text import note
from rsel_backend.cli.visiting import visiting
from rsel_backend.errors import InputError

if TYPE_CHECKING:
    from rsel_backend.kinds.kind import Kind
    from rsel_backend.model.training_set import TrainingSet
    from rsel_backend.service.settings import Settings


def train(
    source: Annotated[str, typer.Argument(metavar="FOLDER_OR_PROJECT_ID", help="Images, or a project's number.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A new folder.")] = Path("model"),
    labels: LabelsFile = None,
    kind: Annotated[str | None, typer.Option(metavar=KINDS, help=f"{KINDS_HELP} [default: classes]")] = None,
    classes: Classes = None,
    described: Descriptions = None,
    best: Annotated[
        bool, typer.Option("--best", help="Add the image-text model: more often right, and slower.")
    ] = False,
    held_out: Annotated[
        float, typer.Option("--hold-out", min=0, max=0.5, help="The share of people's labels to measure it by.")
    ] = 0.15,
    sampled: Annotated[bool, typer.Option("--random-sample", help="The labelled images were drawn at random.")] = False,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="The same seed holds out the same labels.")] = 0,
    force: Annotated[bool, typer.Option("--force", help="Replace an earlier model in that folder.")] = False,
    data_dir: DataDir = None,
) -> None:
    """Write a model that runs with onnxruntime alone, with its card."""
    from rsel_backend.cli.folder_campaign import NICENESS
    from rsel_backend.jobs.worker import WorkerProcess
    from rsel_backend.kinds import training
    from rsel_backend.kinds.registry import kind_named
    from rsel_backend.model.card import headline
    from rsel_backend.model.description import CARD
    from rsel_backend.model.folder import replacing
    from rsel_backend.service.actions.training import train_project
    from rsel_backend.service.settings import load_settings

    recipe = training.Recipe(best, held_out, seed)
    with replacing(output, force) as folder, closing(WorkerProcess(NICENESS)) as executor:
        if source.isdecimal() and not Path(source).is_dir():
            if labels or kind or classes or described or sampled:
                raise InputError("a project has its own labels, kind and classes: leave out the flags that give those")
            with visiting(int(source), data_dir) as visit:
                model = train_project(visit, recipe, executor, folder, note)
        else:
            settings, own = load_settings(data_dir=data_dir), kind_named(kind or "classes")
            material = _of_folder(Path(source), own, labels, classes, described or [], settings)
            material = material._replace(sample="random") if sampled else material
            model = training.train(own, material, recipe, settings, executor, folder, note)
    for line in [f"Accuracy: {headline(model)}", *model.caveats]:
        note(line)
    note(f"Wrote a model of {model.kind} to {output}. {CARD} there says how to run it.")


def _of_folder(
    folder: Path, kind: "type[Kind]", file: Path | None, classes: str | None, described: list[str], settings: "Settings"
) -> "TrainingSet":
    from rsel_backend.cli.folder_campaign import class_descriptions
    from rsel_backend.cli.inputs import ImageSet
    from rsel_backend.encoders.embedding import read_file
    from rsel_backend.formats.folder_classes import tested_on
    from rsel_backend.kinds.from_pixels import described_words
    from rsel_backend.model.gathering import SourceImage, gather
    from rsel_backend.model.training_set import Label

    if folder.is_file():
        raise InputError(f"{folder} is a file, and a model learns from pixels: give a folder of images")
    images = ImageSet(folder, kind, classes)
    people, accepted = images.read_labels(file or folder)
    labels = {position: Label.accepted(*each) for position, each in accepted.items()}
    labels |= {position: Label(answer) for position, answer in people.items()}
    if not labels:
        raise InputError(f"{file or folder} has no labels: give --labels, or a folder for each class")
    used = sorted({name for each in labels.values() for name in each.answer.classes})
    words = described_words(class_descriptions(classes, described, [*images.listed, *used]))
    reserved = tested_on(images.paths)
    pictures = [
        SourceImage(path, partial(read_file, folder / path), labels.get(position), reserved=position in reserved)
        for position, path in enumerate(images.paths)
    ]
    material = gather(pictures, settings.data_dir, note)
    return material._replace(
        source=folder.resolve().name,
        scope=f"{folder.resolve()} model",
        words=words,
        listed=bool(classes),
        standard=kind.standard_in(vars(settings)),
    )
