"""`rsel embed`, `rsel select` and `rsel prelabel`: the loop's steps with no Label Studio."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rsel_backend.cli.options import (
    Candidates,
    Classes,
    Descriptions,
    EncoderName,
    Images,
    KindName,
    LabelsFile,
    MergeCopies,
    RayAddress,
    Selector,
    Tune,
)
from rsel_backend.cli.text import note, print_csv, print_files
from rsel_backend.errors import InputError, RselError
from rsel_backend.files import atomic
from rsel_backend.text import count

if TYPE_CHECKING:
    from rsel_backend.cli.inputs import ImageSet
    from rsel_backend.kinds.offline import Drawn


def embed(
    folder: Annotated[Path, typer.Argument(help="Images, at any depth.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Gets the arrays `features`, `paths` and `copies`.")
    ] = Path("features.npz"),
    encoder: EncoderName = None,
    ray: RayAddress = None,
) -> None:
    """Embed a folder of images into a NumPy archive."""
    import numpy as np

    from rsel_backend.cli.inputs import ImageSet
    from rsel_backend.encoders.settings import MediaSettings

    if folder.is_file():
        raise InputError(f"{folder} is a file: give a folder of images")
    if output.is_dir() or not output.parent.is_dir():
        raise InputError(f"cannot write {output}: give a file name in a folder that exists")
    if output.exists() and output.suffix.lower() != ".npz":
        raise InputError(f"will not write over {output}: give a name that ends in .npz")
    images = ImageSet(folder)
    features, read = images.features(encoder, ray=ray)
    copies = np.full(len(read), -1)
    for number, group in enumerate(images.copies(read) if MediaSettings().merge_copies else ()):
        copies[group] = number
    with atomic(output) as partial, partial.open("wb") as file:
        np.savez(file, features=features, paths=np.array(images.paths)[read], copies=copies)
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
    merge_copies: MergeCopies = None,
    kind: KindName = "classes",
    candidates: Candidates = None,
) -> None:
    """Print the images most worth labelling, best first, as CSV."""
    from rsel_backend.cli.inputs import ImageSet
    from rsel_backend.cli.pool import Pool
    from rsel_backend.cli.views import FolderViews
    from rsel_backend.kinds.registry import offline

    image_set = ImageSet(images, offline(kind), classes)
    known, accepted = image_set.read_labels(labels)
    suggested, drawn = image_set.read_candidates(candidates), image_set.kind.drawn
    listed = image_set.listed or ([] if classes else image_set.suggested_classes)
    views = FolderViews(images, classes, described or [], known, encoder, tune, image_set.kind, listed)
    pool = Pool(image_set, encoder, known, merge_copies)
    source = pool.source
    done = {row for position, row in pool.rows.items() if position in accepted} - source.keys()
    note(
        f"Selecting among {count(len(pool.paths) - len(source) - len(done), 'image')}, with {len(source):,} labelled"
        + f" and {len(done):,} accepted" * bool(done)
    )
    campaign = image_set.kind.campaign(pool.features, selector.value, seed, views.classes, pool.sizes)
    campaign.label(source.keys(), source.values())
    campaign.skip([*done, *pool.unshared])
    seen = views.over(campaign, pool.paths, pool.by_row(suggested), budget)
    picks = seen.propose(budget)
    if len(picks) < budget:
        note(f"The budget is {budget:,}, but only {count(len(picks), 'image')} can be picked")
    members = [pool.unshared.get(row, row) for row in pool.rows.values()]
    sizes, prelabels = Counter(seen.assign(picks)[members].tolist()), seen.prelabel().labels
    shown = {row: drawn.caption(label) if (label := prelabels[row]) and drawn else label for row in picks.tolist()}
    print_csv(
        ("rank", "path", "cluster_size", "prelabel"),
        ((rank, pool.paths[row], sizes[row], shown[row]) for rank, row in enumerate(picks.tolist(), 1)),
    )


def prelabel(
    images: Images,
    labels: LabelsFile = None,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same pre-labels.")] = 0,
    encoder: EncoderName = None,
    classes: Classes = None,
    described: Descriptions = None,
    tune: Tune = None,
    merge_copies: MergeCopies = None,
    kind: KindName = "classes",
    candidates: Candidates = None,
) -> None:
    """Print a pre-label and its confidence for every image, as CSV; or boxes, as COCO JSON."""
    from rsel_backend.cli.inputs import ImageSet
    from rsel_backend.cli.pool import Pool
    from rsel_backend.cli.views import FolderViews
    from rsel_backend.kinds.registry import offline

    image_set = ImageSet(images, offline(kind), classes)
    known, accepted = image_set.read_labels(labels)
    if image_set.kind.drawn and not (candidates or any(map(image_set.kind.classes_in, known.values()))):
        raise InputError(f"there is nothing to learn {kind} from: give --labels that hold some, or --candidates")
    if not (known or classes or candidates):
        remedy = f"label some images in {labels}" if labels else "give --labels"
        raise InputError(f"there is nothing to pre-label from: {remedy}, or name the classes with --classes")
    suggested, drawn = image_set.read_candidates(candidates), image_set.kind.drawn
    listed = image_set.listed or ([] if classes else image_set.suggested_classes)
    views = FolderViews(images, classes, described or [], known, encoder, tune, image_set.kind, listed)
    if unlisted := [name for name in image_set.suggested_classes if name not in views.classes]:
        note(f"Warning: {candidates} has classes that are not ours, and are not drawn: {', '.join(unlisted[:10])}")
    if not (known or drawn):
        views.check_names()
    pool = Pool(image_set, encoder, known, merge_copies)
    source = pool.source
    if known and not source:
        raise InputError(f"none of the images that {labels} labels can be read")
    if not views.classes:
        raise InputError(f"no image in {labels} has any tag: label some that do, or name the tags with --classes")
    if len(set(source.values())) == 1 and not (classes or drawn):
        note(f"Warning: {labels} has only one class, so every image gets it. Go by the confidence and novelty.")
    campaign = image_set.kind.campaign(pool.features, seed=seed, classes=views.classes)
    campaign.label(source.keys(), source.values())
    result = views.over(campaign, pool.paths, pool.by_row(suggested)).prelabel()
    if not any(result.labels):
        if drawn:
            raise InputError(f"no box in {candidates} has one of the classes: give --classes as it names them")
        raise RselError("the class names could not be read, for the reason above: mend that, or give --labels")
    confidence = {
        position: round(min(result.confidence[row], pool.chances.get(position, 1)), 4)
        for position, row in pool.rows.items()
    }
    lines: dict[int, tuple[Any, ...]] = {
        position: (result.labels[row], "pre-label", confidence[position], round(result.novelty[row], 4))
        for position, row in pool.rows.items()
    }
    lines |= {position: (label, "accepted", sure, "") for position, (label, sure) in accepted.items()}
    lines |= {position: (label, "person", 1.0, 0.0) for position, label in known.items()}
    if drawn:
        return _print_layout(image_set, drawn, lines, views.classes)
    print_csv(
        ("path", "label", "origin", "confidence", "novelty"),
        ((image_set.paths[position], *lines[position]) for position in sorted(lines)),
    )


def _print_layout(images: "ImageSet", drawn: "Drawn", lines: dict[int, tuple[Any, ...]], classes: list[str]) -> None:
    """An image with no pre-label is left out, since it would read as one with no objects."""
    from rsel_backend.formats.layout import Item

    if n_blank := sum(not label for label, *_ in lines.values()):
        note(f"Left out {count(n_blank, 'image')} with no candidate of the classes. With --labels, none is left out.")
    album = images.album()
    items = [
        Item(position + 1, images.paths[position], album.size(position), drawn.answer(label), origin, confidence)
        for position, (label, origin, confidence, _) in sorted(lines.items())
        if label
    ]
    print_files(drawn.layout.files(items, classes).values())
