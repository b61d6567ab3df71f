"""Tell which format a file or folder is in, and which of its files hold boxes."""

import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from rsel_backend.errors import InputError
from rsel_backend.kinds.boxes.files.coco import is_coco
from rsel_backend.kinds.boxes.files.parsing import head, read_yaml
from rsel_backend.kinds.boxes.files.voc import is_voc
from rsel_backend.kinds.boxes.files.yolo import is_yolo, twin
from rsel_backend.kinds.boxes.files.yolo_names import LISTS, YAML_SUFFIXES, Names, from_yaml

COCO, YOLO, VOC = "COCO", "YOLO", "Pascal VOC"
_FORMATS = {".json": (COCO, is_coco), ".txt": (YOLO, is_yolo), ".xml": (VOC, is_voc)}
_WANTED = "Give a COCO .json, a YOLO data.yaml, or a folder of YOLO .txt or Pascal VOC .xml files."
# These lie among the labels, and may share their name with an image.
_NOT_LABELS = {*LISTS, "train.txt", "val.txt", "valid.txt", "test.txt", "trainval.txt", "readme.txt"}


class Survey(NamedTuple):
    format: str
    files: list[Path]
    top: Path  # the folder that their paths count from
    names: Names | None = None


def survey(source: Path, is_image: Callable[[str], bool]) -> Survey:
    """`is_image` tells whether an image has that stem. A file named after one is read even if it looks wrong."""
    if source.is_dir():
        return _of_folder(source, is_image)
    if not source.exists():
        raise InputError(f"{source} does not exist")
    if source.is_file() and source.suffix.lower() in YAML_SUFFIXES:
        return _of_yaml(source, is_image)
    if source.is_file() and source.suffix.lower() in _FORMATS and source.name.lower() not in _NOT_LABELS:
        return Survey(_FORMATS[source.suffix.lower()][0], [source], source.parent)
    raise InputError(f"{source} is not a file of boxes. {_WANTED}")


def _of_folder(folder: Path, is_image: Callable[[str], bool]) -> Survey:
    files = _walk(folder)
    sure = {name: list(filter(fits, files[suffix])) for suffix, (name, fits) in _FORMATS.items()}
    held = [name for name in sure if sure[name]]
    if len(held) > 1:
        listed = " and ".join(f"{name} ({sure[name][0]})" for name in held)
        raise InputError(f"{folder} holds boxes as {listed}. Give the file or folder of one of them.")
    if held == [COCO]:
        return Survey(COCO, sure[COCO], folder)
    if held == [VOC]:
        known = set(sure[VOC])
        return Survey(VOC, [file for file in files[".xml"] if file in known or is_image(file.stem)], folder)
    if labels := _labels(files[".txt"], set(sure[YOLO]), is_image):
        return Survey(YOLO, labels, folder)
    for suffix in (".json", ".xml"):
        if len(files[suffix]) == 1:  # its reader can say what is wrong with it
            return Survey(_FORMATS[suffix][0], files[suffix], folder)
    raise InputError(f"{folder} holds no boxes that can be read. {_WANTED}")


def _labels(files: list[Path], sure: set[Path], is_image: Callable[[str], bool]) -> list[Path]:
    def counts(file: Path) -> bool:
        among_labels = "labels" in file.parts[:-1]
        if file.name.lower() in _NOT_LABELS:
            return among_labels and is_image(file.stem) and not head(file)
        return is_image(file.stem) or (among_labels and not head(file))

    return [file for file in files if file in sure or counts(file)]


def _of_yaml(file: Path, is_image: Callable[[str], bool]) -> Survey:
    found = read_yaml(file)
    if not (names := from_yaml(file, found)):
        raise InputError(f"{file} is not a YOLO data.yaml: it has no `names`.")
    top, folders = _splits(file.parent, found)
    texts = list(dict.fromkeys(each for folder in folders for each in _walk(folder)[".txt"]))
    if not (labels := _labels(texts, set(filter(is_yolo, texts)), is_image)):
        raise InputError(f"{file} leads to no YOLO .txt files: looked in {folders[0]}. Mend its `path` and `train`.")
    return Survey(YOLO, labels, top, names)


def _splits(beside: Path, found: dict[str, Any]) -> tuple[Path, list[Path]]:
    """The data set's root and its folders of labels. Its paths are often those of another machine."""
    given = [found.get(key) for key in ("train", "val", "valid", "test")]
    listed = [each for value in given for each in (value if isinstance(value, list) else [value])]
    splits = [each.replace("\\", "/") for each in listed if isinstance(each, str) and each]
    path = found["path"].replace("\\", "/") if isinstance(found.get("path"), str) else ""
    roots = [root for root in (beside / path, beside / ".." / path) if path and _is_folder(root)] + [beside]
    for root in roots:
        # Roboflow writes ../train/images for a folder that is beside the file.
        tries = [[twin(root / each, "images", "labels") for each in (s.removeprefix("../"), s)] for s in splits]
        folders = [next(filter(_is_folder, each), None) for each in tries]
        if any(folders):
            return root, list(filter(None, folders))
    return next(((root, [root / "labels"]) for root in roots if _is_folder(root / "labels")), (beside, [beside]))


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112  # `Path.is_dir` raises on a name that is too long


def _walk(top: Path) -> defaultdict[str, list[Path]]:
    """By suffix. Archives from a Mac hold a hidden twin of every file."""
    found: defaultdict[str, list[Path]] = defaultdict(list)
    visited: set[Path] = set()
    for parent, folders, names in os.walk(top, followlinks=True):
        if (real := Path(parent).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in ("__MACOSX", "@eaDir"))
        for name in sorted(names):
            suffix = name[name.rfind(".") :].lower()
            if suffix in _FORMATS and not name.startswith(".") and (file := Path(parent, name)).is_file():
                found[suffix].append(file)
    return found
