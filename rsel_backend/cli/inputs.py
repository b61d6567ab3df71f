"""The images that a command works on: a folder, or the archive that `rsel embed` wrote."""

from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from rsel_backend.cli.label_files.matching import FileIndex
from rsel_backend.cli.label_files.sources import MatchingRules, folder_labels, read_source
from rsel_backend.cli.text import note, split_names
from rsel_backend.core.checks import as_features
from rsel_backend.encoders.cache import digest
from rsel_backend.encoders.embedding import embed_images
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.errors import InputError, UnreadableImage
from rsel_backend.formats.feature_files import read_archive, texts_in
from rsel_backend.formats.layout import KnownClasses, LabelFile
from rsel_backend.kinds.from_pixels import Pixels
from rsel_backend.kinds.kind import Kind
from rsel_backend.kinds.registry import kind_named
from rsel_backend.labels.answer import Answer
from rsel_backend.media.folders import find_images
from rsel_backend.media.sources import read_file
from rsel_backend.text import count


class ImageSet:
    """A set of images. Its paths are listed at once, so that other input can be checked before the slow embedding."""

    def __init__(self, location: Path, kind: type[Kind] | None = None, classes: str | None = None) -> None:
        """`classes` is the text of --classes."""
        self.location, self.kind = location, kind or kind_named()
        self._known = KnownClasses(split_names(classes or ""))
        self.accepted: set[int] = set()
        """The positions for which `labelled` returned an accepted label, and not a person's."""
        self.listed: list[str] = []
        """The classes that a file of labels declares, in its order."""
        self.suggested_classes: list[str] = []
        self._arrays = read_archive(location) if location.is_file() else None
        self.paths = images_to_label(location, self.kind) if self._arrays is None else texts_in(self._arrays["paths"])

    def features(
        self, encoder: str | None, only: list[int] | None = None, ray: str | None = None
    ) -> tuple[np.ndarray, list[int]]:
        """Return the features, and each row's position in `paths`. Unreadable images are reported and left out."""
        if self._arrays is not None:
            features = as_features(self._arrays["features"], f"{self.location}: features")
            return (features, list(range(len(features)))) if only is None else (features[only], only)
        positions = range(len(self.paths)) if only is None else only
        files = [self.location / self.paths[position] for position in positions]
        embedded = embed_images(files, encoder=encoder, ray=ray)
        for file, reason in embedded.failures.items():
            note(f"Left out {file}: {reason}")
        if not embedded.paths:
            raise InputError(f"none of the {count(len(files), 'image')} in {self.location} can be read")
        read = [position for position, file in zip(positions, files, strict=True) if file not in embedded.failures]
        return embedded.features, read

    def pixels(self, read: list[int], *, merge_copies: bool) -> Pixels:
        """Return the files and the groups of copies of the images at the positions in `read`, by row."""
        if self._arrays is not None:
            numbers = self._arrays.get("copies", np.empty(0, int))
            has_groups = merge_copies and numbers.shape == (len(self.paths),) and numbers.dtype.kind == "i"
            return Pixels(copies=_groups(numbers[read]) if has_groups else [])
        files, contents = {}, {}
        for row, position in enumerate(read):
            with suppress(UnreadableImage):
                fetch = partial(read_file, self.location / self.paths[position])
                contents[row], files[row] = digest(fetch()), fetch
        pixels = Pixels(files, contents, scope=str(self.location.resolve()))
        return pixels.with_copies(MediaSettings()) if merge_copies else pixels

    def read_labels(self, file: Path | None) -> LabelFile:
        if file is None:
            return LabelFile({}, [], {}, [])
        self.check_has_pixels()
        given = read_source(file, self.index(file.parent), self.kind, MatchingRules(classes=self._known))
        used = {name for label in set(given.labels.values()) for name in label.classes}
        self._known = self._known._replace(labels=file, labelled=given.classes or sorted(used))
        self.listed = list(dict.fromkeys([*given.classes, *self.listed]))
        return given

    def read_candidates(self, file: Path | None) -> dict[int, Answer]:
        """Read another model's labels, by position."""
        if file is None:
            return {}
        if not self.kind.files.layouts:
            raise InputError("--candidates takes another model's boxes or masks: give --kind boxes or masks too")
        self.check_has_pixels()
        rules = MatchingRules(with_prelabels=True, classes=self._known)
        given = read_source(file, self.index(file.parent), self.kind, rules)
        self.suggested_classes = given.classes
        return given.labels

    def index(self, beside: Path = Path()) -> FileIndex:
        return FileIndex.of_folder(self.location, self.paths, beside)

    def check_has_pixels(self) -> None:
        if self.kind.learner_type.needs_job and self._arrays is not None:
            raise InputError(f"--kind {self.kind.name} needs the images, and {self.location} holds only features")

    def labelled(
        self,
        labels_file: Path | None,
        encoder: str | None,
        least_classes: int | None = None,
        *,
        accepted_too: bool = False,
    ) -> tuple[np.ndarray, np.ndarray, list[int]]:
        """Return the features, labels and positions of the images that have a label."""
        if labels_file:
            given = self.read_labels(labels_file)
            known, accepted = given.labels, given.accepted
            if accepted_too:
                known |= {position: label for position, (label, _) in accepted.items()}
                self.accepted = set(accepted)
            elif accepted:
                note(f"Passed over {count(len(accepted), 'accepted label')}: only people's can measure accuracy")
        elif self._arrays is not None and "labels" in self._arrays:
            texts = _array_labels(self._arrays["labels"], len(self.paths), self.location)
            known = {position: self.kind.form_type.answer.from_text(text) for position, text in texts.items()}
        else:
            names = folder_labels(self.location, self.paths)
            known = {position: self.kind.form_type.answer.from_classes([name]) for position, name in names.items()}
        self._check_classes(set(known.values()), least_classes)
        if len(known) < len(self.paths):
            note(f"Left out {count(len(self.paths) - len(known), 'image')} with no label")
        features, read = self.features(encoder, sorted(known))
        labels = np.array([known[position] for position in read], object)
        self._check_classes(set(labels), least_classes)
        return features, labels, read

    def _check_classes(self, labels: set[Answer], least: int | None) -> None:
        classes = {name for label in labels for name in label.classes}
        if len(classes) < (least or self.kind.least_classes()):
            found = f"only the class {classes.pop()!r}, and two are needed" if classes else "no labels"
            where = "a folder for each class" if self._arrays is None else "an array called labels"
            remedy = "give --labels" if self.kind.form_type.answer.per_class else f"give it {where}, or use --labels"
            raise InputError(f"{self.location} has {found}: {remedy}")


