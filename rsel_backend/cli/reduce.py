"""`rsel reduce`."""

import shutil
from collections import defaultdict
from operator import itemgetter
from pathlib import Path

from rsel_backend.cli.folder_flags import ReduceFlags
from rsel_backend.cli.inputs import ImageSet
from rsel_backend.cli.text import note, print_csv
from rsel_backend.core.select.subsets import reduced_groups
from rsel_backend.errors import InputError
from rsel_backend.files import atomic, filling
from rsel_backend.formats.safe_names import check_new_folder, folder_names
from rsel_backend.kinds.kind import Use
from rsel_backend.kinds.registry import kind_named
from rsel_backend.progress import tracked
from rsel_backend.text import count


def reduce(flags: ReduceFlags) -> None:
    images, fraction, output = flags.images, flags.fraction, flags.output
    if (flags.per_class is None) == (fraction is None):
        raise InputError("give either --per-class or --fraction")
    if fraction is not None and not 0 < fraction <= 1:
        raise InputError(f"--fraction must be above 0 and at most 1, not {fraction}")
    if output:
        if refusal := kind_named(flags.kind).refusals.get(Use.CLASS_FOLDERS):
            raise InputError(f"{refusal.partition(':')[0]}: leave out --output, and keep the CSV that is printed")
        if images.is_file():
            raise InputError(f"{images} holds features, not images to copy: give the folder, or leave out --output")
        if output.resolve().is_relative_to(images.resolve()):
            raise InputError(f"{output} is inside {images}, which is never changed: give a folder outside it")
        check_new_folder(output)
    image_set = ImageSet(images, kind_named(flags.kind))
    features, truth, positions = image_set.labelled(flags.labels, flags.encoder, least_classes=1, accepted_too=True)
    members = defaultdict(list)
    for row, label in enumerate(truth):
        for name in label.classes or [""]:  # Images with no class are a group too.
            members[name].append(row)
    # The rarest go first, since their picks may serve the others as well.
    names = sorted(members, key=lambda name: (len(members[name]), name))
    groups = [(members[name], flags.per_class or max(1, round((fraction or 0) * len(members[name])))) for name in names]
    chosen = zip(
        tracked(f"Picking for each {image_set.kind.presenter.wording.noun}", names),
        reduced_groups(features, groups, flags.selector.value, flags.seed),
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
    """Number a file name until it is unused, since images from several subfolders can share a name."""
    found, number = file, 1
    while found.exists():
        number += 1
        found = file.with_stem(f"{file.stem} ({number})")
    return found
