"""Tells mask files from images by their paths, and works out which image, and perhaps which class, each is about."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from rsel_backend.formats.folder_classes import split_named
from rsel_backend.formats.objects.mask_pixels import is_photo

N_SAMPLED = 5  # files of each group, whose pixels are looked at
_WORDS = r"masks?|seg(?:s|mentations?|masks?)?|gt|ground[ _-]?truths?|labels?|annotations?|instances?"
_FOLDER = re.compile(
    rf"(?:(.+)[ _-])?(?:{_WORDS})|(?:masks?|annotations)[ _-](.+)|segmentation(?:class|object)|ann_dir", re.IGNORECASE
)
_IMAGES = re.compile(r"(jpeg)?images?|imgs?|img_dir|photos?", re.IGNORECASE)
_INSTANCES = re.compile(r"instances?([ _-](masks?|labels?))?|segmentationobject", re.IGNORECASE)
_STEM = re.compile(rf"(.+?)[ _.-](?:{_WORDS})(?:[ _-]?\d+)?|masks?[ _-](.+)", re.IGNORECASE)
_NUMBERED = re.compile(r"(\D*?)[ _-]?\d+")

IsImage = Callable[[str], bool]


class MaskPath(NamedTuple):
    image: str  # the path of its image, without a suffix and without the folders that only masks have
    root: str  # the folder of masks that it lies in, unless it has a class. Two such folders are two versions.
    label: str | None = None  # the class that its folder or its name gives
    is_one_object: bool = False
    has_instances: bool = False  # whether its folder is one of instance numbers


def is_marked(path: str) -> bool:
    """Whether its name or one of its folders is of the sort that masks have."""
    return bool(_STEM.fullmatch(PurePosixPath(path).stem) or _mask_folders(path))


def mask_files(folder: Path, paths: Sequence[str]) -> set[str]:
    """Returns the masks among a folder's image files. A name alone proves nothing, as with photos of face masks."""
    groups = defaultdict(list)
    for path in filter(is_marked, paths):
        groups[_marks(path)].append(path)
    marked = [path for group in groups.values() if not _are_photos(folder, group) for path in group]
    stems = {PurePosixPath(path).stem.casefold() for path in set(paths).difference(marked)}
    read = read_paths(marked, lambda stem: stem.casefold() in stems)
    paired = {path for path, each in zip(marked, read, strict=True) if each}
    return paired | {path for path in marked if 2 * len(paired) >= len(marked) and _mask_folders(path)}


def _marks(path: str) -> tuple[str, ...]:
    """What makes a file look like a mask by its path. Files that agree in this are all masks or all photos."""
    file = PurePosixPath(path)
    word = re.sub(r"\d", "", file.stem.replace(_plain(file.stem), "", 1))
    return *_mask_folders(path), word, file.suffix


def _are_photos(folder: Path, paths: Sequence[str]) -> bool:
    sample = sorted(paths)[:: math.ceil(len(paths) / N_SAMPLED)]
    return 2 * sum(is_photo(folder / path) for path in sample) >= len(sample)


def read_paths(
    paths: Sequence[str], is_image: IsImage, image_folders: Collection[str] = (), classes: Collection[str] = ()
) -> list[MaskPath | None]:
    """Gives None for a file that names none of our images. All are read in the one way that suits most of them."""
    ways = [[way(PurePosixPath(path), is_image) for path in paths] for way in (_by_name, _by_start, _by_folder)]
    best = max(ways, key=lambda found: sum(map(bool, found)))
    return [each and _with_folders(*each, image_folders, classes) for each in best]


# Each way gives the folders above the image's name, that name, and what else the file's name says.
_Reading = tuple[Sequence[str], str, str]


def _by_name(path: PurePosixPath, is_image: IsImage) -> _Reading | None:
    """As in masks/NAME.png or NAME_mask.png."""
    return next(((path.parent.parts, stem, "") for stem in (path.stem, _plain(path.stem)) if is_image(stem)), None)


def _by_start(path: PurePosixPath, is_image: IsImage) -> _Reading | None:
    """As in NAME_crack.png or NAME_2.png."""
    stem = _plain(path.stem)
    cuts = reversed([found.start() for found in re.finditer(r"(?<=.)[_.-]", stem)])
    return next(((path.parent.parts, stem[:at], stem[at + 1 :]) for at in cuts if is_image(stem[:at])), None)


def _by_folder(path: PurePosixPath, is_image: IsImage) -> _Reading | None:
    """As in masks/NAME/crack.png or NAME/masks/2.png."""
    folders = [each for each in path.parent.parts if not _FOLDER.fullmatch(each)]
    return (folders[:-1], folders[-1], _plain(path.stem)) if folders and is_image(folders[-1]) else None


def _with_folders(
    folders: Sequence[str], stem: str, rest: str, image_folders: Collection[str], classes: Collection[str]
) -> MaskPath:
    n_root = max((at for at, each in enumerate(folders, 1) if _FOLDER.fullmatch(each)), default=0)
    kept, label = [], None
    for at, folder in enumerate(folders):
        role = None if folder in image_folders else _FOLDER.fullmatch(folder)
        name = (role[1] or role[2]) if role else folder
        if name in image_folders or (name and split_named([name]) and name not in classes):
            kept.append(name)
        elif at >= n_root:
            label = name
        elif not role:
            kept.append(folder)
        label = name if name in classes else label
    is_one_object = rest not in classes and bool(re.search(r"\d", rest))
    named = (found[1] if (found := _NUMBERED.fullmatch(rest)) else "") if is_one_object else rest
    label = named if named and not _FOLDER.fullmatch(named) else label
    has_instances = any(map(_INSTANCES.fullmatch, folders))
    root = "" if label else "/".join(folders[:n_root])
    return MaskPath("/".join([*kept, stem]), root, label, is_one_object, has_instances)


def _mask_folders(path: str) -> list[str]:
    """In polyp_seg/images/, the outer name is a data set's. But masks/images/ mirrors the folders of the images."""
    found: list[str] = []
    for folder in PurePosixPath(path).parent.parts:
        if _IMAGES.fullmatch(folder):
            found = [each for each in found if each.casefold() in ("masks", "instances")]
        elif _FOLDER.fullmatch(folder):
            found.append(folder)
    return found


def _plain(stem: str) -> str:
    return found[1] or found[2] if (found := _STEM.fullmatch(stem)) else stem
