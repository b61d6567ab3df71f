"""`rsel reduce`."""

import shutil
from collections import defaultdict
from operator import itemgetter
from pathlib import Path
from typing import Annotated

import typer

from rsel_backend.cli.options import EncoderName, KindName, LabelledImages, LabelsFile, SubsetSelector
from rsel_backend.cli.text import note, print_csv
from rsel_backend.errors import InputError
from rsel_backend.files import atomic, filling
from rsel_backend.progress import tracked
from rsel_backend.text import count


def reduce(
    images: LabelledImages,
    per_class: Annotated[int | None, typer.Option(min=1, help="How many images to keep of each class.")] = None,
    fraction: Annotated[float | None, typer.Option(help="Or the share of each class to keep, such as 0.1.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Copy the picks into class folders under this new one.")
    ] = None,
    selector: Annotated[SubsetSelector, typer.Option(help="How to pick.")] = SubsetSelector.ipm,
    labels: LabelsFile = None,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same picks.")] = 0,
    encoder: EncoderName = None,
    kind: KindName = "classes",
) -> None:
    """Shrink a labelled set to the images that best stand for each class, and print them as CSV."""
    from rsel_backend.cli.inputs import ImageSet
    from rsel_backend.formats.safe_names import check_new_folder, folder_names
    from rsel_backend.kinds.kind import Use
    from rsel_backend.kinds.registry import kind_named

    if (per_class is None) == (fraction is None):
        raise InputError("give either --per-class or --fraction")
    if fraction is not None and not 0 < fraction <= 1:
        raise InputError(f"--fraction must be above 0 and at most 1, not {fraction}")
    if output:
        if refusal := kind_named(kind).refusals.get(Use.CLASS_FOLDERS):
            raise InputError(f"{refusal.partition(':')[0]}: leave out --output, and keep the CSV that is printed")
        if images.is_file():
            raise InputError(f"{images} holds features, not images to copy: give the folder, or leave out --output")
        if output.resolve().is_relative_to(images.resolve()):
            raise InputError(f"{output} is inside {images}, which is never changed: give a folder outside it")
        check_new_folder(output)
    image_set = ImageSet(images, kind_named(kind))
    features, truth, positions = image_set.labelled(labels, encoder, least_classes=1, accepted_too=True)

    from rsel_backend.core.select.subsets import reduced_groups

    members = defaultdict(list)
    for row, label in enumerate(truth):
        for name in label.classes or [""]:  # images with no class are a group too
            members[name].append(row)
    # The rarest go first, since their picks may serve the others as well.
    names = sorted(members, key=lambda name: (len(members[name]), name))
    groups = [(members[name], per_class or max(1, round((fraction or 0) * len(members[name])))) for name in names]
    chosen = zip(
        tracked(f"Picking for each {image_set.kind.presenter.wording.noun}", names),
        reduced_groups(features, groups, selector.value, seed),
        strict=True,
    )
    picks = [(positions[row], truth[row].text) for _, rows in sorted(chosen, key=itemgetter(0)) for row in rows]
    if output:
        folders = folder_names(sorted(names))
        with filling(output):
            for position, name in tracked("Copying images", picks):
                (output / folders[name]).mkdir(exist_ok=True)
                path = image_set.paths[position]
                with atomic(_unused(output / folders[name] / Path(path).name), durable=False) as partial:
                    shutil.copyfile(images / path, partial)
    # With no origin, accepted labels would pass for people's if this were read back.
    n_columns = 3 if image_set.accepted else 2
    lines = [
        (image_set.paths[each], name, "accepted" if each in image_set.accepted else "person") for each, name in picks
    ]
    print_csv(("path", "label", "origin")[:n_columns], (line[:n_columns] for line in lines))
    note(f"Kept {len(picks):,} of {count(len(truth), 'image')}" + (f", in {output}" if output else ""))


def _unused(file: Path) -> Path:
    """Images from several subfolders can share a name."""
    found, number = file, 1
    while found.exists():
        number += 1
        found = file.with_stem(f"{file.stem} ({number})")
    return found
