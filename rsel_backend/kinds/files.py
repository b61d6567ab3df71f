"""The part of a kind that reads its answers from files, and writes them to an export."""

from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import Any, ClassVar

from rsel_backend.formats.layout import ImageIndex, KnownClasses, LabelFile, Layout
from rsel_backend.formats.tables.classes import read_classes
from rsel_backend.formats.tables.table import Table, is_bookkeeping
from rsel_backend.studio.form import Form


class Files:
    """The defaults suit a table with an answer's text in each row."""

    needed_columns: ClassVar[str] = "the column path, and label or one for each class. For tags, give --kind tags."
    layouts: ClassVar[Mapping[str, Layout]] = {}
    """Other tools' formats, for answers that fit no table. The commands print the first one."""

    def label_images(self, folder: Path, paths: Sequence[str]) -> Set[str]:
        """Those of a folder's image files that hold labels, and so are not to be labelled."""
        return frozenset()

    def is_header(self, cells: Sequence[str]) -> bool:
        """Whether a line is a table's header. Its cells are in lower case, and one of them is `path`."""
        return not all(map(is_bookkeeping, cells))

    def read_table(self, table: Table) -> list[str]:
        """The text of each row's answer, or an empty text. An error about a row starts with its line."""
        return read_classes(table)

    def read_layout(
        self, source: Path, index: ImageIndex, *, of_model: bool, known: KnownClasses | None
    ) -> LabelFile | None:
        """Read a file or folder in another tool's format. It returns None if the source is to be read as a table."""
        return None

    def join(self, earlier: Any, later: Any) -> Any:
        """Combine the answers of two rows about one image. It returns None if they cannot both be right."""
        return earlier if earlier == later else None

    def columns(self, form: Form, answer: Any, *, typed: bool) -> dict[str, object]:
        """An answer's cells in an export: `label`, and any others. Unless the format is `typed`, all are text."""
        return {"label": answer.text}
