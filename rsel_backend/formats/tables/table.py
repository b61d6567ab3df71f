"""The rows of a label table, and the rules for the names of its columns."""

import re
from collections.abc import Collection
from typing import NamedTuple, get_args

from rsel_backend.formats.layout import Origin
from rsel_backend.labels.votes import VoteOrigin

# Our own commands write these columns beside a label.
OUR_COLUMNS = {"path", "task", "image", "origin", "confidence", "novelty", "file", "rank", "cluster_size", "prelabel"}
ANNOTATOR = "annotator"
# An export puts this before a field's name, so that a field called `label` or `annotator` is not taken for ours.
METADATA = "metadata."
# These columns hold a row's number, as pandas and R write it, or its split. They say nothing about its label.
_BOOKKEEPING = re.compile(r"|unnamed\d+|id|index|split|subset|k?fold|is(valid|val|train|test)")


class Table(NamedTuple):
    header: list[str]  # as written, except that synonyms of `path`, `label` and `annotator` are replaced by those words
    rows: list[list[str]]
    numbers: list[int]  # each row's line number in the file
    warnings: list[str]  # readers add what they skipped or assumed, for the user
    named: set[str]  # readers add every tag that the table mentions, even if it applies to no image

    @property
    def names(self) -> list[str]:
        return [name.casefold() for name in self.header]

    def column(self, name: str) -> list[str]:
        place = self.names.index(name)
        return [row[place] for row in self.rows]

    @property
    def other_columns(self) -> list[str]:
        """The columns that may hold labels."""
        taken = self.vote_columns
        return [name for name in self.header if not is_bookkeeping(name) and name.casefold() not in taken]

    @property
    def vote_columns(self) -> Collection[str]:
        """The columns that say who gave a row, and how. With no annotators, `blind` could be a tag."""
        return (ANNOTATOR, "blind") if ANNOTATOR in self.names else ()

    def with_label_in(self, column: str) -> "Table":
        self.warnings.append(f"Took the column {column!r} for the label.")
        return self._replace(header=["label" if name == column else name for name in self.header])

    @property
    def is_ours(self) -> bool:
        """Whether one of our commands wrote it, in which case its cells are taken literally."""
        origins = {*get_args(Origin), *(VoteOrigin if "set_aside" in self.names else ())}
        return "origin" in self.names and any(cell.casefold() in origins for cell in self.column("origin"))

    def without(self, lines: Collection[int]) -> "Table":
        """`lines` are places in `rows`."""
        kept = [line for line in range(len(self.rows)) if line not in lines]
        return self._replace(rows=[self.rows[line] for line in kept], numbers=[self.numbers[line] for line in kept])


def plain_name(name: str) -> str:
    """Normalises a column's name, so that `Image Name`, `image_name` and `ImageName` are equal."""
    return re.sub(r"[\W_]+", "", name.casefold())


def is_bookkeeping(name: str) -> bool:
    """Whether a column of this name holds no labels."""
    is_symbol = bool(name) and not plain_name(name)
    is_listed = name.casefold() in (*OUR_COLUMNS, ANNOTATOR) or name.startswith(METADATA)
    return is_listed or (not is_symbol and bool(_BOOKKEEPING.fullmatch(plain_name(name))))
