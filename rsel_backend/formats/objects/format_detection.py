"""Detects the format of a file or folder of labels, and which of its files hold objects."""

import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from rsel_backend.errors import InputError
from rsel_backend.formats.objects.coco import is_coco
from rsel_backend.formats.objects.cvat import is_cvat
from rsel_backend.formats.objects.entries import Warnings
from rsel_backend.formats.objects.labelme import is_labelme
from rsel_backend.formats.objects.mask_paths import is_marked, mask_files
from rsel_backend.formats.objects.parsing import MAX_YAML_BYTES, head, read_lines, read_yaml
from rsel_backend.formats.objects.voc import is_voc
from rsel_backend.formats.objects.yolo import is_yolo
from rsel_backend.formats.objects.yolo_config import (
    LISTS,
    SPLITS,
    YAML_SUFFIXES,
    YoloNames,
    find_label_files,
    from_yaml,
)
from rsel_backend.media.folders import SUFFIXES, find_files, images_among

COCO, YOLO, VOC, CVAT, LABELME = "COCO", "YOLO", "Pascal VOC", "CVAT's XML", "labelme's JSON"
PNG = "PNG masks"
# A file that looks like none of its suffix's formats goes to the first, whose reader says what is wrong with it.
_FORMATS = {
    ".json": {COCO: is_coco, LABELME: is_labelme},
    ".txt": {YOLO: is_yolo},
    ".xml": {VOC: is_voc, CVAT: is_cvat},
}
_WANTED = {
    "boxes": "Give a COCO .json, a YOLO data.yaml, CVAT's .xml, or a folder of YOLO, Pascal VOC or labelme files.",
    "masks": "Give a COCO .json, a YOLO data.yaml, CVAT's .xml, or a folder of PNG masks, YOLO or labelme files.",
}
# These files lie among the labels, and may share their name with an image.
_NOT_LABELS = {*LISTS, *(f"{name}.txt" for name in (*SPLITS, "trainval", "readme"))}

IsImage = Callable[[str], bool]


class DetectedFormat(NamedTuple):
    format: str
    files: list[Path]
    top: Path  # the folder that the files' paths are relative to
    names: YoloNames | None = None


def detect_format(source: Path, is_image: IsImage, warnings: Warnings, *, as_masks: bool = False) -> DetectedFormat:
    """`is_image` tells whether an image has that stem. A file named after one is read even if it looks wrong."""
    if source.is_dir():
        return _of_folder(source, is_image, warnings, as_masks)
    if not source.exists():
        raise InputError(f"{source} does not exist")
    suffix = source.suffix.lower() if source.is_file() else ""
    if suffix in (*YAML_SUFFIXES, ".data"):
        return _of_settings(source, _darknet(source) if suffix == ".data" else read_yaml(source), is_image, warnings)
    if as_masks and suffix in SUFFIXES:
        return DetectedFormat(PNG, [source], source.parent)
    if suffix in _FORMATS and (source.name.lower() not in _NOT_LABELS or is_yolo(source)):
        fitting = (name for name, fits in _FORMATS[suffix].items() if fits(source))
        return DetectedFormat(next(fitting, next(iter(_FORMATS[suffix]))), [source], source.parent)
    raise InputError(f"{source} is not a file of {warnings.shapes}. {_WANTED[warnings.shapes]}")


