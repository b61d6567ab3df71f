"""The files of an export, in each layout."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple, TypeVar

from rsel_backend.errors import UnreadableImage
from rsel_backend.files import write_bytes
from rsel_backend.formats.layout import Item, Layout, Size
from rsel_backend.formats.safe_names import file_name, folder_names, unlike_a_split
from rsel_backend.formats.tables.table import METADATA
from rsel_backend.labels.answer import Answer
from rsel_backend.media.decoding import upright_size
from rsel_backend.media.plain_images import as_plain, is_plain
from rsel_backend.progress import map_in_threads
from rsel_backend.service.actions.fields import as_text
from rsel_backend.service.state.snapshot import Entry, Snapshot, VoteRow
from rsel_backend.service.state.splits import SPLITS
from rsel_backend.text import count, csv_bytes, plain

T = TypeVar("T")


class Writer(NamedTuple):
    """Writes a snapshot's files. Each method for a layout returns how many images could not be fetched."""

    snapshot: Snapshot
    fetch: Callable[[Entry], bytes]
    by_split: bool  # whether each split gets its own folder or file
    note: Callable[[str], None]
    copies: dict[int, str]  # It starts empty, and gets the path of each image that is copied, by task.
    field_names: Sequence[str]  # Each is spelt in one way, whatever the entries have.

    @property
    def entries(self) -> Sequence[Entry]:
        return self.snapshot.entries

    def row(self, entry: Entry, *, typed: bool = False, **more: object) -> dict[str, object]:
        row, is_release = entry.row(self.snapshot.kind, typed=typed), "release" in self.snapshot.certificate
        if self.snapshot.has_suggestions:
            row["suggestion"] = self._label(entry.suggestion)["label"] if entry.suggestion else ""
        if self.by_split or is_release:
            row["split"] = entry.split
        # The newest columns come last, so that the others keep their places.
        row |= more | {"settled": entry.is_settled if typed else int(entry.is_settled)}
        row |= {"sha256": entry.content} if is_release else {}
        if not typed:
            return row | self._metadata(entry, METADATA)
        return row | {"metadata": entry.fields} if self.field_names else row

    def metadata(self) -> bytes:
        """Return the table of fields, for a layout that has no room for them. Call this after copying any images."""
        paths = ((each, self.copies.get(each.task, "") if self.copies else each.path) for each in self.entries)
        return table([{"task": each.task, "path": path} | self._metadata(each, METADATA) for each, path in paths])

    def votes(self) -> bytes:
        """Return the table of votes, which `--labels` reads back. Call this after any images have been copied."""
        rows, has_files = [], bool(self.copies)
        for entry in self.entries:
            last = [int(entry.is_settled), *([self.copies.get(entry.task, "")] if has_files else [])]
            for answer, annotator, at, origin, *marks in entry.votes:
                vote = *self._label(answer).values(), annotator, at, origin, *map(int, marks)
                rows.append([entry.task, entry.image, entry.path, *vote, *last])
        header = ["task", "image", "path", *self._label(self.entries[0].answer), *VoteRow._fields[1:], "settled"]
        return csv_bytes([*header, "file"] if has_files else header, rows)

    def class_folders(self, output: Path) -> int:
        folders = folder_names({entry.answer.text for entry in self.entries}, in_splits=self.by_split)

        def copy(entry: Entry, data: bytes) -> str:
            return self._copy(entry, data, output, self._split(entry), folders[entry.answer.text])

        files = [each or "" for each in self._with_images(copy, "Copying images")]
        rows = [self.row(entry, file=file) for entry, file in zip(self.entries, files, strict=True)]
        write_bytes(output / "labels.csv", table(rows))
        return files.count("")

    def huggingface(self, output: Path) -> int:
        """Write the layout of Hugging Face datasets: a folder for each split, with a `metadata.jsonl`."""

        def copy(entry: Entry, data: bytes) -> str:
            return self._copy(entry, data, output, self._split(entry) or SPLITS[0])

        files, lines = self._with_images(copy, "Copying images"), dict[str, list[str]]()
        for entry, file in zip(self.entries, files, strict=True):
            if file:
                split, name = file.split("/")
                # The datasets library makes its own column called image.
                row = {key: each for key, each in self.row(entry, typed=True).items() if key not in ("image", "split")}
                row |= {"metadata": self._metadata(entry)} if "metadata" in row else {}  # Columns need one type.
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
            size, file, split = Size(*upright_size(data)), self._name(entry, data), self._split(entry)
            if output:
                self._copy(entry, data, output, "images", split)
            elif entry.path and paths[entry.path] == 1:
                file = entry.path
            return Item(entry.task, file, size, entry.answer, entry.origin, entry.confidence, split, entry.is_settled)

        items = list(filter(None, self._with_images(item, "Copying images" if output else "Measuring images")))
        if converted:
            self.note(
                f"Saved {count(len(converted), 'image')} anew, upright and in 8-bit RGB, so that a {layout.title} "
                f"trainer reads the pixels that annotators saw (first: task {min(converted)})."
            )
        if n_turned := sum(each.size.orientation != 1 for each in items):
            turned, shapes = count(n_turned, "image"), self.snapshot.kind.name.capitalize()
            self.note(f"{shapes} lie on the upright image, so your loader must apply the EXIF turn of {turned}.")
        n_unchecked = sum(each.origin in ("accepted", "pre-label") for each in items)
        if n_unchecked and not layout.keeps_origins:
            self.note(f"{layout.title} does not say which {n_unchecked:,} of these labels are a model's. COCO does.")
        return layout.files(items, self.snapshot.kind.classes), len(self.entries) - len(items)

    def _metadata(self, entry: Entry, prefix: str = "") -> dict[str, str]:
        own = {plain(name): value for name, value in entry.fields.items()}
        return {f"{prefix}{name}": as_text(own.get(plain(name))) for name in self.field_names}

    def _label(self, answer: Answer) -> dict[str, object]:
        kind = self.snapshot.kind
        return kind.files.columns(kind.form, answer, typed=False)

    def _split(self, entry: Entry) -> str:
        return entry.split if self.by_split else ""

    def _name(self, entry: Entry, data: bytes) -> str:
        name = f"{entry.task}-{file_name(entry.path, data)}"
        return unlike_a_split(name) if self.by_split else name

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
                return work(entry, self.fetch(entry))
            except UnreadableImage as error:
                self.note(f"Task {entry.task}, {entry.path[:200]}: {error}.")
                return None

        return map_in_threads(doing, one, self.entries, 4)


def table(rows: list[dict[str, object]]) -> bytes:
    return csv_bytes(list(rows[0]), (list(row.values()) for row in rows))


def _with_stable_types(row: dict[str, object]) -> dict[str, object]:
    """Replace nulls and lists that may be empty, from which the datasets library cannot infer a column's type."""
    rows = {"unknown": ";".join(unknown)} if isinstance(unknown := row.get("unknown"), list) else {}
    for key in ("boxes", "masks"):
        if isinstance(objects := row.get(key), list):
            row = row | {key: [{"score": 1.0} | each for each in objects]}
    return row | rows | {"confidence": float("nan") if row["confidence"] is None else row["confidence"]}
