"""`rsel embed`, `rsel select` and `rsel prelabel`: the loop's steps with no Label Studio."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from rsel_backend.cli.options import Classes, Descriptions, EncoderName, Images, LabelsFile, RayAddress, Selector, Tune
from rsel_backend.cli.text import note, print_csv
from rsel_backend.errors import InputError, RselError
from rsel_backend.files import atomic
from rsel_backend.text import count


def embed(
    folder: Annotated[Path, typer.Argument(help="Images, at any depth.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="Gets the arrays `features` and `paths`.")] = Path(
        "features.npz"
    ),
    encoder: EncoderName = None,
    ray: RayAddress = None,
) -> None:
    """Embed a folder of images into a NumPy archive."""
    import numpy as np

    from rsel_backend.cli.inputs import ImageSet

    if folder.is_file():
        raise InputError(f"{folder} is a file: give a folder of images")
    if output.is_dir() or not output.parent.is_dir():
        raise InputError(f"cannot write {output}: give a file name in a folder that exists")
    if output.exists() and output.suffix.lower() != ".npz":
        raise InputError(f"will not write over {output}: give a name that ends in .npz")
    images = ImageSet(folder)
    features, read = images.features(encoder, ray=ray)
    with atomic(output) as partial, partial.open("wb") as file:
        np.savez(file, features=features, paths=np.array(images.paths)[read])
    note(f"Wrote the features of {count(len(read), 'image')} to {output}")


def select(
    images: Images,
    budget: Annotated[int, typer.Option(min=1, help="How many images to pick.")],
    selector: Annotated[Selector, typer.Option(help="How to pick.")] = Selector.joint,
    labels: LabelsFile = None,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same picks.")] = 0,
    encoder: EncoderName = None,
    classes: Classes = None,
    described: Descriptions = None,
    tune: Tune = None,
) -> None:
    """Print the images most worth labelling, best first, as CSV."""
    from rsel_backend.cli.inputs import ImageSet
    from rsel_backend.cli.labels_file import Labels, read_labels
    from rsel_backend.cli.views import FolderViews

    image_set = ImageSet(images)
    known, accepted = read_labels(labels, image_set.paths) if labels else Labels({}, {})
    views = FolderViews(images, classes, described or [], known, encoder, tune)
    features, read = image_set.features(encoder)
    source = {row: known[position] for row, position in enumerate(read) if position in known}
    done = [row for row, position in enumerate(read) if position in accepted]
    note(
        f"Selecting among {count(len(read) - len(source) - len(done), 'image')}, with {len(source):,} labelled"
        + f" and {len(done):,} accepted" * bool(done)
    )

    from rsel_backend.core.campaign import Campaign

    campaign = Campaign(features, selector=selector.value, seed=seed)
    campaign.label(source.keys(), source.values())
    campaign.skip(done)
    seen = views.over(campaign, [image_set.paths[position] for position in read])
    picks = seen.propose(budget)
    if len(picks) < budget:
        note(f"The budget is {budget:,}, but only {len(picks):,} are unlabelled")
    sizes, prelabels = Counter(seen.assign(picks).tolist()), seen.prelabel().labels
    print_csv(
        ("rank", "path", "cluster_size", "prelabel"),
        ((rank, image_set.paths[read[row]], sizes[row], prelabels[row]) for rank, row in enumerate(picks.tolist(), 1)),
    )


def prelabel(
    images: Images,
    labels: LabelsFile = None,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same pre-labels.")] = 0,
    encoder: EncoderName = None,
    classes: Classes = None,
    described: Descriptions = None,
    tune: Tune = None,
) -> None:
    """Print a pre-label and its confidence for every image, as CSV."""
    from rsel_backend.cli.inputs import ImageSet
    from rsel_backend.cli.labels_file import Labels, read_labels
    from rsel_backend.cli.views import FolderViews

    image_set = ImageSet(images)
    known, accepted = read_labels(labels, image_set.paths) if labels else Labels({}, {})
    if not known and not classes:
        remedy = f"label some images in {labels}" if labels else "give --labels"
        raise InputError(f"there is nothing to pre-label from: {remedy}, or name the classes with --classes")
    views = FolderViews(images, classes, described or [], known, encoder, tune)
    if not known:
        views.check_names()
    features, read = image_set.features(encoder)
    source = {row: known[position] for row, position in enumerate(read) if position in known}
    if known and not source:
        raise InputError(f"none of the images that {labels} labels can be read")
    if len(set(source.values())) == 1 and not classes:
        note(f"Warning: {labels} has only one class, so every image gets it. Go by the confidence and novelty.")

    from rsel_backend.core.campaign import Campaign

    campaign = Campaign(features, seed=seed)
    campaign.label(source.keys(), source.values())
    result = views.over(campaign, [image_set.paths[position] for position in read]).prelabel()
    if not any(result.labels):
        raise RselError("the class names could not be read, for the reason above: mend that, or give --labels")
    lines: dict[int, tuple[object, ...]] = {
        position: (result.labels[row], "pre-label", round(result.confidence[row], 4), round(result.novelty[row], 4))
        for row, position in enumerate(read)
    }
    lines |= {position: (label, "accepted", confidence, "") for position, (label, confidence) in accepted.items()}
    lines |= {position: (label, "person", 1.0, 0.0) for position, label in known.items()}
    print_csv(
        ("path", "label", "origin", "confidence", "novelty"),
        ((image_set.paths[position], *lines[position]) for position in sorted(lines)),
    )