def _of_folder(folder: Path, is_image: IsImage, warnings: Warnings, as_masks: bool) -> DetectedFormat:
    files = _walk(folder)
    sure = {name: list(filter(fits, files[suffix])) for suffix, own in _FORMATS.items() for name, fits in own.items()}
    held = [name for name in sure if sure[name]]
    pictures = images_among(find_files(folder)) if as_masks else []
    # Pascal VOC has only boxes, and a data set that has masks as well often keeps YOLO's boxes beside them.
    if set(held) <= {VOC, YOLO} and (masks := mask_files(folder, pictures) if held else {*filter(is_marked, pictures)}):
        return DetectedFormat(PNG, [folder / path for path in sorted(masks)], folder)
    if len(held) > 1:
        listed = " and ".join(f"{name} ({sure[name][0]})" for name in held)
        raise InputError(f"{folder} holds {warnings.shapes} as {listed}. Give the file or folder of one of them.")
    if held in ([COCO], [CVAT]):
        return DetectedFormat(held[0], sure[held[0]], folder)
    if held in ([VOC], [LABELME]):
        known, alike = set(sure[held[0]]), files[".xml" if held == [VOC] else ".json"]
        labels = [file for file in alike if file in known or is_image(file.stem)]
        _warn_of_others(alike, labels, held[0], warnings)
        return DetectedFormat(held[0], labels, folder)
    if labels := _yolo_labels(files[".txt"], set(sure[YOLO]), is_image):
        _warn_of_others(files[".txt"], labels, YOLO, warnings)
        return DetectedFormat(YOLO, labels, folder)
    if any(not path.lower().endswith((".jpg", ".jpeg")) for path in pictures) or (pictures and not files[".json"]):
        return DetectedFormat(PNG, [folder / path for path in pictures], folder)
    for suffix, name in (".json", COCO), (".xml", VOC):
        if len(files[suffix]) == 1:
            return DetectedFormat(name, files[suffix], folder)
    raise InputError(f"{folder} holds no {warnings.shapes} that can be read. {_WANTED[warnings.shapes]}")


def _yolo_labels(files: list[Path], sure: set[Path], is_image: IsImage) -> list[Path]:
    def counts(file: Path) -> bool:
        among_labels = "labels" in file.parts[:-1]
        if file.name.lower() in _NOT_LABELS:
            return among_labels and is_image(file.stem) and not head(file)
        return is_image(file.stem) or (among_labels and not head(file))

    return [file for file in files if file in sure or counts(file)]


def _warn_of_others(alike: list[Path], labels: list[Path], form: str, warnings: Warnings) -> None:
    """Warns of other files with the labels' suffix in their folders, which may be damaged label files."""
    known, folders = set(labels), {file.parent for file in labels}
    for file in alike:
        is_usual = file.name.lower() in _NOT_LABELS or file.name.lower().startswith("readme")
        if file not in known and file.parent in folders and not is_usual:
            warnings.count(
                "file", f"Passed over {{}} with no {warnings.shapes} as {form}, and with no image's name", file
            )


def _darknet(file: Path) -> dict[str, str]:
    """Returns a Darknet .data file's settings under the keys of a data.yaml."""
    lines = (line.partition("=") for line in read_lines(file, MAX_YAML_BYTES))
    return {key.strip().replace("classes", "nc"): value.strip() for key, _, value in lines}


def _of_settings(file: Path, found: Any, is_image: IsImage, warnings: Warnings) -> DetectedFormat:
    names = from_yaml(file, found, warnings)
    if not (names or (isinstance(found, dict) and found.keys() & set(SPLITS))):
        raise InputError(f"{file} does not describe a YOLO data set: it has no `names`, `nc` or `train`.")
    texts: dict[Path, None] = {}
    read: set[Path] = set()

    def labels_in(folder: Path) -> list[Path]:
        own = _walk(folder)[".txt"] if os.path.isdir(folder) else []  # noqa: PTH112  # `is_dir` raises on a long name
        texts.update(dict.fromkeys(own))
        read.update(labels := _yolo_labels(own, set(filter(is_yolo, own)), is_image))
        return labels

    top, labels = find_label_files(file, found, labels_in, warnings)
    if not labels:
        raise InputError(f"{file} leads to no YOLO .txt files: looked in {top}. Correct its `path` and `train`.")
    _warn_of_others([each for each in texts if each not in read], labels, YOLO, warnings)
    return DetectedFormat(YOLO, labels, top, names)


def _walk(top: Path) -> defaultdict[str, list[Path]]:
    """Lists the files by suffix, without hidden ones: an archive from a Mac has a hidden copy of each file's name."""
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
