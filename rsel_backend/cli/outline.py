"""`rsel outline`: turn the boxes of a file or a project into masks."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

from joblib import cpu_count

from rsel_backend.cli.folder_flags import OutlineFlags
from rsel_backend.cli.inputs import ImageSet
from rsel_backend.cli.label_files.sources import MatchingRules, read_source
from rsel_backend.cli.text import note, print_files, split_names
from rsel_backend.errors import InputError, RselError, UnreadableImage
from rsel_backend.files import write_bytes
from rsel_backend.formats.layout import Item, KnownClasses, Size
from rsel_backend.formats.objects.writing import MASK_LAYOUTS
from rsel_backend.formats.safe_names import check_new_file
from rsel_backend.kinds.registry import kind_named
from rsel_backend.labels.answer import Answer
from rsel_backend.labels.objects import Objects
from rsel_backend.media.sources import read_file
from rsel_backend.progress import map_in_threads
from rsel_backend.prompting.outlining import Outlined, outlined
from rsel_backend.prompting.prompter import Prompter
from rsel_backend.service.actions.context import open_project
from rsel_backend.service.settings import load_settings
from rsel_backend.text import count

MOST_THREADS = 8  # Each needs up to a gigabyte while it encodes a large image.


class BoxedImage(NamedTuple):
    number: int  # its task's id, or its position counted from 1
    path: str
    fetch: Callable[[], bytes]
    boxes: Answer


def outline(flags: OutlineFlags) -> None:
    if flags.output:
        check_new_file(flags.output, flags.force)
    prompter = Prompter(load_settings(data_dir=flags.data_dir), for_boxes=True)
    prompter.check_is_on()
    is_project = flags.source.isdecimal() and not Path(flags.source).is_dir()
    with (_of_project if is_project else _of_folder)(flags) as (images, classes):
        if not any(each.boxes.classes for each in images):
            raise InputError(f"{flags.labels or f'project {flags.source}'} has no boxes to outline")
        results = map_in_threads("Outlining", partial(_outlined, prompter), images, min(cpu_count(), MOST_THREADS))
    done = [(image, result) for image, result in zip(images, results, strict=True) if result]
    if not done:
        raise RselError(f"none of the {count(len(images), 'image')} can be read")
    items = [
        Item(image.number, image.path, Size(*cast(tuple[int, int], masks.size)), masks, "pre-label", None)
        for image, (masks, _) in done
    ]
    [file] = MASK_LAYOUTS["coco"].files(items, classes).values()
    if flags.output:
        write_bytes(flags.output, file)
    else:
        print_files([file])
    _report(done, flags.output, None if is_project else flags.source)


def _outlined(prompter: Prompter, image: BoxedImage) -> Outlined | None:
    try:
        return outlined(prompter, image.fetch(), cast(Objects, image.boxes))
    except UnreadableImage as error:
        note(f"Left out {image.path}, which has {count(image.boxes.n_parts, 'object')}: {error}")
        return None


@contextmanager
def _of_folder(flags: OutlineFlags) -> Iterator[tuple[list[BoxedImage], list[str]]]:
    if flags.labels is None:
        raise InputError("give the boxes with --labels, or a project's id in place of the folder")
    if (folder := Path(flags.source)).is_file():
        raise InputError(f"{folder} is a file: give a folder of images")
    images = ImageSet(folder, kind_named("boxes"))
    rules = MatchingRules(with_prelabels=True, classes=KnownClasses(split_names(flags.classes or "")))
    given = read_source(flags.labels, images.index(flags.labels.parent), images.kind, rules)
    answers = sorted(({at: boxes for at, (boxes, _) in given.accepted.items()} | given.labels).items())
    paths = images.paths
    yield (
        [BoxedImage(at + 1, paths[at], partial(read_file, folder / paths[at]), boxes) for at, boxes in answers],
        given.classes,
    )


@contextmanager
def _of_project(flags: OutlineFlags) -> Iterator[tuple[list[BoxedImage], list[str]]]:
    if flags.labels or flags.classes:
        raise InputError("a project has its own boxes and classes: leave out --labels and --classes")
    with open_project(int(flags.source), flags.data_dir) as context:
        if context.kind.form.answer is not Objects:
            raise InputError(f"project {flags.source} is one of {context.kind.name}, and only boxes can be outlined")
        with context.images() as (paths, fetches, _):
            answers = ((task, context.tasks[task].answer or context.tasks[task].accepted) for task in sorted(paths))
            images = [BoxedImage(task, paths[task], fetches[task], boxes) for task, boxes in answers if boxes]
            yield images, list(context.kind.classes)


def _report(done: list[tuple[BoxedImage, Outlined]], output: Path | None, folder: str | None) -> None:
    n_masks = sum(result.masks.n_parts for _, result in done)
    if filled := [(image.path, result.n_filled) for image, result in done if result.n_filled]:
        objects = count(sum(n for _, n in filled), "object")
        note(f"The model found no mask for {objects}, as in {filled[0][0]}. Each has its box filled in instead.")
    if n_joined := sum(image.boxes.n_parts for image, _ in done) - n_masks:
        note(f"Left out {count(n_joined, 'object')} with the same class and pixels as another.")
    labels = f"{shlex.quote(str(output or 'FILE'))} --as suggestions"
    # A folder has one project in each data directory, so its masks cannot go beside its boxes.
    start = f"rsel up {shlex.quote(folder or 'FOLDER')} --kind masks --data-dir NEW_DIR --import {labels}"
    note(
        f"Made {count(n_masks, 'mask')} in {count(len(done), 'image')}. To review them in a new project, run "
        f"`{start}`. A folder with no project yet needs no --data-dir. "
        f"For a project of masks that exists, run `rsel import ID {labels}`."
    )
