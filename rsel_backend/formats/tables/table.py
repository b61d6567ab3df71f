"""The rows of a label file, and the names that its columns go by."""

import re
from typing import NamedTuple, get_args

from rsel_backend.formats.layout import Origin

# What our own commands write beside a label.
OUR_COLUMNS = {"path", "task", "image", "origin", "confidence", "novelty", "file", "rank", "cluster_size", "prelabel"}
# A row's number, as pandas and R write it, or its part of a split. None of these says anything of a label.
_BOOKKEEPING = re.compile(r"|unnamed\d+|id|index|split|subset|k?fold|is(valid|val|train|test)")


class Table(NamedTuple):
    header: list[str]  # as it was written, but for our own words in place of other names for `path` and `label`
    rows: list[list[str]]
    numbers: list[int]  # of their lines
    notes: list[str]  # for the user. A reader adds what it passed over or assumed.
    named: set[str]  # a reader adds the tags that the table speaks of, even if only to deny them

    @property
    def names(self) -> list[str]:
        return [name.casefold() for name in self.header]

    def column(self, name: str) -> list[str]:
        place = self.names.index(name)
        return [row[place] for row in self.rows]

    @property
    def other_columns(self) -> list[str]:
        """Those that may hold labels."""
        return [name for name in self.header if not is_bookkeeping(name)]

    def with_label_in(self, column: str) -> "Table":
        self.notes.append(f"Took the column {column!r} for the label.")
        return self._replace(header=["label" if name == column else name for name in self.header])

    @property
    def is_ours(self) -> bool:
        """One of our commands wrote it, so its cells mean just what they say."""
        return "origin" in self.names and any(cell.casefold() in get_args(Origin) for cell in self.column("origin"))


def plain_name(name: str) -> str:
    """`Image Name`, `image_name` and `ImageName` give the same."""
    return re.sub(r"[\W_]+", "", name.casefold())


def is_bookkeeping(name: str) -> bool:
    """Whether a column of this name holds no labels."""
    is_symbol = bool(name) and not plain_name(name)
    return name.casefold() in OUR_COLUMNS or (not is_symbol and bool(_BOOKKEEPING.fullmatch(plain_name(name))))
