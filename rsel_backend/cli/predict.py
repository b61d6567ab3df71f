"""`rsel predict`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from rsel_backend.cli.text import note, print_csv, print_files
from rsel_backend.errors import InputError
from rsel_backend.text import count


def predict(
    model: Annotated[Path, typer.Argument(help="The folder that `rsel train` wrote.")],
    images: Annotated[Path, typer.Argument(metavar="FOLDER", help="Images at any depth, or one image.")],
    probabilities: Annotated[bool, typer.Option("--probabilities", help="Add a column for each class.")] = False,
    shrink: Annotated[
        bool, typer.Option("--shrink", help="Decode large JPEGs smaller: faster, but a doubtful label can change.")
    ] = False,
) -> None:
    """Print a model's label for every image, as CSV; or its boxes, as COCO JSON."""
    from rsel_backend.formats.layout import Item, Size
    from rsel_backend.kinds.registry import KINDS
    from rsel_backend.media.folders import find_images
    from rsel_backend.model.description import GRAPH, read_description
    from rsel_backend.model.running import predict_images

    model = model.parent if model.name == GRAPH else model
    name = read_description(model).kind
    if (kind := next((each for each in KINDS if each.name == name), None)) is None:
        raise InputError(f"the model is of {name!r}, which this release does not know: upgrade rsel-backend")
    answer = partial(kind.learner_type.trainer.answer, kind.form_type.answer)
    folder, paths = (images.parent, [images.name]) if images.is_file() else (images, find_images(images))
    result = predict_images(model, [folder / path for path in paths], shrink=shrink)
    for file, reason in result.failures.items():
        note(f"Left out {file}: {reason}")
    if not result.predictions:
        raise InputError(f"none of the {count(len(paths), 'image')} in {images} can be read")
    found = [(path, each) for path in paths if (each := result.predictions.get(folder / path))]
    if n_abstained := sum(each.abstains for _, each in found):
        note(f"It abstains on {n_abstained:,} of {count(len(found), 'image')}, as doubtful or like none that it knows.")
    if layout := next(iter(kind.files.layouts.values()), None):
        items = [
            Item(number, path, Size(*each.size), answer(each), "pre-label", round(each.confidence, 4))
            for number, (path, each) in enumerate(found, 1)
        ]
        print_files(layout.files(items, result.classes).values())
        return
    header = ["path", "label", "origin", "confidence", "novelty", "abstain"]
    print_csv(
        header + [f"p({name})" for name in result.classes] * probabilities,
        (
            [
                path,
                answer(each).text,
                "pre-label",
                round(each.confidence, 4),
                round(each.novelty or 0, 4),
                int(each.abstains),
            ]
            + each.probabilities.astype(float).round(6).tolist() * probabilities
            for path, each in found
        ),
    )