def images_to_label(folder: Path, kind: type[Kind]) -> list[str]:
    """Return a folder's images, without the masks that lie among them."""
    paths = find_images(folder)
    if masks := kind.files.label_images(folder, paths):
        note(f"Took {count(len(masks), 'file')} for masks, and not for images to label, such as {min(masks)!r}.")
    return [path for path in paths if path not in masks]


def _groups(numbers: np.ndarray) -> list[list[int]]:
    """Turn an archive's group number for each image, which is -1 for no group, into lists of rows."""
    groups: dict[int, list[int]] = {}
    for row in np.flatnonzero(numbers >= 0).tolist():
        groups.setdefault(int(numbers[row]), []).append(row)
    return [group for group in groups.values() if len(group) > 1]


def _array_labels(labels: np.ndarray, n_rows: int, file: Path) -> dict[int, str]:
    """Read an archive's labels, by row. An empty string or NaN means that the row has none."""
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise InputError(
            f"{file} has {n_rows:,} rows of features but labels of the shape {labels.shape}: give one each"
        )
    labels = labels.ravel()
    if labels.dtype.kind == "f":
        if (labels[np.isfinite(labels)] % 1).any():
            raise InputError(f"the labels in {file} are fractions: give class names or whole numbers")
        return {row: str(int(label)) for row, label in enumerate(labels.tolist()) if np.isfinite(label)}
    return {row: label for row, label in enumerate(texts_in(labels)) if label}
