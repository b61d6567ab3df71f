"""The files of an export, in each layout."""

import json
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path, PurePosixPath
from typing import NamedTuple, TypeVar

from rsel_backend.errors import UnreadableImage
from rsel_backend.files import write_bytes
from rsel_backend.formats.layout import Item, Layout, Size
from rsel_backend.formats.safe_names import file_name, folder_names, unlike_a_split
from rsel_backend.media.decoding import upright_size
from rsel_backend.media.plain_images import as_plain, is_plain
from rsel_backend.progress import map_in_threads
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.actions.data_set import Entry
from rsel_backend.service.actions.served_files import original_address
from rsel_backend.service.actions.splitting import SPLITS
from rsel_backend.text import count, csv_bytes

T = TypeVar("T")


class Writer(NamedTuple):
    """Writes an export's files. Each method for a layout returns how many images could not be fetched."""

    context: ProjectContext
    entries: list[Entry]
    splits: Mapping[int, str]  # Each task's split. It is empty if the export is not split.
    note: Callable[[str], None]
    copies: dict[int, str]  # It starts empty, and gets the path of each image that is copied, by task.

    def row(self, entry: Entry, *, typed: bool = False, **more: object) -> dict[str, object]:
        kind, suggestions, row = self.context.kind, self.context.suggestions, entry.row(self.context.kind, typed=typed)
        if suggestions:
            given = suggestions.get(entry.task)
            row["suggestion"] = kind.files.columns(kind.form, given, typed=False)["label"] if given else ""
        split, is_settled = {"split": self.splits[entry.task]} if self.splits else {}, self._is_settled(entry)
        # The newest column comes last, so that the others keep their places.
        return row | split | more | {"settled": is_settled if typed else int(is_settled)}

    def class_folders(self, output: Path) -> int:
        folders = folder_names({entry.answer.text for entry in self.entries}, in_splits=bool(self.splits))

        def copy(entry: Entry, data: bytes) -> str:
            return self._copy(entry, data, output, self.splits.get(entry.task, ""), folders[entry.answer.text])

        files = [each or "" for each in self._with_images(copy, "Copying images")]
        rows = [self.row(entry, file=file) for entry, file in zip(self.entries, files, strict=True)]
        write_bytes(output / "labels.csv", table(rows))
        return files.count("")

    def huggingface(self, output: Path) -> int:
        """Write the layout of Hugging Face datasets: a folder for each split, with a `metadata.jsonl`."""

        def copy(entry: Entry, data: bytes) -> str:
            return self._copy(entry, data, output, self.splits.get(entry.task, SPLITS[0]))

        files, lines = self._with_images(copy, "Copying images"), dict[str, list[str]]()
        for entry, file in zip(self.entries, files, strict=True):
            if file:
                split, name = file.split("/")
                # The datasets library makes its own column called image.
                row = {key: each for key, each in self.row(entry, typed=True).items() if key not in ("image", "split")}
                lines.setdefault(split, []).append(json.dumps({"file_name": name} | _with_stable_types(row)) + "\n")
        for split, own in lines.items():
            write_bytes(output / split / "metadata.jsonl", "".join(own).encode())
        return files.count(None)

    def with_layout(self, layout: Layout, output: Path | None) -> tuple[dict[str, bytes], int]:
        """Return the layout's files of labels, and copy the images to `output` if there is one."""
        paths = Counter(entry.path for entry in self.entries)
        converted: list[int] = []

        def item(entry: Entry, data: bytes) -> Item:
            if layout.plain_images and not is_plain(data):
                data = as_plain(data)
                converted.append(entry.task)
            size, file, split = Size(*upright_size(data)), self._name(entry, data), self.splits.get(entry.task, "")
            if output:
                self._copy(entry, data, output, "images", split)
            elif entry.path and paths[entry.path] == 1:
                file = entry.path
            is_settled = self._is_settled(entry)
            return Item(entry.task, file, size, entry.answer, entry.origin, entry.confidence, split, is_settled)

        items = list(filter(None, self._with_images(item, "Copying images" if output else "Measuring images")))
        if converted:
            self.note(
                f"Saved {count(len(converted), 'image')} anew, upright and in 8-bit RGB, so that a {layout.title} "
                f"trainer reads the pixels that annotators saw (first: task {min(converted)})."
            )
        if n_turned := sum(each.size.orientation != 1 for each in items):
            turned = count(n_turned, "image")
            self.note(f"Boxes lie on the upright image, so your loader must apply the EXIF turn of {turned}.")
        n_unchecked = sum(each.origin in ("accepted", "pre-label") for each in items)
        if n_unchecked and not layout.keeps_origins:
            self.note(f"{layout.title} does not say which {n_unchecked:,} of these labels are a model's. COCO does.")
        return layout.files(items, self.context.kind.classes), len(self.entries) - len(items)

    def _is_settled(self, entry: Entry) -> bool:
        return self.context.tasks[entry.task].consensus.is_settled

    def _name(self, entry: Entry, data: bytes) -> str:
        name = f"{entry.task}-{file_name(entry.path, data)}"
        return unlike_a_split(name) if self.splits else name

    def _copy(self, entry: Entry, data: bytes, output: Path, *folders: str) -> str:
        file = PurePosixPath(*folders, self._name(entry, data))
        (output / file).parent.mkdir(parents=True, exist_ok=True)
        write_bytes(output / file, data, durable=False)
        self.copies[entry.task] = str(file)
        return str(file)

    def _with_images(self, work: Callable[[Entry, bytes], T], doing: str) -> list[T | None]:
        """Fetch each entry's image and apply `work` to it. An image that cannot be fetched gives None."""

        def one(entry: Entry) -> T | None:
            try:
                return work(entry, fetcher.fetch(entry.task, original_address(entry.image)))
            except UnreadableImage as error:
                self.note(f"Task {entry.task}, {entry.path[:200]}: {error}.")
                return None

        with closing(self.context.settings.fetcher(self.context.client)) as fetcher:
            return map_in_threads(doing, one, self.entries, 4)


def table(rows: list[dict[str, object]]) -> bytes:
    return csv_bytes(list(rows[0]), (list(row.values()) for row in rows))


def _with_stable_types(row: dict[str, object]) -> dict[str, object]:
    """Replace nulls and lists that may be empty, from which the datasets library cannot infer a column's type."""
    rows = {"unknown": ";".join(unknown)} if isinstance(unknown := row.get("unknown"), list) else {}
    if isinstance(boxes := row.get("boxes"), list):
        row = row | {"boxes": [{"score": 1.0} | box for box in boxes]}
    return row | rows | {"confidence": float("nan") if row["confidence"] is None else row["confidence"]}
