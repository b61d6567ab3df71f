"""Read files that hold a vector for each image: NumPy archives, and tables of numbers."""

import re
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from rsel_backend.core.checks import as_features
from rsel_backend.errors import InputError
from rsel_backend.formats.path_finder import Name, PathFinder
from rsel_backend.formats.tables.csv_file import read_image_table
from rsel_backend.formats.tables.table import is_bookkeeping, plain_name

_LABEL = re.compile("(label|class|category|target)(s|es|id|name)?")


def features_by_path(file: Path, images: list[str]) -> tuple[list[int], np.ndarray]:
    """Return the positions of the `images` that the file has a vector for, and those vectors."""
    paths, features = _read_table(file) if file.suffix.lower() in (".csv", ".tsv", ".txt") else _read_named(file)
    found = PathFinder(images, None, file.parent).match([[Name(path)] for path in paths]).found
    rows: dict[int, int] = {}
    for row, position in enumerate(found):
        if not isinstance(position, int) or (first := rows.setdefault(position, row)) == row:
            continue
        if not np.array_equal(features[first], features[row], equal_nan=True):
            raise InputError(f"{file} has two different vectors for {images[position]!r}: keep one")
    if not rows:
        raise InputError(f"{file} has a vector for none of the images, whose paths look like {images[0]!r}: {found[0]}")
    return list(rows), as_features(features[list(rows.values())], f"{file}: features")


def _read_named(file: Path) -> tuple[list[str], np.ndarray]:
    arrays = read_archive(file, optional=())
    if arrays["paths"].dtype.kind not in "SU":
        raise InputError(
            f"{file} does not say which image each row is for: use np.savez(file, paths=..., features=...)"
        )
    return texts_in(arrays["paths"]), arrays["features"]


def _read_table(file: Path) -> tuple[list[str], np.ndarray]:
    table = read_image_table(file)
    places = [place for place, name in enumerate(table.header) if not is_bookkeeping(name)]
    if not places or not table.rows:
        raise InputError(f"{file} needs a row for each image, and a column of numbers for each dimension")
    if label := next((name for name in table.header if _LABEL.fullmatch(plain_name(name))), None):
        raise InputError(
            f"{file} has the column {label!r}, which would pass for a dimension: remove it. "
            "For a model's labels, give --import with --as predictions."
        )
    features = np.empty((len(table.rows), len(places)), np.float32)
    for at, (row, line) in enumerate(zip(table.rows, table.numbers, strict=True)):
        try:
            features[at] = [float(row[place].replace(",", ".")) for place in places]
        except ValueError as error:
            raise InputError(f"{file}, line {line}: {error}. Every column but the path must hold numbers.") from None
    return [row[0] for row in table.rows], features


def texts_in(array: np.ndarray) -> list[str]:
    return (np.char.decode(array, errors="surrogateescape") if array.dtype.kind == "S" else array.astype(str)).tolist()


def read_archive(file: Path, optional: Sequence[str] = ("labels", "copies")) -> dict[str, np.ndarray]:
    """Read the arrays of an .npz archive, or memory-map a bare .npy file of features."""
    try:
        loaded = np.load(file, mmap_mode="r")
        with nullcontext({"features": loaded}) if isinstance(loaded, np.ndarray) else loaded as archive:
            arrays = {name: archive[name] for name in ("features", "paths", *optional) if name in archive}
            names = list(archive)
    except (BadZipFile, EOFError, TypeError, ValueError) as error:
        reason = "is not a NumPy .npz archive: give a folder of images, or the file that `rsel embed` wrote"
        if "Object arrays" in str(error):
            reason = "holds Python objects: save its arrays as numbers and strings"
        raise InputError(f"{file} {reason}") from error
    if "features" not in arrays:
        raise InputError(f"{file} has no array called features, only: {', '.join(names)}")
    if len(shape := arrays["features"].shape) != 2 or not (n_rows := shape[0]):
        raise InputError(f"the features in {file} must have the shape (images, dimensions), not {shape}")
    arrays.setdefault("paths", np.arange(n_rows))
    if arrays["paths"].shape != (n_rows,):
        raise InputError(f"{file} has {n_rows:,} rows of features but paths of the shape {arrays['paths'].shape}")
    return arrays
