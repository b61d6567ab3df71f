"""Tells mask files from images by their paths, and works out which image, and perhaps which class, each is about."""

import re
from collections.abc import Callable, Collection, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from rsel_backend.formats.folder_classes import split_named

_WORDS = r"masks?|seg(?:s|mentations?|masks?)?|gt|ground[ _-]?truths?|labels?|annotations?|instances?"
_FOLDER = re.compile(
    rf"(?:(.+)[ _-])?(?:{_WORDS})|(?:masks?|annotations)[ _-](.+)|segmentation(?:class|object)|ann_dir", re.IGNORECASE
)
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
    return bool(_STEM.fullmatch(PurePosixPath(path).stem)) or _is_in_mask_folder(path)


def mask_files(paths: Sequence[str]) -> set[str]:
    """Returns the masks among a folder's image files. A name alone proves nothing, as with photos of face masks."""
    marked = list(filter(is_marked, paths))
    stems = {PurePosixPath(path).stem.casefold() for path in set(paths).difference(marked)}
    read = read_paths(marked, lambda stem: stem.casefold() in stems)
    paired = {path for path, each in zip(marked, read, strict=True) if each}
    return paired | {path for path in marked if 2 * len(paired) >= len(marked) and _is_in_mask_folder(path)}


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
        name = (role[1] or role[2]) if (role := _FOLDER.fullmatch(folder)) else folder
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


def _is_in_mask_folder(path: str) -> bool:
    return any(map(_FOLDER.fullmatch, PurePosixPath(path).parent.parts))


def _plain(stem: str) -> str:
    return found[1] or found[2] if (found := _STEM.fullmatch(stem)) else stem
