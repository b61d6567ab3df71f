"""Reads who gave each row of a label table, and when."""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime

from rsel_backend.formats.tables.table import ANNOTATOR, Table, plain_name

_NOBODY = {"", "nan", "none", "null", "na", "<na>", "n/a", "#n/a"}
_TIME = re.compile(r"at|time|timestamp|date|datetime|(created|updated|submitted)(at)?")


def annotators(table: Table) -> list[str | None]:
    """Each row's annotator, or None. Names that differ only in case or spaces are one person's, as first written."""
    if ANNOTATOR not in table.names:
        return [None] * len(table.rows)
    cells, first, names = table.column(ANNOTATOR), dict[str, str](), dict[str, str | None]()
    for cell in dict.fromkeys(cells):
        # pandas writes the id 7 as 7.0 in a column with a gap.
        name = re.sub(r"^(\d+)\.0$", r"\1", " ".join(unicodedata.normalize("NFKC", cell).split()))
        names[cell] = None if name.casefold() in _NOBODY else first.setdefault(name.casefold(), name)
    return [names[cell] for cell in cells]


def times(table: Table) -> list[str]:
    """Each row's time in UTC, so that they sort as text. All are empty unless a column has ISO 8601 throughout."""
    for name in (name for name in reversed(table.names) if _TIME.fullmatch(plain_name(name))):
        with suppress(ValueError, OverflowError):
            found = map(datetime.fromisoformat, table.column(name))
            return [(each.astimezone(UTC) if each.tzinfo else each.replace(tzinfo=UTC)).isoformat() for each in found]
    return [""] * len(table.rows)
